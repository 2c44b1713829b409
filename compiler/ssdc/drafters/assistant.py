"""Gemma 4's assistant: a few narrow layers that attend over the target's caches, and keep none.

It reads the target's embedding of a token beside the features of the token before it. Every node of
a tree stands at its root's position, and sees only what is settled.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ssdc.checkpoint.heads import list_head_tensors
from ssdc.checkpoint.original import read_config
from ssdc.checkpoint.source import Source
from ssdc.checkpoint.tensors import INDEX
from ssdc.checkpoint.weights import EMBEDDING, HEAD, Weight
from ssdc.decoder.layout import Layout
from ssdc.decoder.network import Stage
from ssdc.decoder.probe import Probe
from ssdc.drafters.drafter import Drafter
from ssdc.drafters.heads import check_target, match_tensors, read_features
from ssdc.errors import BuildError
from ssdc.graphs.builder import FLOAT, INT32, Graph, Tensor, concatenate, where
from ssdc.models.family import Attention, Family, Operations, Weights
from ssdc.models.gemma4 import Gemma4
from ssdc.progress import Progress
from ssdc_runtime import names

_TYPES = ("gemma4_assistant", "gemma4_unified_assistant")
_LENT = "target.embed_tokens.weight"
_CENTROIDS, _ORDER = "masked_embedding.centroids.weight", "masked_embedding.token_ordering"
_MOST_LAYERS = 64


class _Layers(Gemma4):
    def __init__(self, config: Any, context: int, target: Gemma4) -> None:
        self._target = target
        super().__init__(config, context)

    def lender(self, kind: str, own: int) -> int:
        return self._target.lender(kind, len(self._target.dimensions.cached))

    def mixer(self, index: int) -> Attention:
        own = super().mixer(index)
        lent = self._target.dimensions.attention(own.shares or 0)
        if replace(own, kv_heads=lent.kv_heads, shares=None) != lent:
            raise ValueError(f"the heads or the window of its layer {index} are not the target's")
        replace(self.dimensions, kv_heads=lent.kv_heads)  # which checks them
        # Its window counts back from the last settled token, and is one longer than the target's.
        return replace(lent, shares=own.shares, sliding=lent.sliding and lent.sliding + 2)


class Assistant(Drafter):
    kind = "assistant"
    has_caches = False
    reads_caches = True
    features: int

    @staticmethod
    def detect(source: Source, config: Mapping[str, Any]) -> bool:
        return config.get("model_type") in _TYPES

    def __init__(self, source: Source, target: Family, context: int) -> None:
        document = source.read_json("config.json")
        if not self.detect(source, document) or not isinstance(target, Gemma4):
            raise ValueError(f"they must be a {_TYPES[0]}, and their target a Gemma 4")
        if document.get("text_config", {}).get("num_hidden_layers", 0) > _MOST_LAYERS:
            raise ValueError(f"it has more than {_MOST_LAYERS} layers")
        self._config = config = read_config(document)
        text, self.features = config.get_text_config(), config.backbone_hidden_size
        check_target(source, self.features, text.vocab_size, target)
        self.source, self._target, self._layers = source, target, _Layers(text, context, target)
        self.dimensions = self._layers.dimensions
        self.taps = {target.dimensions.layers: names.TARGET_FEATURES}
        self._clusters = config.num_centroids if config.use_ordered_embeddings else 0
        if self._clusters and (
            text.vocab_size % self._clusters
            or not 0 < config.centroid_intermediate_top_k <= self._clusters
        ):
            raise ValueError(
                "num_centroids does not fit vocab_size and centroid_intermediate_top_k"
            )

    def check_layout(self, own: Layout, target: Layout) -> None:
        if (own.platform.name, own.format.dtype) != (target.platform.name, target.format.dtype):
            raise BuildError(
                "an assistant reads the target's caches, so it needs the target's platform, and "
                "draft.precision must be bf16 if and only if target.precision is"
            )

    @property
    def parameters(self) -> int:
        """Without the tables of which a pass reads a few rows."""
        unread = (_LENT, _ORDER, *[HEAD] * bool(self._clusters))
        return sum(math.prod(s) for name, s in self.tensor_shapes().items() if name not in unread)

    def tensor_shapes(self) -> dict[str, tuple[int, ...]]:
        size, shapes = self.dimensions, self._layers.tensor_shapes()
        shapes[HEAD] = shapes.pop(EMBEDDING)
        shapes[_LENT] = (size.vocabulary, self.features)
        shapes["pre_projection.weight"] = (size.hidden, 2 * self.features)
        shapes["post_projection.weight"] = (self.features, size.hidden)
        if self._clusters:
            shapes |= {_CENTROIDS: (self._clusters, size.hidden), _ORDER: (size.vocabulary,)}
        return shapes

    def open_weights(self, target: Weights) -> Weights:
        tensors, shapes = (
            list_head_tensors(self.source, "model.safetensors", INDEX),
            self.tensor_shapes(),
        )
        if tied := tensors.pop(EMBEDDING, None):
            tensors.setdefault(HEAD, tied)
        del shapes[_LENT]
        return match_tensors(self.source, tensors, shapes, [_ORDER]) | {_LENT: target[EMBEDDING]}

    def stages(self, layout: Layout, progress: Progress) -> list[Stage]:
        return [Stage(names.DRAFT, self._write)]

    def reference(self, layout: Layout, probe: Probe) -> Tensor:
        tokens, before = probe.tokens.slice(1, probe.tokens.size()), probe.taps[0].slice(0, -1, 0)
        hidden = self._advance(probe.ops, probe.weights, tokens, before)
        return self._head(probe.head_ops, probe.weights, hidden)[0]

    def _write(self, graph: Graph, layout: Layout, weights: Weights) -> None:
        ops, tokens = layout.attending(graph, lent=True), layout.read_tokens(graph)
        hidden = self._advance(ops, weights, tokens, read_features(graph, layout, self.features))
        head_ops = layout.operations(graph, head=True)
        logits, states = self._head(head_ops, weights, layout.wanted_rows(hidden))
        layout.write_logits(logits)
        graph.output(names.DRAFT_STATES, states.cast(FLOAT), ["rows", self.features])

    def _advance(self, ops: Operations, weights: Weights, tokens: Tensor, before: Tensor) -> Tensor:
        embedded = ops.embedding(tokens, weights[_LENT]) * math.sqrt(self.features)
        joined = ops.linear(concatenate([embedded, before]), [weights["pre_projection.weight"]])
        hidden = first = joined * self._layers.residual_scale
        for index in range(self.dimensions.layers):
            hidden = self._layers.layer(ops, weights, index, hidden)
        # Before a text's first token nothing is settled, and the caches hold some other text.
        return where(ops.positions(hidden).unsqueeze(1) > 0, hidden, first)

    def _head(self, ops: Operations, weights: Weights, hidden: Tensor) -> tuple[Tensor, Tensor]:
        """Logits, and the features for each token's children."""
        normed = self._layers.final_norm(ops, weights, hidden)
        states = ops.linear(normed, [weights["post_projection.weight"]])
        if self._clusters:
            return self._clustered(ops, weights, normed), states
        return ops.linear(normed, [weights[HEAD]]), states

    def _clustered(self, ops: Operations, weights: Weights, x: Tensor) -> Tensor:
        """It scores the tokens of its likeliest clusters, and puts the rest just below those."""
        graph, size, chosen = x.graph, self.dimensions, self._config.centroid_intermediate_top_k
        members = size.vocabulary // self._clusters
        order = graph.weight(_ORDER, INT32, (self._clusters, members), self._order(weights[_ORDER]))
        _, clusters = ops.linear(x, [replace(weights[_CENTROIDS], spared=True)]).top(chosen)
        tokens = order.take(clusters).reshape(-1, chosen * members)
        rows = ops.embedding(tokens.reshape(-1), weights[HEAD])
        scores = rows.reshape(-1, chosen * members, size.hidden).apply("MatMul", x.unsqueeze(2))
        scores = scores.reshape(-1, chosen * members).cast(FLOAT)
        rest = (scores.reduce("Min") - 1).apply("Expand", graph.constant([1, size.vocabulary]))
        return rest.put(tokens, scores)

    def _order(self, weight: Weight) -> Iterator[NDArray[np.int32]]:
        order = np.concatenate([*weight.blocks()]).astype(np.int32)
        if not np.array_equal(np.sort(order), np.arange(len(order))):
            raise BuildError(f"{_ORDER} in {self.source.name} does not have each token once")
        yield order
