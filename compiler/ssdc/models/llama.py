"""The Llama family: Llama 2 to 3.3, SmolLM2, and whatever else has their layers."""

from dataclasses import replace
from typing import Any

from ssdc.graphs.builder import Tensor
from ssdc.models.family import Dimensions, Family, Operations, Weights
from ssdc.models.rope import read_rope

_EMBEDDING = "model.embed_tokens.weight"
_HEAD = "lm_head.weight"
_NORMS = ("input_layernorm", "post_attention_layernorm")


class Llama(Family):
    def __init__(self, config: Any) -> None:
        if config.hidden_act not in ("silu", "swish"):
            raise ValueError(f"hidden_act {config.hidden_act!r} is not supported, only 'silu'")
        self.dimensions = size = Dimensions(
            vocabulary=config.vocab_size,
            hidden=config.hidden_size,
            layers=config.num_hidden_layers,
            heads=config.num_attention_heads,
            kv_heads=config.num_key_value_heads,
            head_dim=config.head_dim,
            positions=config.max_position_embeddings,
        )
        self._rope = read_rope(config.rope_parameters, size.head_dim)
        self._epsilon = config.rms_norm_eps
        self._tied = config.tie_word_embeddings
        self._intermediate = config.intermediate_size
        queries, keys = size.heads * size.head_dim, size.kv_heads * size.head_dim
        self._projections = {
            "self_attn.q_proj": (queries, size.hidden),
            "self_attn.k_proj": (keys, size.hidden),
            "self_attn.v_proj": (keys, size.hidden),
            "self_attn.o_proj": (size.hidden, queries),
            "mlp.gate_proj": (self._intermediate, size.hidden),
            "mlp.up_proj": (self._intermediate, size.hidden),
            "mlp.down_proj": (size.hidden, self._intermediate),
        }
        self._biased = {
            name
            for name in self._projections
            if (config.mlp_bias if name.startswith("mlp") else config.attention_bias)
        }

    def tensor_shapes(self) -> dict[str, tuple[int, ...]]:
        size = self.dimensions
        shapes: dict[str, tuple[int, ...]] = {
            _EMBEDDING: (size.vocabulary, size.hidden),
            "model.norm.weight": (size.hidden,),
        }
        if not self._tied:
            shapes[_HEAD] = shapes[_EMBEDDING]
        for prefix in (f"model.layers.{index}" for index in range(size.layers)):
            shapes |= {f"{prefix}.{name}.weight": (size.hidden,) for name in _NORMS}
            for name, shape in self._projections.items():
                shapes[f"{prefix}.{name}.weight"] = shape
                if name in self._biased:
                    shapes[f"{prefix}.{name}.bias"] = shape[:1]
        return shapes

    def optional_shapes(self) -> dict[str, tuple[int, ...]]:
        return {_HEAD: (self.dimensions.vocabulary, self.dimensions.hidden)}

    def embed(self, ops: Operations, weights: Weights, tokens: Tensor) -> Tensor:
        return ops.embedding(tokens, weights[_EMBEDDING])

    def layer(self, ops: Operations, weights: Weights, index: int, hidden: Tensor) -> Tensor:
        prefix = f"model.layers.{index}"

        def norm(x: Tensor, name: str) -> Tensor:
            return ops.rms_norm(x, weights[f"{prefix}.{name}.weight"], self._epsilon)

        def project(x: Tensor, *names: str) -> Tensor:
            biases = [weights[f"{prefix}.{name}.bias"] for name in names if name in self._biased]
            return ops.linear(x, [weights[f"{prefix}.{name}.weight"] for name in names], biases)

        x = norm(hidden, "input_layernorm")
        qkv = project(x, "self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj")
        hidden = hidden + project(ops.attention(index, qkv, self._rope), "self_attn.o_proj")

        x = norm(hidden, "post_attention_layernorm")
        gate, up = project(x, "mlp.gate_proj", "mlp.up_proj").split([self._intermediate] * 2)
        return hidden + project(gate * gate.apply("Sigmoid") * up, "mlp.down_proj")

    def head(self, ops: Operations, weights: Weights, hidden: Tensor, outputs: int) -> Tensor:
        # A stored head wins even when the config ties it, as it does in transformers.
        head = weights.get(_HEAD, weights[_EMBEDDING])
        x = ops.rms_norm(hidden, weights["model.norm.weight"], self._epsilon)
        return ops.linear(x, [replace(head, shape=(outputs, self.dimensions.hidden))])
