"""Qwen3.5's language model: mostly Gated DeltaNet, with gated attention in every few layers."""

from dataclasses import astuple, replace
from typing import Any

from ssdc.checkpoint.weights import Weight
from ssdc.graphs.builder import Tensor, concatenate
from ssdc.models.family import Attention, DeltaWeights, Layer, Operations, Recurrence
from ssdc.models.llama import Llama, Shapes
from ssdc.models.rope import Rope, read_rope

_LINEAR, _FULL = "linear_attention", "full_attention"


class Qwen3_5(Llama):
    head_norms = ("self_attn.q_norm", "self_attn.k_norm")
    may_be_biased = ("self_attn",)

    def __init__(self, config: Any, context: int) -> None:
        if {*config.layer_types} - {_LINEAR} != {_FULL}:
            raise ValueError(f"layer_types must have {_FULL}, and besides that only {_LINEAR}")
        super().__init__(config, context)

    def mixer(self, index: int) -> Attention | Recurrence:
        if (config := self.config).layer_types[index] == _FULL:
            return super().mixer(index)
        size = Recurrence(
            key_heads=config.linear_num_key_heads,
            value_heads=config.linear_num_value_heads,
            key_size=config.linear_key_head_dim,
            value_size=config.linear_value_head_dim,
            history=config.linear_conv_kernel_dim - 1,
        )
        if min(astuple(size)) < 1 or max(astuple(size)) > 512 or size.history > 64:
            raise ValueError(
                "its linear_* sizes must be from 1 to 512, and the kernel's from 2 to 65"
            )
        if size.value_heads % size.key_heads:
            raise ValueError("linear_num_value_heads is not a multiple of linear_num_key_heads")
        return size

    def rope(self, index: int) -> Rope:
        """For text, the three positions of a token are the same, so the sections do not matter."""
        own = {k: v for k, v in self.config.rope_parameters.items() if not k.startswith("mrope_")}
        return read_rope(own, int(self.dimensions.head_dim * own.get("partial_rotary_factor", 1)))

    def attention_shapes(self, index: int) -> Shapes:
        hidden = self.dimensions.hidden
        if not (size := self.dimensions.recurrent.get(index)):
            with_gates = {"self_attn.q_proj": (2 * self._qkv_sizes[0], hidden)}
            return super().attention_shapes(index) | self.matrix_shapes(with_gates)
        shapes: Shapes = {
            "in_proj_qkv.weight": (size.channels, hidden),
            "in_proj_z.weight": (size.values, hidden),
            "in_proj_b.weight": (size.value_heads, hidden),
            "in_proj_a.weight": (size.value_heads, hidden),
            "conv1d.weight": (size.channels, 1, size.history + 1),
            "A_log": (size.value_heads,),
            "dt_bias": (size.value_heads,),
            "norm.weight": (size.value_size,),
            "out_proj.weight": (hidden, size.values),
        }
        return {f"linear_attn.{name}": shape for name, shape in shapes.items()}

    def attend(self, layer: Layer, x: Tensor) -> Tensor:
        if size := self.dimensions.recurrent.get(layer.index):
            return self._recur(layer, x, size)
        (width, *others), head_dim = self._qkv_sizes, self.dimensions.head_dim
        both, keys, values = layer.project(x, *self.qkv).split([2 * width, *others])
        queries, gates = both.reshape(-1, 2 * head_dim).split([head_dim, head_dim])
        queries = self.layer_norm(layer, queries, "self_attn.q_norm").reshape(-1, width)
        keys = self.layer_norm(layer, keys.reshape(-1, head_dim), "self_attn.k_norm")
        qkv = concatenate([queries, keys.reshape(-1, others[0]), values])
        attended = layer.ops.attention(layer.index, qkv, self._ropes[layer.index])
        gated = layer.ops.gate(concatenate([gates.reshape(-1, width), attended]), width, "sigmoid")
        return layer.project(gated, "self_attn.o_proj")

    def _recur(self, layer: Layer, x: Tensor, size: Recurrence) -> Tensor:
        def own(name: str) -> Weight:
            return layer.weights[f"model.layers.{layer.index}.linear_attn.{name}"]

        both = layer.ops.linear(x, [own("in_proj_qkv.weight"), own("in_proj_z.weight")])
        qkv, output_gates = both.split([size.channels, size.values])
        # These are tiny, and an error in a decay compounds, so they are never rounded.
        small = [own("in_proj_b.weight"), own("in_proj_a.weight")]
        gates = layer.ops.linear(x, [replace(each, grid=None, spared=True) for each in small])
        weights = DeltaWeights(
            own("conv1d.weight"),
            own("A_log"),
            own("dt_bias"),
            own("norm.weight"),
            self.config.rms_norm_eps,
        )
        results = layer.ops.gated_delta(layer.index, qkv, gates, weights)
        gated = layer.ops.gate(concatenate([output_gates, results]), size.values, "silu")
        return layer.project(gated, "linear_attn.out_proj")

    def norm(self, ops: Operations, x: Tensor, gain: Weight) -> Tensor:
        """Gains are stored less one."""
        return super().norm(ops, x, replace(gain, shift=1.0))
