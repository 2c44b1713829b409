"""Gemma 4's language model. Its global layers have larger heads, its last layers may read the
caches of earlier ones, and each layer may have an embedding of its own.
"""

import math
from dataclasses import replace
from typing import Any, ClassVar

from ssdc.checkpoint.weights import ones
from ssdc.graphs.builder import Tensor, concatenate
from ssdc.models.family import Attention, Layer, Operations, Weights
from ssdc.models.gemma3 import Gemma3
from ssdc.models.llama import Shapes
from ssdc.models.rope import Rope, read_rope

_TABLE = "model.embed_tokens_per_layer.weight"
_PROJECTION = "model.per_layer_model_projection.weight"
_SIDE_NORM = "model.per_layer_projection_norm.weight"


class Gemma4(Gemma3):
    by_layer = ("head_dim", "num_key_value_heads")
    can_fuse = False
    gain_shift = 0.0
    required: ClassVar[dict[str, tuple[Any, ...]]] = {
        "hidden_activation": ("gelu_pytorch_tanh",),
        "use_bidirectional_attention": (None, "vision"),
    }

    def __init__(self, config: Any, context: int) -> None:
        self._own = getattr(config, "hidden_size_per_layer_input", 0) or 0  # a layer's embedding
        if self._own and config.vocab_size_per_layer_input < config.vocab_size:
            raise ValueError("vocab_size_per_layer_input is below vocab_size")
        self._layers = getattr(config, "per_layer_config", None)
        self._whole, self.side = config, self._own * config.num_hidden_layers
        self.logit_cap = config.final_logit_softcapping or 0.0
        super().__init__(self._layers[0] if self._layers else config, context)

    def mixer(self, index: int) -> Attention:
        config, kinds = self._whole, self._whole.layer_types
        if self._layers:
            kv_heads, head_dim = (
                self._layers[index].num_key_value_heads,
                self._layers[index].head_dim,
            )
        else:  # as older transformers has it
            kv_heads, head_dim = config.num_key_value_heads, config.head_dim
            if not self.sliding(index):
                fewer = config.attention_k_eq_v and config.num_global_key_value_heads
                kv_heads, head_dim = fewer or kv_heads, config.global_head_dim or head_dim
        replace(self.dimensions, kv_heads=kv_heads, head_dim=head_dim)  # which checks them
        own = len(kinds) - config.num_kv_shared_layers
        shares = self.lender(kinds[index], own) if index >= own else None
        return Attention(kv_heads, head_dim, self.sliding(index), shares)

    def lender(self, kind: str, own: int) -> int:
        """The last layer of a kind among the first `own`."""
        if not (alike := [n for n in range(own) if self.config.layer_types[n] == kind]):
            raise ValueError(f"no layer of the type {kind} has a cache for the others to share")
        return alike[-1]

    def rope(self, index: int) -> Rope:
        parameters = self.config.rope_parameters[self.config.layer_types[index]]
        return read_rope(parameters, self.dimensions.attention(index).head_dim)

    def _projections(self, index: int) -> dict[str, int]:
        """Those of queries, keys and values that a layer has, and their outputs."""
        own = self.dimensions.attention(index)
        heads = (self.dimensions.heads, own.kv_heads, own.kv_heads)
        keys_are_values = self.config.attention_k_eq_v and not own.sliding
        count = 1 if own.shares is not None else 2 if keys_are_values else 3
        return {name: n * own.head_dim for name, n in zip(self.qkv[:count], heads, strict=False)}

    def attention_shapes(self, index: int) -> Shapes:
        hidden, sizes = self.dimensions.hidden, self._projections(index)
        head_dim = self.dimensions.attention(index).head_dim
        matrices = {name: (size, hidden) for name, size in sizes.items()}
        matrices["self_attn.o_proj"] = (hidden, self.dimensions.heads * head_dim)
        norms: Shapes = {f"{name}.weight": (head_dim,) for name in self.head_norms[: len(sizes)]}
        return norms | self.matrix_shapes(matrices)

    def inner_size(self, index: int) -> int:
        is_shared = self.dimensions.attention(index).shares is not None
        return super().inner_size(index) * (1 + (is_shared and self.config.use_double_wide_mlp))

    def layer_shapes(self, index: int) -> Shapes:
        shapes, hidden = (
            super().layer_shapes(index) | {"layer_scalar": (1,)},
            self.dimensions.hidden,
        )
        if self._own:
            shapes["per_layer_input_gate.weight"] = (self._own, hidden)
            shapes["per_layer_projection.weight"] = (hidden, self._own)
            shapes["post_per_layer_input_norm.weight"] = (hidden,)
        return shapes

    def tensor_shapes(self) -> Shapes:
        shapes = super().tensor_shapes()
        if self._own:
            shapes[_TABLE] = (self.config.vocab_size_per_layer_input, self.side)
            shapes |= {_PROJECTION: (self.side, self.dimensions.hidden), _SIDE_NORM: (self._own,)}
        return shapes

    def optional_shapes(self) -> Shapes:
        """Checkpoints keep the keys and values that a layer had before it shared a cache."""
        shapes, size = super().optional_shapes(), self.dimensions
        for index in {*range(size.layers)} - {*size.cached}:
            own, name = size.attention(index), f"model.layers.{index}.self_attn.{{}}.weight".format
            matrix = (own.kv_heads * own.head_dim, size.hidden)
            shapes |= {name("k_proj"): matrix, name("v_proj"): matrix}
            shapes[name("k_norm")] = (own.head_dim,)
        return shapes

    def attend(self, layer: Layer, x: Tensor) -> Tensor:
        sizes, head_dim = (
            self._projections(layer.index),
            self.dimensions.attention(layer.index).head_dim,
        )
        parts = [
            *zip(layer.project(x, *sizes).split([*sizes.values()]), sizes.values(), strict=True)
        ]
        gains = [
            replace(layer.weight("self_attn.q_norm"), factor=math.sqrt(head_dim))
        ]  # no division
        if parts[1:]:
            parts = [*parts[:2], parts[-1]]
            gains += [layer.weight("self_attn.k_norm"), ones(head_dim)]
        normed = [
            layer.ops.rms_norm(part.reshape(-1, head_dim), gain, self.config.rms_norm_eps)
            for (part, _), gain in zip(parts, gains, strict=True)
        ]
        qkv = concatenate([x.reshape(-1, size) for x, (_, size) in zip(normed, parts, strict=True)])
        attended = layer.ops.attention(layer.index, qkv, self._ropes[layer.index])
        return layer.project(attended, "self_attn.o_proj")

    def layer(self, ops: Operations, weights: Weights, index: int, hidden: Tensor) -> Tensor:
        hidden = super().layer(ops, weights, index, hidden)
        return hidden if self._own else _scaled(Layer(ops, weights, index), hidden)

    def embed_side(self, ops: Operations, weights: Weights, embedded: Tensor) -> Tensor:
        projected = ops.linear(embedded, [weights[_PROJECTION]]).reshape(-1, self._own)
        epsilon = self.config.rms_norm_eps * self.residual_scale**2 * self.dimensions.hidden
        return ops.rms_norm(projected, weights[_SIDE_NORM], epsilon).reshape(-1, self.side)

    def add_side(self, layer: Layer, hidden: Tensor, tokens: Tensor, side: Tensor) -> Tensor:
        start, stop = layer.index * self._own, (layer.index + 1) * self._own
        looked_up = layer.ops.embedding(tokens, layer.weights[_TABLE].columns(start, stop))
        values = (side.slice(start, stop) + looked_up * math.sqrt(self._own)) * math.sqrt(0.5)
        gates = layer.project(hidden, "per_layer_input_gate") * (1 / self.residual_scale)
        x = layer.ops.gate(concatenate([gates, values]), self._own, self.activation)
        x = layer.project(x, "per_layer_projection")
        return _scaled(layer, hidden + self.layer_norm(layer, x, "post_per_layer_input_norm"))


def _scaled(layer: Layer, hidden: Tensor) -> Tensor:
    return hidden * layer.ops.stored([layer.weights[f"model.layers.{layer.index}.layer_scalar"]])
