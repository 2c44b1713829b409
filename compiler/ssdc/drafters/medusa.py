"""Medusa: head i reads the target's last features, and guesses i + 1 tokens past the target.

Cai and others, arXiv 2401.10774.
"""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ssdc.checkpoint.heads import list_head_tensors
from ssdc.checkpoint.source import Source
from ssdc.decoder.layout import Layout
from ssdc.decoder.network import Stage
from ssdc.decoder.probe import Probe
from ssdc.decoder.shapes import Sizes, slot_shapes
from ssdc.drafters.drafter import Drafter
from ssdc.drafters.heads import check_target, match_tensors, read_features
from ssdc.graphs.builder import FLOAT, Graph, Tensor, concatenate
from ssdc.models.family import Family, Operations, Weights
from ssdc.progress import Progress
from ssdc_runtime import names

FILES = ("medusa_lm_head.safetensors", "medusa_lm_head.pt")
_BLOCK = re.compile(r"(\d{1,2})\.(\d{1,2})\.linear\.weight")
_SHARED = "lm_head.weight"  # the target's, for heads that have no output matrix of their own
_MOST_HEADS = 32


class Medusa(Drafter):
    kind = "medusa"
    has_caches = False
    levels: int

    @staticmethod
    def detect(source: Source, config: Mapping[str, Any]) -> bool:
        described = "medusa_num_heads" in config or "medusa_num_layers" in config
        return described or (not config and any(map(source.find, FILES)))

    def __init__(self, source: Source, target: Family, context: int) -> None:
        """Every size comes from the tensors. Published configs even miscount the heads."""
        self.source, self._target = source, target
        self._tensors = {
            name.removeprefix("medusa_head."): tensor
            for name, tensor in list_head_tensors(source, *FILES).items()
        }
        blocks = [block for block in map(_BLOCK.fullmatch, self._tensors) if block]
        if not blocks:
            raise ValueError("it has no tensor named like 0.0.linear.weight")
        self.levels = 1 + max(int(block[1]) for block in blocks)
        self._blocks = 1 + max(int(block[2]) for block in blocks)
        if self.levels > _MOST_HEADS:
            raise ValueError(f"it has {self.levels} heads, and the limit is {_MOST_HEADS}")
        self.dimensions = size = replace(target.dimensions, mixers=())  # it keeps no state
        self.taps, self.features = {size.layers: names.TARGET_FEATURES}, size.hidden
        output = self._tensors.get(self._output(0))
        self._shares_output = output is None
        stated = source.read_json("config.json", optional=True).get("vocab_size", size.vocabulary)
        vocabulary = output.shape[0] if output else stated
        check_target(source, self._tensors[blocks[0][0]].shape[-1], vocabulary, target)

    def tensor_shapes(self) -> dict[str, tuple[int, ...]]:
        hidden, table = self.dimensions.hidden, (self.dimensions.vocabulary, self.dimensions.hidden)
        shapes: dict[str, tuple[int, ...]] = {}
        for head in range(self.levels):
            for block in range(self._blocks):
                shapes[f"{head}.{block}.linear.weight"] = (hidden, hidden)
                shapes[f"{head}.{block}.linear.bias"] = (hidden,)
            shapes[_SHARED if self._shares_output else self._output(head)] = table
        return shapes

    def open_weights(self, target: Weights) -> Weights:
        shapes = self.tensor_shapes()
        borrowed = {_SHARED: self._target.head_weight(target)} if shapes.pop(_SHARED, ()) else {}
        return match_tensors(self.source, self._tensors, shapes) | borrowed

    def shapes(self, layout: Layout) -> list[Sizes]:
        return slot_shapes(layout)

    def stages(self, layout: Layout, progress: Progress) -> list[Stage]:
        return [Stage(names.DRAFT, self._write)]

    def reference(self, layout: Layout, probe: Probe) -> Tensor:
        before = probe.taps[0].slice(0, -1, axis=0)
        return self._logits(probe.ops, probe.head_ops, probe.weights, before)

    def _write(self, graph: Graph, layout: Layout, weights: Weights) -> None:
        ops, head_ops = layout.operations(graph), layout.operations(graph, head=True)
        logits = self._logits(
            ops, head_ops, weights, read_features(graph, layout, self.dimensions.hidden)
        ).cast(FLOAT)
        shape = ("width", self.levels * layout.outputs)
        graph.output(names.PACKED.format(names.DRAFT), logits, shape)

    def _logits(
        self, ops: Operations, head_ops: Operations, weights: Weights, features: Tensor
    ) -> Tensor:
        """[tokens, levels * vocabulary]. `head_ops` is for the output matrices."""
        size, states = self.dimensions, []
        for head in range(self.levels):
            x = features
            for name in (f"{head}.{block}.linear" for block in range(self._blocks)):
                y = ops.linear(x, [weights[f"{name}.weight"]], [weights[f"{name}.bias"]])
                x = x + y * y.apply("Sigmoid")
            states.append(x)
        if not self._shares_output:
            return concatenate(
                [head_ops.linear(x, [weights[self._output(n)]]) for n, x in enumerate(states)]
            )
        logits = head_ops.linear(concatenate(states).reshape(-1, size.hidden), [weights[_SHARED]])
        return logits.reshape(-1, self.levels * size.vocabulary)

    def _output(self, head: int) -> str:
        return f"{head}.{self._blocks}.weight"
