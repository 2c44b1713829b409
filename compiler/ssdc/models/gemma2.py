"""Gemma 2, which has one rotation and no norms of heads, and caps its scores and logits."""

import math
from typing import Any, ClassVar

from ssdc.models.gemma3 import Gemma3
from ssdc.models.llama import Llama
from ssdc.models.rope import Rope


class Gemma2(Gemma3):
    head_norms = ()
    can_fuse = False
    required: ClassVar[dict[str, tuple[Any, ...]]] = {
        "hidden_activation": ("gelu_pytorch_tanh",),
        "use_bidirectional_attention": (False, None),
    }

    def __init__(self, config: Any, context: int) -> None:
        self.score_cap = config.attn_logit_softcapping or 0.0
        self.logit_cap = config.final_logit_softcapping or 0.0
        super().__init__(config, context)
        self.query_scale = math.sqrt(self.dimensions.head_dim / config.query_pre_attn_scalar)

    def rope(self, index: int) -> Rope:
        return Llama.rope(self, index)
