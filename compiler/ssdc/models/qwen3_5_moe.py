"""Qwen3.5 with experts, of which one more is shared by all tokens."""

from typing import Any

from ssdc.models.family import Mixture
from ssdc.models.mixture import MixtureLlama
from ssdc.models.qwen3_5 import Qwen3_5


class Qwen3_5Moe(MixtureLlama, Qwen3_5):
    def __init__(self, config: Any, context: int) -> None:
        super().__init__(config, context)
        sizes = config.num_experts, config.num_experts_per_tok, config.moe_intermediate_size
        self.mixture = Mixture(*sizes)
        self.shared_size = config.shared_expert_intermediate_size
