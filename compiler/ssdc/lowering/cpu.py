"""Our own CPU kernels, in fp32."""

from collections.abc import Sequence
from functools import cached_property

import onnx_ir as ir

from ssdc.checkpoint.weights import Weight
from ssdc.errors import BuildError
from ssdc.graphs.builder import FLOAT, INT32, Graph, Tensor
from ssdc.graphs.tree_pass import Packing
from ssdc.kernels import rows
from ssdc.kernels.attention import move_rows, tree_attention
from ssdc.kernels.experts import Routed, blend, route
from ssdc.kernels.panels import PANEL
from ssdc.kernels.products import float_product
from ssdc.lowering.caches import Caches
from ssdc.lowering.standard import StandardLowering
from ssdc.models.family import Activation, Experts, Mixture, Routes
from ssdc.models.rope import Rope
from ssdc_runtime import names


class CpuCaches(Caches):
    def write_compact(self, graph: Graph, layers: Sequence[int], depth: int) -> None:
        sources = graph.input(names.SOURCES.format(self.scope), INT32, [depth])
        destination = graph.input(names.DESTINATION.format(self.scope), INT32, [1])
        caches = [cache for layer in layers for cache in self.read(graph, layer)]
        moved = move_rows(sources, destination, caches)
        for index, layer in enumerate(layers):
            self.update(layer, moved[2 * index : 2 * index + 2])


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

    def attention(self, layer: int, qkv: Tensor, rope: Rope, sliding: int | None) -> Tensor:
        capacity, slots = self.caches.capacity, (self, *self.later_slots)
        attended, *updated = tree_attention(
            qkv,
            self.packing or self._alone,
            self.rope_tables(rope),
            [(slot.caches.read(self.graph, layer), slot.this_pass) for slot in slots],
            self.caches.dimensions.heads,
            min(sliding or capacity, capacity),
        )
        for index, slot in enumerate(slots):
            slot.caches.update(layer, updated[2 * index : 2 * index + 2])
        return attended

    @cached_property
    def _alone(self) -> Packing:
        tokens = self.this_pass.positions.size().count().cast(INT32)
        return Packing(tokens.unsqueeze(0), tokens)
