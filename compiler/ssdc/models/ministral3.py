"""Ministral 3: Mistral, whose queries grow a little each time a text passes its original length."""

from typing import Any

import numpy as np

from ssdc.graphs.builder import Tensor
from ssdc.models.family import Layer
from ssdc.models.llama import Llama
from ssdc.models.rope import Rope

_GROWTH = "llama_4_scaling_beta"


class Ministral3(Llama):
    may_be_biased = ()

    def __init__(self, config: Any, context: int) -> None:
        super().__init__(config, context)
        self._period = config.rope_parameters["original_max_position_embeddings"]
        periods = np.arange(-(-self._context // self._period))
        self._scales = 1 + config.rope_parameters[_GROWTH] * np.log1p(periods)

    def rope_from(self, parameters: dict[str, Any]) -> Rope:
        own = (_GROWTH, "max_position_embeddings")
        return super().rope_from({key: parameters[key] for key in parameters if key not in own})

    def sliding(self, index: int) -> int | None:
        window: int | None = self.config.sliding_window
        return window

    def scale_queries(self, layer: Layer, qkv: Tensor) -> Tensor:
        if len(self._scales) == 1:
            return qkv
        # A tree's nodes may lie past the context.
        periods = (layer.ops.positions(qkv) / self._period).apply("Min", len(self._scales) - 1)
        scales = qkv.graph.constant(self._scales[:, None], qkv.dtype).take(periods)
        return self.with_queries_times(qkv, scales)
