"""Gemma 3's language model: local and global layers, with a norm on each side of every block."""

import math
from dataclasses import replace
from typing import Any, ClassVar

from ssdc.checkpoint.weights import Weight
from ssdc.graphs.builder import Tensor
from ssdc.models.family import Layer, Operations, Weights
from ssdc.models.llama import SlidingLlama
from ssdc.models.rope import Rope

# The residual stream of these models outgrows fp16. Only norms read it, so it is carried at a
# fraction of its size, which changes no result.
_STREAM = 1 / 64


class Gemma3(SlidingLlama):
    residual_scale = _STREAM
    gain_shift = 1.0  # gains are stored less this
    activation = "gelu"
    norms = (*SlidingLlama.norms, "pre_feedforward_layernorm", "post_feedforward_layernorm")
    head_norms: tuple[str, ...] = ("self_attn.q_norm", "self_attn.k_norm")
    may_be_biased = ("self_attn",)
    required: ClassVar[dict[str, tuple[Any, ...]]] = {
        "hidden_activation": ("gelu_pytorch_tanh",),
        "attn_logit_softcapping": (None,),
        "final_logit_softcapping": (None,),
        "use_bidirectional_attention": (False, None),
    }

    def rope(self, index: int) -> Rope:
        return self.rope_from(self.config.rope_parameters[self.config.layer_types[index]])

    def embed(self, ops: Operations, weights: Weights, tokens: Tensor) -> Tensor:
        return super().embed(ops, weights, tokens) * (math.sqrt(self.dimensions.hidden) * _STREAM)

    def layer(self, ops: Operations, weights: Weights, index: int, hidden: Tensor) -> Tensor:
        layer = Layer(ops, weights, index)
        x = self.attend(layer, self.layer_norm(layer, hidden, "input_layernorm"))
        hidden = hidden + self.layer_norm(layer, x, "post_attention_layernorm")
        x = self.norm_and_feed(layer, hidden)
        return hidden + self.layer_norm(layer, x, "post_feedforward_layernorm")

    def norm_and_feed(self, layer: Layer, hidden: Tensor) -> Tensor:
        return self.feed_forward(layer, self.layer_norm(layer, hidden, "pre_feedforward_layernorm"))

    def norm(self, ops: Operations, x: Tensor, gain: Weight) -> Tensor:
        kind, epsilon, factor = gain.name.split(".")[-2], self.config.rms_norm_eps, 1.0
        if kind == "q_norm":  # attention divides by the root of head_dim, and Gemma by another
            factor = math.sqrt(self.dimensions.head_dim / self.config.query_pre_attn_scalar)
        elif kind.startswith("post_"):  # writes to the stream
            factor = _STREAM
        elif kind != "k_norm":  # reads it
            epsilon *= _STREAM**2
        return ops.rms_norm(x, replace(gain, shift=self.gain_shift, factor=factor), epsilon)
