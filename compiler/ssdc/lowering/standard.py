"""Standard ONNX, opset 24, in the form that TensorRT fuses. Other lowerings override parts."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ssdc.checkpoint.weights import Weight
from ssdc.errors import BuildError
from ssdc.graphs.builder import FLOAT, INT64, OPSET, Graph, Tensor, concatenate
from ssdc.graphs.tree_pass import Lineage, Packing, Pass
from ssdc.lowering import delta, primitives
from ssdc.lowering.caches import Caches, RowCaches
from ssdc.lowering.experts import by_all, by_width
from ssdc.lowering.states import States
from ssdc.models.family import DeltaWeights, Experts, Operations, Routes
from ssdc.models.rope import Rope
from ssdc.quantisation.prequantised import Prequantised
from ssdc.quantisation.quantisers import Quantiser


@dataclass(eq=False)
class StandardLowering(Operations):
    """Weights and activations have the type of the caches."""

    opset = OPSET
    cache_layout = Caches
    row_layout = RowCaches  # in its place, for attention from primitives

    graph: Graph
    caches: Caches
    quantiser: Quantiser | None = None
    prequantised: Prequantised | None = None
    # Attention needs the rest. Several sequences are packed through the linear layers, and apart
    # in attention, where the first slot's lowering calls on the others.
    this_pass: Pass = field(init=False)
    near_pass: Pass = field(init=False)  # if there are near caches
    states: States = field(init=False)  # if there are recurrent layers
    is_lent: bool = False  # whether the caches are another model's, which has finished its pass
    later_slots: Sequence["StandardLowering"] = ()
    packing: Packing | None = None
    picks_experts: bool = False  # whether a narrow pass reads only those that its tokens choose

    def __post_init__(self) -> None:
        self.dtype = self.caches.dtype
        self._masks: dict[Hashable, Tensor] = {}
        self._seen: dict[int, primitives.Seen] = {}  # by the layer that owns a cache

    @classmethod
    def restored(cls, weight: Weight) -> NDArray[np.float32]:
        """What `multiply` computes with where the format has no quantiser."""
        return np.concatenate(list(weight.blocks()))

    def embedding(self, tokens: Tensor, table: Weight) -> Tensor:
        return self.stored([table]).take(tokens)

    def linear(self, x: Tensor, weights: Sequence[Weight], biases: Sequence[Weight] = ()) -> Tensor:
        stacks = [[*alike] for _, alike in groupby(weights, lambda w: (w.grid, w.spared, w.finer))]
        if len(stacks) > 1:
            product = concatenate([self.linear(x, stack) for stack in stacks])
        elif weights[0].spared:
            product = self.multiply_unrounded(x, weights)
        elif self.prequantised and all(map(self.prequantised.block, weights)):
            product = self.prequantised.multiply(x, weights)
        else:
            product = self.multiply(x, weights)
        return product + self.stored(biases) if biases else product

    def multiply(self, x: Tensor, weights: Sequence[Weight]) -> Tensor:
        if self.quantiser:
            return self.quantiser.multiply(x, weights)
        return self.multiply_unrounded(x, weights)

    def multiply_unrounded(self, x: Tensor, weights: Sequence[Weight]) -> Tensor:
        # Gemm takes the checkpoint's own layout, so rows stream to disk with no transposition.
        return x.apply("Gemm", self.stored(weights), transB=1)

    def experts(self, x: Tensor, routes: Routes, experts: Experts) -> Tensor:
        if self.picks_experts:
            return by_width(
                self, self._multiply_and_lend, self._rounded_for_chosen, x, routes, experts
            )
        return by_all(self, x, routes, experts)

    def _multiply_and_lend(self, x: Tensor, weight: Weight) -> tuple[Tensor, Callable[[], Tensor]]:
        is_kept = self.prequantised and self.prequantised.block(weight)
        if not (rounding := self.prequantised if is_kept else self.quantiser) or weight.spared:
            return self.multiply_unrounded(x, [weight]), lambda: self.stored([weight])
        matrix = rounding.matrix([weight], x.dtype)
        return rounding.product(x, matrix), matrix.expand

    def _rounded_for_chosen(self, x: Tensor, bank: Weight, choices: Tensor) -> Tensor:
        return self.prequantised.rounded_for_chosen(x, bank, choices) if self.prequantised else x

    def rms_norm(self, x: Tensor, gain: Weight, epsilon: float) -> Tensor:
        return x.apply("RMSNormalization", self.stored([gain]), axis=-1, epsilon=float(epsilon))

    def attention(self, layer: int, qkv: Tensor, rope: Rope) -> Tensor:
        return self._by_slot(lambda slot, own: slot.slot_attention(layer, own, rope), qkv)

    def gated_delta(self, layer: int, x: Tensor, gates: Tensor, weights: DeltaWeights) -> Tensor:
        size = self.states.size
        filters, rates = delta.stored_weights(self.graph, size, weights)

        def advance(slot: StandardLowering, *own: Tensor) -> Tensor:
            old = slot.states.read(self.graph, layer)
            return slot.slot_delta(layer, *own, filters, rates, *old)

        heads = self._by_slot(advance, x.cast(FLOAT), gates.cast(FLOAT))
        return self.norm_heads(heads.reshape(-1, size.value_size), weights).reshape(-1, size.values)

    def slot_delta(self, layer: int, *inputs: Tensor) -> Tensor:
        results, *kept = delta.advance(self.states.size, self.states.rows, self.lineage, *inputs)
        self.states.write(layer, kept, in_place=False)
        return results

    def norm_heads(self, x: Tensor, weights: DeltaWeights) -> Tensor:
        """In fp32, since until then the values may be too small for fp16."""
        size = ((x * x).reduce("Mean") + weights.epsilon).apply("Sqrt")
        return (x / size).cast(self.dtype) * self.stored([weights.gain])

    def _by_slot(self, compute: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
        """`compute` gets each slot's lowering, and its tokens of the inputs."""
        if not self.packing:
            return compute(self, *inputs)
        results = [
            compute(slot, *(x.take(members) for x in inputs))
            for slot, members in zip((self, *self.later_slots), self._members, strict=True)
        ]
        return concatenate(results, axis=0).take(self.packing.places)

    def pass_of(self, layer: int) -> Pass:
        if self.caches.dimensions.attention(layer).sees_ahead:
            return self._pass_ahead
        return self.near_pass if self.caches.is_near(layer) else self.this_pass

    def positions(self, x: Tensor) -> Tensor:
        own = [slot.this_pass.positions for slot in (self, *self.later_slots)]
        return concatenate(own, axis=0).take(self.packing.places) if self.packing else own[0]

    def slot_attention(self, layer: int, qkv: Tensor, rope: Rope) -> Tensor:
        caches, this_pass = self.caches.of(layer), self.pass_of(layer)
        if not isinstance(caches, RowCaches):
            return self._fused(layer, qkv, rope)
        tables, owner, size = self.rope_tables(rope), caches.owner(layer), caches.dimensions
        query, own = primitives.prepare(
            caches, layer, qkv, this_pass, tables, len(rope.frequencies)
        )
        if own:
            self._seen[owner] = own
        elif owner not in self._seen:
            written = [] if self.is_lent else caches.read_written(self.graph, layer)
            self._seen[owner] = primitives.Seen(caches.read_windows(self.graph, layer), written)
        visible, cap = self._mask(layer, size.heads // size.kv_heads), size.attention(layer).cap
        return primitives.attend(caches, query, self._seen[owner], this_pass.start, visible, cap)

    def _fused(self, layer: int, qkv: Tensor, rope: Rope) -> Tensor:
        size, this_pass = self.caches.dimensions, self.pass_of(layer)
        heads = (size.heads, size.kv_heads, size.kv_heads)
        parts = qkv.split([count * size.head_dim for count in heads])
        query, key, value = (  # [1, heads, width, head_dim]
            part.reshape(1, -1, count, size.head_dim).transpose(0, 2, 1, 3)
            for part, count in zip(parts, heads, strict=True)
        )
        rotation = (*self.rope_tables(rope), self.position_ids)
        turned = 2 * len(rope.frequencies)
        extent = {"rotary_embedding_dim": turned} if turned < size.head_dim else {}
        query, key = (part.apply("RotaryEmbedding", *rotation, **extent) for part in (query, key))
        updated = [
            cache.apply("TensorScatter", rows, this_pass.start.cast(INT64), axis=2)
            for cache, rows in zip(self.caches.read(self.graph, layer), (key, value), strict=True)
        ]
        self.caches.update(layer, updated)
        if window := this_pass.window:
            updated = [cache.slice(0, window, axis=2) for cache in updated]
        query = query.reshape(1, self._folded_heads, -1, size.head_dim)
        visible = self._mask(layer, size.heads // self._folded_heads, 0, 1)
        attended = self._attend(query, updated[0], updated[1], visible)
        attended = attended.reshape(1, size.heads, -1, size.head_dim)
        return attended.transpose(0, 2, 1, 3).reshape(-1, size.heads * size.head_dim)

    def _attend(self, query: Tensor, keys: Tensor, values: Tensor, mask: Tensor) -> Tensor:
        head_dim = self.caches.dimensions.head_dim
        if head_dim % 16 == 0:
            return query.apply("Attention", keys, values, mask)
        # Over a window, TensorRT-RTX 1.7 has no fused kernel for such a size. Zeros change no sum.
        padding = self.graph.constant([0] * 7 + [-head_dim % 16])
        query, keys, values = (x.apply("Pad", padding) for x in (query, keys, values))
        attended = query.apply("Attention", keys, values, mask, scale=head_dim**-0.5)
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
        keys = [(rope, self.caches.capacity, self.dtype, kind) for kind in ("cos", "sin")]
        if keys[0] not in self.graph.shared:
            shape = (self.caches.capacity, len(rope.frequencies))
            tables = rope.tables(0 if self.graph.is_sketch else shape[0])  # a sketch has no values
            for key, table in zip(keys, tables, strict=True):
                blocks = [table.astype(self.dtype.numpy())]
                self.graph.shared[key] = self.graph.weight("rope", self.dtype, shape, blocks)
        return [self.graph.shared[key] for key in keys]

    def _mask(self, layer: int, copies: int, *axes: int) -> Tensor:
        """The pass's mask, repeated and with further axes. Layers that are alike share it."""
        sliding, this_pass = self.caches.dimensions.attention(layer).sliding, self.pass_of(layer)
        if sliding and sliding >= self.caches.capacity:
            sliding = None
        if (key := (sliding, this_pass, copies)) not in self._masks:
            mask = concatenate([this_pass.mask(sliding)] * copies, axis=0)
            self._masks[key] = mask.unsqueeze(*axes) if axes else mask
        return self._masks[key]

    @cached_property
    def lineage(self) -> Lineage:
        return self.states.read_lineage(self.graph)

    @cached_property
    def _pass_ahead(self) -> Pass:
        return self.this_pass.ahead()

    @cached_property
    def _members(self) -> list[Tensor]:
        assert self.packing
        slots = range(1 + len(self.later_slots))
        return [self.packing.members.slice(n, n + 1, axis=0).reshape(-1) for n in slots]

    @cached_property
    def position_ids(self) -> Tensor:
        return self.this_pass.positions.cast(INT64).unsqueeze(0)

    @property
    def _folded_heads(self) -> int:
        """The heads that share a key are folded into the rows of one.

        Given them apart, TensorRT-RTX 1.7 copies the window once for each. But it has no fused
        kernel for a single head.
        """
        size = self.caches.dimensions
        return size.kv_heads if size.kv_heads > 1 else size.heads

    def _converted(self, weights: Sequence[Weight]) -> Iterator[NDArray[Any]]:
        for weight in weights:
            for block in weight.blocks():
                try:
                    with np.errstate(over="raise"):
                        converted = block.astype(self.dtype.numpy(), copy=False)
                except FloatingPointError as error:
                    raise BuildError(f"{weight.name} overflows fp16; use bf16") from error
                yield converted
