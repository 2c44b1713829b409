"""Qwen3 with experts, in all layers or in some."""

from typing import Any

from ssdc.models.family import Mixture
from ssdc.models.mixture import MixtureLlama
from ssdc.models.qwen import Qwen3


class Qwen3Moe(MixtureLlama, Qwen3):
    def __init__(self, config: Any, context: int) -> None:
        super().__init__(config, context)
        if config.decoder_sparse_step < 1:
            raise ValueError(f"decoder_sparse_step is {config.decoder_sparse_step}, not positive")
        sizes = config.num_experts, config.num_experts_per_tok, config.moe_intermediate_size
        self.mixture = Mixture(*sizes, normalised=config.norm_topk_prob)

    def has_experts(self, index: int) -> bool:
        is_due: bool = (index + 1) % self.config.decoder_sparse_step == 0
        return is_due and index not in self.config.mlp_only_layers

    def sliding(self, index: int) -> int | None:
        window: int | None = self.config.sliding_window
        return window
