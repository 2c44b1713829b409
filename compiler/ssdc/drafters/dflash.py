"""DFlash: a few layers that fill in a block of masks after the newest token, all in one pass.

A settled token's keys and values come from the target's features, in every layer.
Chen and others, arXiv 2602.06036.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from ssdc.checkpoint.source import Source
from ssdc.checkpoint.weights import HEAD
from ssdc.decoder.layout import Layout
from ssdc.decoder.network import Stage
from ssdc.decoder.probe import SAVED_ROWS, Probe
from ssdc.decoder.shapes import Sizes, block_shapes
from ssdc.drafters import eagle3_checkpoint as checkpoint
from ssdc.drafters.dflash_config import describes, read_settings
from ssdc.drafters.drafter import Drafter
from ssdc.drafters.heads import (
    check_target,
    count_parameters,
    match_or_borrow,
    own_columns,
    projection_stage,
    read_table,
    spread,
)
from ssdc.graphs.builder import FLOAT, INT32, Graph, Tensor, concatenate, where
from ssdc.lowering.eager import values_of
from ssdc.models.family import Family, Layer, Operations, Weights
from ssdc.progress import Progress
from ssdc_runtime import names


class DFlash(Drafter):
    kind = "dflash"
    levels: int

    @staticmethod
    def detect(source: Source, config: Mapping[str, Any]) -> bool:
        named = describes(config)
        return "dflash_config" in config or "dflash" in named or "dspark" in named

    def __init__(self, source: Source, target: Family, context: int) -> None:
        config = source.read_json("config.json")
        if "quantization_config" in config:
            raise ValueError("it is quantised already; use the original, and set draft.precision")
        self._settings = own = read_settings(config, target.dimensions.layers, context)
        self.source, self._target, self._layers = source, target, own.layers
        self.dimensions = size = own.layers.dimensions
        check_target(source, size.hidden, size.vocabulary, target)
        self.taps = {n: f"{names.TARGET}.tap.{n}" for n in own.taps}
        self.features, self.levels, self.block = size.hidden, own.levels, own.block

    def describe(self) -> dict[str, Any]:
        return {"block": {"size": self.block, "mask": self._settings.mask}}

    @property
    def parameters(self) -> int:
        return count_parameters(self.tensor_shapes())

    def tensor_shapes(self) -> dict[str, tuple[int, ...]]:
        size, scored = self.dimensions, self._settings.scored
        shapes = self._layers.tensor_shapes() | {HEAD: (scored, size.hidden)}
        shapes["fc.weight"] = (size.hidden, len(self.taps) * size.hidden)
        shapes["hidden_norm.weight"] = (size.hidden,)
        return shapes | ({"d2t": (scored,)} if scored < size.vocabulary else {})

    def open_weights(self, target: Weights) -> Weights:
        listed = checkpoint.list_tensors(self.source).items()
        tensors = {name: tensor for name, tensor in listed if "confidence_head" not in name}
        return match_or_borrow(self.source, tensors, self.tensor_shapes(), self._target, target)

    def shapes(self, layout: Layout) -> list[Sizes]:
        return block_shapes(layout, min(self.levels, layout.tree.depth + 1))

    def stages(self, layout: Layout, progress: Progress) -> list[Stage]:
        size = self.dimensions.hidden
        projection = projection_stage(self.taps, size, size, self._project)
        return [Stage(names.DRAFT, self._write), projection]

    def reference(self, layout: Layout, probe: Probe) -> Tensor:
        by_layer = dict(zip(sorted(self.taps), probe.taps, strict=True))
        taps, weights = [by_layer[layer] for layer in self.taps], probe.weights
        features, tokens = self._project(probe.head_ops, weights, taps), values_of(probe.tokens)
        graph, firsts = features.graph, []
        for root in range(1, len(tokens))[-SAVED_ROWS:]:
            text = graph.constant([*tokens[: root + 1], *[self._settings.mask] * (self.block - 1)])
            follows = graph.constant([*range(root), *[-1] * self.block], INT32)
            hidden = self._advance(probe.ops, weights, text, features, follows)
            first = root + self.block - self.levels
            firsts.append(hidden.slice(first, first + 1, axis=0))
        return self._head(probe.head_ops, weights, concatenate(firsts, axis=0))

    def _write(self, graph: Graph, layout: Layout, weights: Weights) -> None:
        ops, tokens = layout.attending(graph), layout.read_tokens(graph)
        features, follows = read_table(graph, layout, self.dimensions.hidden)
        hidden = layout.wanted_rows(self._advance(ops, weights, tokens, features, follows))
        logits = self._head(layout.operations(graph, head=True), weights, hidden)
        graph.output(names.PACKED.format(names.DRAFT), logits, ("rows", layout.outputs))

    def _project(self, ops: Operations, weights: Weights, taps: Sequence[Tensor]) -> Tensor:
        joined = ops.linear(concatenate(taps), [weights["fc.weight"]])
        return self._layers.norm(ops, joined, weights["hidden_norm.weight"])

    def _advance(
        self, ops: Operations, weights: Weights, tokens: Tensor, features: Tensor, follows: Tensor
    ) -> Tensor:
        """`follows` has a settled token's row of `features`, and -1 for a token of the block.

        Settled tokens share the pass, so the weights are read once. Only their keys and values
        count, and their hidden states are reset in each layer so that they cannot overflow.
        """
        layers, embedded = self._layers, self._layers.embed(ops, weights, tokens)
        hidden = embedded = embedded * self._settings.embedding_scale
        own = features.take(follows.apply("Max", 0)).cast(hidden.dtype)
        is_settled = follows.unsqueeze(1) >= 0
        for layer in (Layer(ops, weights, index) for index in range(self.dimensions.layers)):
            x = where(is_settled, own, layers.layer_norm(layer, hidden, "input_layernorm"))
            hidden = hidden + layers.attend(layer, x)
            x = layers.layer_norm(layer, hidden, "post_attention_layernorm")
            hidden = where(is_settled, embedded, hidden + layers.feed_forward(layer, x))
        return hidden

    def _head(self, ops: Operations, weights: Weights, hidden: Tensor) -> Tensor:
        own, vocabulary = self._settings, self.dimensions.vocabulary
        logits = ops.linear(self._layers.final_norm(ops, weights, hidden), [weights[HEAD]])
        logits = (
            logits.cast(FLOAT) if own.logit_scale == 1 else logits.cast(FLOAT) * own.logit_scale
        )
        if own.logit_cap:
            logits = ops.cap(logits, own.logit_cap)
        if "d2t" not in weights:
            return logits
        return spread(logits, own_columns(self.source, weights["d2t"], vocabulary), vocabulary)
