"""Gemma 4 with experts, which stand beside its usual feed-forward block."""

from dataclasses import replace
from typing import Any

from ssdc.graphs.builder import FLOAT, Tensor
from ssdc.models.family import Experts, Layer, Mixture, Routes
from ssdc.models.gemma4 import Gemma4
from ssdc.models.llama import Shapes
from ssdc.models.mixture import unrounded

_BANKS = ("experts.gate_up_proj", "experts.down_proj")
_BEFORE = "pre_feedforward_layernorm_2"
_AFTER = ("post_feedforward_layernorm_1", "post_feedforward_layernorm_2")


class Gemma4Moe(Gemma4):
    mixture: Mixture

    def __init__(self, config: Any, context: int) -> None:
        super().__init__(config, context)
        sizes = config.num_experts, config.top_k_experts, config.moe_intermediate_size
        if None in sizes:
            raise ValueError("enable_moe_block is true, but the experts' sizes are missing")
        self.mixture = Mixture(*sizes)

    def feed_forward_shapes(self, index: int) -> Shapes:
        hidden, experts, size = self.dimensions.hidden, self.mixture.experts, self.mixture.size
        return super().feed_forward_shapes(index) | {
            **{f"{name}.weight": (hidden,) for name in (_BEFORE, *_AFTER)},
            f"{_BANKS[0]}.weight": (experts, 2 * size, hidden),
            f"{_BANKS[1]}.weight": (experts, hidden, size),
            "router.proj.weight": (experts, hidden),
            "router.scale": (hidden,),
            "router.per_expert_scale": (experts,),
        }

    def norm_and_feed(self, layer: Layer, hidden: Tensor) -> Tensor:
        gate_up, down = map(layer.weight, _BANKS)
        experts = Experts(self.mixture, gate_up, down, self.activation)
        x, routes = self.layer_norm(layer, hidden, _BEFORE), self._route(layer, hidden)
        results = super().norm_and_feed(layer, hidden), layer.ops.experts(x, routes, experts)
        dense, mixed = (
            layer.ops.rms_norm(result, layer.weight(name), self.config.rms_norm_eps)
            for result, name in zip(results, _AFTER, strict=True)
        )
        return dense + mixed

    def _route(self, layer: Layer, hidden: Tensor) -> Routes:
        ops, router = layer.ops, f"model.layers.{layer.index}.router"
        gain = replace(layer.weights[f"{router}.scale"], factor=self.dimensions.hidden**-0.5)
        x = ops.rms_norm(hidden, gain, self.config.rms_norm_eps * self.residual_scale**2)
        shares, choices = ops.route(unrounded(layer, x, "router.proj"), self.mixture)
        scales = ops.stored([layer.weights[f"{router}.per_expert_scale"]])
        return Routes(shares * scales.take(choices).cast(FLOAT), choices)
