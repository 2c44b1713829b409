"""Standard ONNX, opset 24, in the form that TensorRT fuses. Other lowerings override parts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ssdc.checkpoint.weights import Weight
from ssdc.errors import BuildError
from ssdc.graphs.builder import INT64, OPSET, Graph, Tensor, concatenate
from ssdc.graphs.caches import Caches
from ssdc.lowering.quantisers import Quantiser
from ssdc.models.rope import Rope


@dataclass(frozen=True)
class Pass:
    """The inputs that every attention layer shares."""

    positions: Tensor  # [width], for the rotation
    start: Tensor  # [1], the cache row of the first token; the others follow it
    mask: Tensor  # [width, window], true where a token may look
    window: Tensor | None  # [1], the leading cache rows that attention reads; None is all


class StandardLowering:
    """Implements `Operations`. Weights and activations have the type of the caches."""

    opset = OPSET
    cache_layout = Caches

    def __init__(self, graph: Graph, caches: Caches, quantiser: Quantiser | None = None) -> None:
        self.graph = graph
        self.caches = caches
        self.quantiser = quantiser
        self.dtype = caches.dtype
        self._rope_tables: dict[Rope, list[Tensor]] = {}

    def begin(self, this_pass: Pass) -> None:
        """Before the first attention layer. A graph that has none needs no such inputs."""
        self.this_pass = this_pass

    def embedding(self, tokens: Tensor, table: Weight) -> Tensor:
        return self.stored([table]).take(tokens)

    def linear(self, x: Tensor, weights: Sequence[Weight], biases: Sequence[Weight] = ()) -> Tensor:
        product = self.multiply(x, weights)
        return product + self.stored(biases) if biases else product

    def multiply(self, x: Tensor, weights: Sequence[Weight]) -> Tensor:
        if self.quantiser:
            return self.quantiser.multiply(x, weights)
        # Gemm takes the checkpoint's own layout, so rows stream to disk with no transposition.
        return x.apply("Gemm", self.stored(weights), transB=1)

    def rms_norm(self, x: Tensor, gain: Weight, epsilon: float) -> Tensor:
        return x.apply("RMSNormalization", self.stored([gain]), axis=-1, epsilon=float(epsilon))

    def attention(self, layer: int, qkv: Tensor, rope: Rope) -> Tensor:
        size = self.caches.dimensions
        heads = (size.heads, size.kv_heads, size.kv_heads)
        parts = qkv.split([count * size.head_dim for count in heads])
        query, key, value = (  # [1, heads, width, head_dim]
            part.reshape(1, -1, count, size.head_dim).transpose(0, 2, 1, 3)
            for part, count in zip(parts, heads, strict=True)
        )
        rotation = (*self.rope_tables(rope), self.position_ids)
        query, key = (part.apply("RotaryEmbedding", *rotation) for part in (query, key))
        updated = [
            cache.apply("TensorScatter", rows, self._start, axis=2)
            for cache, rows in zip(self.caches.read(self.graph, layer), (key, value), strict=True)
        ]
        self.caches.update(layer, updated)
        if window := self.this_pass.window:
            updated = [cache.slice(0, window, axis=2) for cache in updated]
        # The heads that share a key are folded into the rows. Given them apart, TensorRT-RTX 1.7
        # copies the window once for each.
        query = query.reshape(1, size.kv_heads, -1, size.head_dim)
        attended = self._attend(query, *updated).reshape(1, size.heads, -1, size.head_dim)
        return attended.transpose(0, 2, 1, 3).reshape(-1, size.heads * size.head_dim)

    def _attend(self, query: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        head_dim = self.caches.dimensions.head_dim
        if head_dim % 16 == 0:
            return query.apply("Attention", keys, values, self._mask)
        # Over a window, TensorRT-RTX 1.7 has no fused kernel for such a size. Zeros change no sum.
        padding = self.graph.constant([0] * 7 + [-head_dim % 16])
        query, keys, values = (x.apply("Pad", padding) for x in (query, keys, values))
        attended = query.apply("Attention", keys, values, self._mask, scale=head_dim**-0.5)
        return attended.slice(0, head_dim)

    def stored(self, weights: Sequence[Weight]) -> Tensor:
        """The tensors, stacked into one weight of the graph."""
        shape = (sum(weight.shape[0] for weight in weights), *weights[0].shape[1:])
        key, shared = (tuple(weights), self.dtype), self.graph.shared
        if key not in shared:  # a tied head is the embedding again
            shared[key] = self.graph.weight(
                weights[0].name, self.dtype, shape, self._converted(weights)
            )
        return shared[key]

    def rope_tables(self, rope: Rope) -> list[Tensor]:
        if rope not in self._rope_tables:
            self._rope_tables[rope] = [
                self.graph.weight(
                    "rope", self.dtype, table.shape, [table.astype(self.dtype.numpy())]
                )
                for table in rope.tables(self.caches.capacity)
            ]
        return self._rope_tables[rope]

    @cached_property
    def position_ids(self) -> Tensor:
        return self.this_pass.positions.cast(INT64).unsqueeze(0)

    @cached_property
    def _start(self) -> Tensor:
        return self.this_pass.start.cast(INT64)

    @cached_property
    def _mask(self) -> Tensor:
        group = self.caches.dimensions.heads // self.caches.dimensions.kv_heads
        return concatenate([self.this_pass.mask] * group, axis=0).unsqueeze(0, 1)

    def _converted(self, weights: Sequence[Weight]) -> Iterator[NDArray[Any]]:
        for weight in weights:
            for block in weight.blocks():
                try:
                    with np.errstate(over="raise"):
                        converted = block.astype(self.dtype.numpy(), copy=False)
                except FloatingPointError as error:
                    raise BuildError(f"{weight.name} overflows fp16; use bf16") from error
                yield converted
