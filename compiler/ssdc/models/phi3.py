"""Phi-3, 3.5 and 4: fused matrices, and LongRoPE on all or part of each head."""

import warnings
from typing import Any

from ssdc.models.llama import Llama
from ssdc.models.rope import Rope, read_rope


class Phi3(Llama):
    qkv = ("self_attn.qkv_proj",)
    gate_up = ("mlp.gate_up_proj",)
    may_be_biased = ()
    ships_code = True

    def rope_from(self, parameters: dict[str, Any]) -> Rope:
        size, original = self.dimensions, self.config.original_max_position_embeddings
        long = parameters["rope_type"] == "longrope" and self._context > original
        if long:
            self.variant = "long"
            # transformers changes over when a text grows that long, and computes it all again.
            warnings.warn(
                f"context is over {original}, so every text gets this model's long rotary factors, "
                f"which transformers uses only for texts of more than {original} tokens",
                stacklevel=1,
            )
        factor = parameters.get("factor") or size.positions / original
        rotated = int(size.head_dim * parameters["partial_rotary_factor"])
        return read_rope(parameters | {"factor": factor, "long": long}, rotated)

    def sliding(self, index: int) -> int | None:
        window: int | None = self.config.sliding_window
        return window
