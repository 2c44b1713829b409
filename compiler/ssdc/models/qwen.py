"""Qwen2 and 2.5, which bias queries, keys and values, and Qwen3, which norms each head instead."""

from ssdc.models.llama import Llama, sliding_by_layer_type


class Qwen2(Llama):
    def sliding(self, index: int) -> int | None:
        return sliding_by_layer_type(self.config, index)

    def is_biased(self, projection: str) -> bool:
        return projection in self.qkv


class Qwen3(Qwen2):
    head_norms = ("self_attn.q_norm", "self_attn.k_norm")

    def is_biased(self, projection: str) -> bool:
        return projection.startswith("self_attn") and self.config.attention_bias
