"""Llama 2 to 3.3 and SmolLM2. The other families say only how they differ from it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

from ssdc.checkpoint.weights import EMBEDDING, HEAD, Weight
from ssdc.graphs.builder import Tensor, concatenate
from ssdc.models.family import (
    ACTIVATIONS,
    Activation,
    Attention,
    Dimensions,
    Family,
    Layer,
    Operations,
    Recurrence,
    Weights,
)
from ssdc.models.rope import Rope, read_rope, stretched_positions

Shapes = dict[str, tuple[int, ...]]


class Llama(Family):
    # The tensors of a layer. Those of one tuple are multiplied as one matrix.
    qkv: tuple[str, ...] = ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj")
    gate_up: tuple[str, ...] = ("mlp.gate_proj", "mlp.up_proj")
    norms: tuple[str, ...] = ("input_layernorm", "post_attention_layernorm")
    head_norms: tuple[str, ...] = ()  # of each query head and each key head
    may_be_biased: tuple[str, ...] = ("self_attn", "mlp")  # if the config says so
    activation: Activation = "silu"
    query_scale = 1.0  # of attention's scores, on top of 1 / sqrt(head size)
    score_cap = logit_cap = 0.0  # if not 0, tanh squeezes those to within it
    required: ClassVar[dict[str, tuple[Any, ...]]] = {"hidden_act": ("silu", "swish")}

    def __init__(self, config: Any, context: int) -> None:
        for key, values in self.required.items():
            if (value := getattr(config, key)) not in values:
                raise ValueError(f"{key} {value!r} is not supported, only {values[0]!r}")
        self.config = config
        self.dimensions = size = Dimensions(
            vocabulary=config.vocab_size,
            hidden=config.hidden_size,
            layers=config.num_hidden_layers,
            heads=config.num_attention_heads,
            kv_heads=config.num_key_value_heads,
            head_dim=getattr(config, "head_dim", None)
            or config.hidden_size // config.num_attention_heads,
            positions=max(config.max_position_embeddings, stretched_positions(config)),
        )
        self._context = min(context, size.positions)
        mixers = tuple(map(self.mixer, range(size.layers)))
        self.dimensions = replace(size, mixers=mixers)
        self._ropes = [self.rope(index) for index in range(size.layers)]

    def mixer(self, index: int) -> Attention | Recurrence:
        if (window := self.sliding(index)) is not None and window < 1:
            raise ValueError(f"sliding_window is {window}, and must be positive")
        return Attention(
            self.dimensions.kv_heads, self.dimensions.head_dim, window, cap=self.score_cap
        )

    def rope(self, index: int) -> Rope:
        return self.rope_from(self.config.rope_parameters)

    def rope_from(self, parameters: dict[str, Any]) -> Rope:
        if parameters.get("partial_rotary_factor") not in (None, 1):
            raise ValueError("partial_rotary_factor is not supported in this family")
        return read_rope(parameters, self.dimensions.head_dim)

    def sliding(self, index: int) -> int | None:
        """How many positions a token sees in a layer, counting its own. None is all."""
        return None

    def inner_size(self, index: int) -> int:
        return int(self.config.intermediate_size)

    def is_biased(self, projection: str) -> bool:
        key = "mlp_bias" if projection.startswith("mlp") else "attention_bias"
        return projection.startswith(self.may_be_biased) and bool(getattr(self.config, key))

    def attention_shapes(self, index: int) -> Shapes:
        """The tensors that `attend` reads, by their names within a layer."""
        size = self.dimensions
        norms: Shapes = {f"{name}.weight": (size.head_dim,) for name in self.head_norms}
        output = {"self_attn.o_proj": (size.hidden, self._qkv_sizes[0])}
        return norms | self.matrix_shapes(_stacked(self.qkv, self._qkv_sizes, size.hidden) | output)

    def feed_forward_shapes(self, index: int) -> Shapes:
        hidden, inner = self.dimensions.hidden, self.inner_size(index)
        output = {"mlp.down_proj": (hidden, inner)}
        return self.matrix_shapes(_stacked(self.gate_up, [inner, inner], hidden) | output)

    def matrix_shapes(self, matrices: Mapping[str, tuple[int, int]]) -> Shapes:
        """Their weights, and the biases of those that have one."""
        biases: Shapes = {f"{n}.bias": m[:1] for n, m in matrices.items() if self.is_biased(n)}
        return biases | {f"{name}.weight": shape for name, shape in matrices.items()}

    def layer_shapes(self, index: int) -> Shapes:
        norms: Shapes = {f"{name}.weight": (self.dimensions.hidden,) for name in self.norms}
        return norms | self.attention_shapes(index) | self.feed_forward_shapes(index)

    def tensor_shapes(self) -> Shapes:
        size = self.dimensions
        table = (size.vocabulary, size.hidden)
        return {
            EMBEDDING: table,
            "model.norm.weight": (size.hidden,),
            **({} if self.config.tie_word_embeddings else {HEAD: table}),
            **{
                f"model.layers.{index}.{name}": shape
                for index in range(size.layers)
                for name, shape in self.layer_shapes(index).items()
            },
        }

    def optional_shapes(self) -> Shapes:
        return {HEAD: (self.dimensions.vocabulary, self.dimensions.hidden)}

    def embed(self, ops: Operations, weights: Weights, tokens: Tensor) -> Tensor:
        return ops.embedding(tokens, weights[EMBEDDING])

    def layer(self, ops: Operations, weights: Weights, index: int, hidden: Tensor) -> Tensor:
        layer = Layer(ops, weights, index)
        hidden = hidden + self.attend(layer, self.layer_norm(layer, hidden, "input_layernorm"))
        x = self.layer_norm(layer, hidden, "post_attention_layernorm")
        return hidden + self.feed_forward(layer, x)

    def attend(self, layer: Layer, x: Tensor) -> Tensor:
        qkv = layer.project(x, *self.qkv)
        if self.head_norms:
            *parts, values = qkv.split(self._qkv_sizes)
            gains = map(layer.weight, self.head_norms)
            normed = [
                self.norm(layer.ops, part.reshape(-1, gain.shape[0]), gain).reshape(-1, size)
                for part, gain, size in zip(parts, gains, self._qkv_sizes, strict=False)
            ]
            qkv = concatenate([*normed, values])
        qkv = self.scale_queries(layer, qkv)
        attended = layer.ops.attention(layer.index, qkv, self._ropes[layer.index])
        return layer.project(attended, "self_attn.o_proj")

    def scale_queries(self, layer: Layer, qkv: Tensor) -> Tensor:
        return qkv if self.query_scale == 1 else self.with_queries_times(qkv, self.query_scale)

    def with_queries_times(self, qkv: Tensor, factor: Tensor | float) -> Tensor:
        queries, *others = qkv.split(self._qkv_sizes)
        return concatenate([queries * factor, *others])

    def feed_forward(self, layer: Layer, x: Tensor) -> Tensor:
        both, size = layer.project(x, *self.gate_up), self.inner_size(layer.index)
        if type(self).activate is Llama.activate:
            return layer.project(layer.ops.gate(both, size, self.activation), "mlp.down_proj")
        gates, values = both.split([size, size])
        return layer.project(self.activate(gates) * values, "mlp.down_proj")

    def activate(self, x: Tensor) -> Tensor:
        """Override it for an activation that `activation` cannot name, and that has no kernel."""
        return ACTIVATIONS[self.activation](x)

    def norm(self, ops: Operations, x: Tensor, gain: Weight) -> Tensor:
        return ops.rms_norm(x, gain, self.config.rms_norm_eps)

    def layer_norm(self, layer: Layer, x: Tensor, name: str) -> Tensor:
        return self.norm(layer.ops, x, layer.weight(name))

    def head_weight(self, weights: Weights) -> Weight:
        # A stored head wins even when the config ties it, as it does in transformers.
        return weights.get(HEAD, weights[EMBEDDING])

    def head(self, ops: Operations, weights: Weights, hidden: Tensor, outputs: int) -> Tensor:
        head = replace(self.head_weight(weights), shape=(outputs, self.dimensions.hidden))
        logits = ops.linear(self.final_norm(ops, weights, hidden), [head])
        return ops.cap(logits, self.logit_cap) if self.logit_cap else logits

    def final_norm(self, ops: Operations, weights: Weights, hidden: Tensor) -> Tensor:
        return self.norm(ops, hidden, weights["model.norm.weight"])

    @property
    def _qkv_sizes(self) -> list[int]:
        size = self.dimensions
        return [heads * size.head_dim for heads in (size.heads, size.kv_heads, size.kv_heads)]


class SlidingLlama(Llama):
    """The config's `layer_types` says which layers have a sliding window."""

    def sliding(self, index: int) -> int | None:
        return sliding_by_layer_type(self.config, index)


def sliding_by_layer_type(config: Any, index: int) -> int | None:
    kind = config.layer_types[index]
    if kind not in ("full_attention", "sliding_attention"):
        raise ValueError(f"layer_types has {kind!r}, which is not supported")
    if kind == "sliding_attention" and config.sliding_window is None:
        raise ValueError("layer_types has sliding_attention, but no sliding_window is in use")
    return config.sliding_window if kind == "sliding_attention" else None


def _stacked(names: Sequence[str], outputs: list[int], inputs: int) -> dict[str, tuple[int, int]]:
    """Matrices that are stored apart, or under one name as one."""
    sizes = outputs if len(names) > 1 else [sum(outputs)]
    return {name: (size, inputs) for name, size in zip(names, sizes, strict=True)}
