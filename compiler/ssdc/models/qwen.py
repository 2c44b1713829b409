"""Qwen2 and 2.5, which bias queries, keys and values, and Qwen3, which norms each head instead."""

from ssdc.models.llama import SlidingLlama


class Qwen2(SlidingLlama):
    def is_biased(self, projection: str) -> bool:
        return projection in self.qkv


class Qwen3(SlidingLlama):
    head_norms = ("self_attn.q_norm", "self_attn.k_norm")
    may_be_biased = ("self_attn",)
