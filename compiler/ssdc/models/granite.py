"""Granite: Llama with a multiplier on the embedding, the scores, each block and the logits."""

import math
from typing import Any

from ssdc.graphs.builder import Tensor
from ssdc.models.family import Layer, Mixture, Operations, Weights
from ssdc.models.llama import Llama
from ssdc.models.mixture import MixtureLlama


class Granite(Llama):
    def __init__(self, config: Any, context: int) -> None:
        super().__init__(config, context)
        self.query_scale = config.attention_multiplier * math.sqrt(self.dimensions.head_dim)
        self._block_scale = float(config.residual_multiplier)
        self._embedding_scale = float(config.embedding_multiplier)
        self._logit_scale = 1 / float(config.logits_scaling)

    def embed(self, ops: Operations, weights: Weights, tokens: Tensor) -> Tensor:
        return super().embed(ops, weights, tokens) * self._embedding_scale

    def attend(self, layer: Layer, x: Tensor) -> Tensor:
        return super().attend(layer, x) * self._block_scale

    def feed_forward(self, layer: Layer, x: Tensor) -> Tensor:
        return super().feed_forward(layer, x) * self._block_scale

    def head(self, ops: Operations, weights: Weights, hidden: Tensor, outputs: int) -> Tensor:
        return super().head(ops, weights, hidden, outputs) * self._logit_scale


class GraniteMoe(Granite, MixtureLlama):
    def __init__(self, config: Any, context: int) -> None:
        super().__init__(config, context)
        sizes = config.num_local_experts, config.num_experts_per_tok, config.intermediate_size
        self.mixture = Mixture(*sizes)
