"""ONNX Runtime on a CPU, in fp32."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import onnx_ir as ir

from ssdc.checkpoint.weights import Weight
from ssdc.graphs.builder import FLOAT, INT32, Graph, Tensor, where
from ssdc.graphs.caches import Caches
from ssdc.lowering.products import MICROSOFT
from ssdc.lowering.standard import StandardLowering
from ssdc.models.rope import Rope


class CpuCaches(Caches):
    def write_compact(self, graph: Graph, layers: Sequence[int], depth: int) -> None:
        """With ScatterElements, which is also in place when its input and output share a buffer.

        onnxruntime up to 1.24, and so on Python 3.10, has no TensorScatter for a CPU.
        """
        sources = graph.input(f"{self.role}.sources", INT32, [depth])
        destination = graph.input(f"{self.role}.destination", INT32, [1])
        moved = graph.constant([1, self.dimensions.kv_heads, depth, self.dimensions.head_dim])
        rows = (destination + graph.constant(np.arange(depth)[:, None], INT32)).apply(
            "Expand", moved
        )
        for layer in layers:
            updated = [
                cache.apply("ScatterElements", rows, cache.take(sources, axis=2), axis=2)
                for cache in self.read(graph, layer)
            ]
            self.update(layer, updated)


class CpuLowering(StandardLowering):
    cache_layout = CpuCaches
    opset = 23  # the newest that onnxruntime reads on Python 3.10

    def embedding(self, tokens: Tensor, table: Weight) -> Tensor:
        """The table keeps the checkpoint's type, which is exact and usually half the size."""
        blocks = (block.astype(table.dtype) for block in table.blocks())
        stored = self.graph.weight(
            table.name, ir.DataType.from_numpy(table.dtype), table.shape, blocks
        )
        return stored.take(tokens).cast(FLOAT)

    def attention(self, layer: int, qkv: Tensor, rope: Rope, sliding: int | None) -> Tensor:
        """GroupQueryAttention updates the caches in place and reads only their filled rows."""
        size = self.caches.dimensions
        if size.head_dim % 16 or len(rope.frequencies) % 8:  # which its rotation refuses
            self.graph.require_opset(StandardLowering.opset)
            return super().attention(layer, qkv, rope, sliding)
        attended, *updated = self.graph.node(
            "GroupQueryAttention",
            [
                qkv.unsqueeze(0),
                None,
                None,
                *self.caches.read(self.graph, layer),
                self._last_row,
                # The true total would do, but onnxruntime 1.32 then takes a tree on an empty
                # cache for a prompt and ignores its positions. The capacity is no slower.
                self.graph.constant(self.caches.capacity, INT32),
                *self.rope_tables(rope),
                self.position_ids,
                self.mask(sliding, self._bias),  # its own window counts rows, not positions
            ],
            [FLOAT] * 3,
            domain=MICROSOFT,
            num_heads=size.heads,
            kv_num_heads=size.kv_heads,
            do_rotary=1,
        )
        self.caches.update(layer, updated)
        return attended.reshape(-1, size.heads * size.head_dim)

    @cached_property
    def _last_row(self) -> Tensor:
        (width,) = self.graph.node("Shape", [self.this_pass.positions], [ir.DataType.INT64])
        return self.this_pass.start + width.cast(INT32) - 1

    def _bias(self, mask: Tensor) -> Tensor:
        return where(mask, self.graph.constant(0, FLOAT), -1e30).unsqueeze(0, 1)
