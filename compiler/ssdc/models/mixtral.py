"""Mixtral: Mistral with experts."""

from typing import Any

from ssdc.models.family import Mixture
from ssdc.models.mistral import Mistral
from ssdc.models.mixture import MixtureLlama


class Mixtral(MixtureLlama, Mistral):
    def __init__(self, config: Any, context: int) -> None:
        super().__init__(config, context)
        sizes = config.num_local_experts, config.num_experts_per_tok, config.intermediate_size
        self.mixture = Mixture(*sizes)
