"""Our own CPU kernels, in fp32."""

from collections.abc import Sequence
from functools import cached_property

import onnx_ir as ir

from ssdc.checkpoint.weights import Weight
from ssdc.errors import BuildError
from ssdc.graphs.builder import FLOAT, INT32, Tensor
from ssdc.graphs.functions import call
from ssdc.graphs.tree_pass import Lineage, Packing
from ssdc.kernels import rows
from ssdc.kernels.attention import move_rows, tree_attention
from ssdc.kernels.experts import Routed, blend, route
from ssdc.kernels.panels import PANEL
from ssdc.kernels.products import float_product
from ssdc.lowering import delta
from ssdc.lowering.caches import Caches, Int8Caches
from ssdc.lowering.standard import StandardLowering
from ssdc.models.family import Activation, DeltaWeights, Experts, Mixture, Recurrence, Routes
from ssdc.models.rope import Rope


class CpuCaches(Caches):
    def _move(self, layers: Sequence[int], sources: Tensor, start: Tensor, count: int) -> None:
        # One call takes caches of one shape, and all the calls in a graph take as many.
        are_alike = len({self.of(layer).shape for layer in self.dimensions.cached}) == 1
        for group in [layers] if are_alike else [[layer] for layer in layers]:
            caches = [cache for layer in group for cache in self.read(start.graph, layer)]
            moved = move_rows(sources, start, caches)
            for layer, own in zip(group, _shared_out(moved, len(group)), strict=True):
                self.update(layer, own)


class CpuInt8Caches(Int8Caches, CpuCaches):
    pass


def _shared_out(buffers: list[Tensor], count: int) -> list[list[Tensor]]:
    each = len(buffers) // count
    return [buffers[start : start + each] for start in range(0, len(buffers), each)]


def gated_delta(size: Recurrence, widest: int, lineage: Lineage, *inputs: Tensor) -> list[Tensor]:
    """Our kernel for `delta.advance`, which is its definition."""

    def define(*given: Tensor) -> list[Tensor]:
        return delta.advance(size, widest, Lineage(*given[len(inputs) :]), *given[: len(inputs)])

    return call("GatedDelta", define, *inputs, *filter(None, lineage))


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

    def route(self, logits: Tensor, mixture: Mixture) -> Routes:
        return route(logits, mixture)

    def experts(self, x: Tensor, routes: Routes, experts: Experts) -> Tensor:
        def by_chosen(x: Tensor, bank: Weight) -> Tensor:
            if (outputs := bank.shape[0] // bank.experts) % PANEL:
                raise BuildError(
                    f"{bank.name} has {outputs} outputs for each expert, and the platform cpu "
                    f"needs a multiple of {PANEL}"
                )
            routed = Routed(x.graph, x.value, x.dtype, routes.choices, bank.experts)
            return self.linear(routed, [bank])

        inner = self.gate(by_chosen(x, experts.gate_up), experts.mixture.size, experts.activation)
        return blend(by_chosen(inner, experts.down), routes.shares)

    def multiply_unrounded(self, x: Tensor, weights: Sequence[Weight]) -> Tensor:
        return float_product(x, weights)

    def rms_norm(self, x: Tensor, gain: Weight, epsilon: float) -> Tensor:
        return rows.rms_norm(x, self.stored([gain]), epsilon)

    def gate(self, x: Tensor, size: int, activation: Activation) -> Tensor:
        return rows.gate(x, activation)

    def cap(self, x: Tensor, limit: float) -> Tensor:
        return rows.soft_cap(x, limit)

    def attention(self, layer: int, qkv: Tensor, rope: Rope) -> Tensor:
        size, owner, capacity = (
            self.caches.dimensions,
            self.caches.owner(layer),
            self.caches.capacity,
        )
        own, slots = size.attention(layer), (self, *self.later_slots)
        caches = self._caches.get(owner) or [slot.caches.read(self.graph, layer) for slot in slots]
        attended, *updated = tree_attention(
            qkv,
            self.packing or self._alone,
            self.rope_tables(rope),
            [(cache, slot.pass_of(layer)) for cache, slot in zip(caches, slots, strict=True)],
            size.heads,
            min(own.sliding or capacity, capacity),
            own.cap,
            is_shared=own.shares is not None,
            turn=self.caches.of(layer).turn if isinstance(self.caches, Int8Caches) else 0,
        )
        if updated:
            caches = _shared_out(updated, len(slots))
            for cache, slot in zip(caches, slots, strict=True):
                slot.caches.update(layer, cache)
        self._caches[owner] = caches
        return attended

    def slot_delta(self, layer: int, *inputs: Tensor) -> Tensor:
        results, *kept = gated_delta(self.states.size, self.states.rows, self.lineage, *inputs)
        self.states.write(layer, kept, in_place=True)
        return results

    def norm_heads(self, x: Tensor, weights: DeltaWeights) -> Tensor:
        return self.rms_norm(x, weights.gain, weights.epsilon)

    @cached_property
    def _caches(self) -> dict[int, list[list[Tensor]]]:
        """Each slot's keys and values as this graph left them, by the layer that owns them."""
        return {}

    @cached_property
    def _alone(self) -> Packing:
        tokens = self.this_pass.positions.size().count().cast(INT32)
        return Packing(tokens.unsqueeze(0), tokens)
