"""TensorRT 10.3, which has no attention, rotary, RMS norm or cache update operator.

A pass reads a window of the cache as it was, and its own keys and values beside it. It outputs
only the new rows, so no cache is ever copied or concatenated.
"""

import numpy as np

from ssdc.checkpoint.weights import Weight
from ssdc.graphs.builder import FLOAT, INT32, Tensor, concatenate, where
from ssdc.lowering.caches import AppendedCaches
from ssdc.lowering.standard import StandardLowering
from ssdc.models.rope import Rope


class Jetpack6Lowering(StandardLowering):
    opset = 20
    cache_layout = AppendedCaches
    caches: AppendedCaches

    def rms_norm(self, x: Tensor, gain: Weight, epsilon: float) -> Tensor:
        wide = x.cast(FLOAT)  # the squares overflow fp16
        size = ((wide * wide).reduce("Mean") + epsilon).apply("Sqrt")
        return (wide / size).cast(self.dtype) * self.stored([gain])

    def slot_attention(self, layer: int, qkv: Tensor, rope: Rope, sliding: int | None) -> Tensor:
        size = self.caches.dimensions
        heads, kv_heads, head_dim = size.heads, size.kv_heads, size.head_dim
        qkv = qkv.reshape(-1, heads + 2 * kv_heads, head_dim)
        rotated = self._rotate(qkv.slice(0, heads + kv_heads, axis=1), rope)
        query, key = rotated.slice(0, heads, axis=1), rotated.slice(heads, heads + kv_heads, axis=1)
        new = concatenate([key, qkv.slice(heads + kv_heads, heads + 2 * kv_heads, axis=1)], axis=1)
        old = self.caches.read_window(self.graph, layer)
        self.caches.append(layer, new, self.caches.span)

        # The heads that share a key are folded into the rows: [kv_heads, group * width, head_dim].
        query = (query * head_dim**-0.5).transpose(1, 0, 2).reshape(kv_heads, -1, head_dim)
        query = query.cast(FLOAT)  # rounding large scores to fp16 can triple a logit's error
        scores = [
            query.apply("MatMul", rows.slice(0, kv_heads, axis=1).transpose(1, 2, 0).cast(FLOAT))
            for rows in (old, new)
        ]
        visible = self.mask(sliding, self._visible)
        shares = where(visible, concatenate(scores), -1e30).apply("Softmax")
        shares, window = shares.cast(self.dtype), old.size()
        from_old, from_new = (
            part.apply("MatMul", rows.slice(kv_heads, 2 * kv_heads, axis=1).transpose(1, 0, 2))
            for part, rows in (
                (shares.slice(0, window), old),
                (shares.slice(window, window + new.size()), new),
            )
        )
        attended = (from_old + from_new).reshape(heads, -1, head_dim)
        return attended.transpose(1, 0, 2).reshape(-1, heads * head_dim)

    def _rotate(self, x: Tensor, rope: Rope) -> Tensor:
        """[width, heads, head_dim]. Feature i pairs with i + pairs, and any past those stay."""
        positions = self.this_pass.positions
        cos, sin = (table.take(positions).unsqueeze(1) for table in self.rope_tables(rope))
        pairs = len(rope.frequencies)
        still = self.caches.dimensions.head_dim - 2 * pairs
        first, second, *rest = x.split([pairs, pairs, still] if still else [pairs, pairs])
        return concatenate([first * cos - second * sin, second * cos + first * sin, *rest])

    def _visible(self, mask: Tensor) -> Tensor:
        """[1, group * width, window + width]: the cache's earlier rows, then this pass's own."""
        size, start = self.caches.dimensions, self.this_pass.start
        rows = self.graph.constant(np.arange(self.caches.capacity), INT32)
        earlier = mask & (rows.slice(0, mask.size(1)) < start)
        own = mask.take(rows.slice(0, mask.size(0)) + start, axis=1)
        both = concatenate([earlier, own])
        return concatenate([both] * (size.heads // size.kv_heads), axis=0).unsqueeze(0)
