"""The two sides of the line between model families and lowerings."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

from ssdc.checkpoint.experts import is_bank
from ssdc.checkpoint.weights import Weight
from ssdc.graphs.builder import FLOAT, Tensor
from ssdc.models.rope import Rope

_MOST_EXPERTS = 1024

Weights = Mapping[str, Weight]
Activation = Literal["silu", "gelu", "sigmoid"]

ACTIVATIONS: dict[Activation, Callable[[Tensor], Tensor]] = {
    "silu": lambda x: x * x.apply("Sigmoid"),
    "gelu": lambda x: x.apply("Gelu", approximate="tanh"),
    "sigmoid": lambda x: x.apply("Sigmoid"),
}


@dataclass(frozen=True)
class Attention:
    kv_heads: int
    head_dim: int
    sliding: int | None = None  # the positions that a token sees, counting its own; None is all
    shares: int | None = None  # the layer whose cache it reads, if it has no keys of its own
    cap: float = 0.0  # if not 0, tanh squeezes the scores to within this
    sees_ahead: bool = False  # whether a token sees the later ones of its pass too


@dataclass(frozen=True)
class Recurrence:
    """A layer of Gated DeltaNet, which keeps a state of one size in place of a cache."""

    key_heads: int
    value_heads: int
    key_size: int
    value_size: int
    history: int  # earlier tokens that its convolution reads

    @property
    def keys(self) -> int:
        return self.key_heads * self.key_size

    @property
    def values(self) -> int:
        return self.value_heads * self.value_size

    @property
    def channels(self) -> int:
        return 2 * self.keys + self.values

    @property
    def row(self) -> list[int]:
        """What a token leaves: its input, key, update, log decay, and their sum along its path."""
        return [self.channels, self.keys, self.values, self.value_heads, self.value_heads]


class DeltaWeights(NamedTuple):
    filters: Weight  # [channels, 1, history + 1]
    log_rates: Weight  # [value heads], at which they forget
    biases: Weight  # [value heads], of their time steps
    gain: Weight  # [value size], of the norm of each head's result
    epsilon: float


@dataclass(frozen=True)
class Dimensions:
    vocabulary: int  # rows of the embedding, which may be padded past the tokenizer
    hidden: int
    layers: int
    heads: int
    kv_heads: int
    head_dim: int
    positions: int  # the longest sequence that the model was made for
    mixers: tuple[Attention | Recurrence, ...] = ()  # how each layer sees earlier tokens

    def __post_init__(self) -> None:
        for name, size in vars(self).items():
            if isinstance(size, int) and size < 1:
                raise ValueError(f"it gives {size} for {name}, which must be positive")
        if self.heads % self.kv_heads:
            raise ValueError(f"{self.heads} heads cannot share {self.kv_heads} key heads equally")
        if self.head_dim % 2:
            raise ValueError(f"head_dim is {self.head_dim}, and rotation needs pairs")

    def attention(self, layer: int) -> Attention:
        mixer = self.mixers[layer] if self.mixers else Attention(self.kv_heads, self.head_dim)
        assert isinstance(mixer, Attention)
        return mixer

    @property
    def cached(self) -> list[int]:
        """The layers that have a cache of their own."""
        mixers = enumerate(self.mixers or [self.attention(0)] * self.layers)
        return [n for n, mixer in mixers if isinstance(mixer, Attention) and mixer.shares is None]

    @property
    def recurrent(self) -> dict[int, Recurrence]:
        """By layer. They are all alike."""
        return {n: mixer for n, mixer in enumerate(self.mixers) if isinstance(mixer, Recurrence)}


@dataclass(frozen=True)
class Mixture:
    """Feed-forward blocks of one size, of which each token chooses a few."""

    experts: int
    chosen: int
    size: int  # of an expert's inner activations
    normalised: bool = True  # whether the shares of the chosen are scaled to add up to 1

    def __post_init__(self) -> None:
        if not 1 <= self.chosen <= self.experts <= _MOST_EXPERTS or self.size < 1:
            raise ValueError(
                f"a token cannot choose {self.chosen} of {self.experts} experts of size "
                f"{self.size}; ssdc takes up to {_MOST_EXPERTS} experts"
            )


class Routes(NamedTuple):
    shares: Tensor  # [tokens, chosen], in fp32
    choices: Tensor  # [tokens, chosen], in int32


class Experts(NamedTuple):
    mixture: Mixture
    gate_up: Weight  # [experts * 2 * size, hidden]
    down: Weight  # [experts * hidden, size]
    activation: Activation


class Operations(Protocol):
    """What a lowering offers to a family. Activations are [tokens, features]."""

    def embedding(self, tokens: Tensor, table: Weight) -> Tensor: ...

    def linear(self, x: Tensor, weights: Sequence[Weight], biases: Sequence[Weight] = ()) -> Tensor:
        """x times each [outputs, inputs] weight, with the results side by side."""

    def rms_norm(self, x: Tensor, gain: Weight, epsilon: float) -> Tensor: ...

    def gate(self, x: Tensor, size: int, activation: Activation) -> Tensor:
        """The activation of the first `size` features, times the other `size`."""
        gates, values = x.split([size, size])
        return ACTIVATIONS[activation](gates) * values

    def cap(self, x: Tensor, limit: float) -> Tensor:
        return (x * (1 / limit)).apply("Tanh") * limit

    def stored(self, weights: Sequence[Weight]) -> Tensor:
        """Their values as they are, stacked."""

    def attention(self, layer: int, qkv: Tensor, rope: Rope) -> Tensor:
        """Rotate queries and keys, write keys and values to the layer's cache, and attend.

        A layer that shares another's cache gives queries alone.
        """

    def gated_delta(self, layer: int, x: Tensor, gates: Tensor, weights: DeltaWeights) -> Tensor:
        """Convolve queries, keys and values, apply the gated delta rule, and norm each head.

        `gates` has each value head's rate of learning, and then its time step, before activation.
        """

    def route(self, logits: Tensor, mixture: Mixture) -> Routes:
        """Each token's likeliest experts, and their shares by a softmax."""
        logits = logits.cast(FLOAT)
        best, choices = logits.top(mixture.chosen)
        most = best.column(0)
        odds = (best - most).apply("Exp")
        among = odds if mixture.normalised else (logits - most).apply("Exp")
        return Routes(odds / among.reduce("Sum"), choices)

    def experts(self, x: Tensor, routes: Routes, experts: Experts) -> Tensor:
        """The sum of the results of each token's chosen experts, times their shares."""

    def positions(self, x: Tensor) -> Tensor:
        """[tokens], int32: where each row of x stands in its text."""


@dataclass(frozen=True)
class Layer:
    """One layer's weights, by their names within it."""

    ops: Operations
    weights: Weights
    index: int

    def weight(self, name: str) -> Weight:
        return self.weights[f"model.layers.{self.index}.{name}.weight"]

    def project(self, x: Tensor, *names: str) -> Tensor:
        """x times each matrix, plus its bias if the family lists one, side by side."""
        biases = (self.weights.get(f"model.layers.{self.index}.{name}.bias") for name in names)
        return self.ops.linear(x, [*map(self.weight, names)], [*filter(None, biases)])


class Model(ABC):
    """A language model, or heads on one."""

    dimensions: Dimensions
    mixture: Mixture | None = None
    variant = ""  # what the context chose, if it changes the logits

    @abstractmethod
    def tensor_shapes(self) -> dict[str, tuple[int, ...]]:
        """Every tensor that it needs."""

    @property
    def parameters(self) -> int:
        return sum(map(math.prod, self.tensor_shapes().values()))

    def parameters_with(self, experts: float) -> int:
        """Those that a pass reads, if it reads that many of each layer's experts."""
        banks = [shape for name, shape in self.tensor_shapes().items() if is_bank(name)]
        return self.parameters - round(sum((n - experts) * math.prod(rest) for n, *rest in banks))

    @property
    def active_parameters(self) -> int:
        """Those that one token uses."""
        return self.parameters_with(self.mixture.chosen) if self.mixture else self.parameters


class Family(Model):
    """One language model, as its config describes it."""

    ships_code = False  # whether its publisher adds a copy of transformers' code, which is ignored
    residual_scale = 1.0  # the factor at which its layers hand on the hidden state
    by_layer: tuple[str, ...] = ()  # the keys that its config may set for single layers
    can_fuse = True  # whether a GPU's fused attention can compute its layers
    side = 0  # values that `embed_side` makes of each token

    @abstractmethod
    def __init__(self, config: Any, context: int) -> None:
        """Read a transformers config. Raises ValueError for a feature that is not implemented."""

    def optional_shapes(self) -> dict[str, tuple[int, ...]]:
        """The tensors that are used if it holds them."""
        return {}

    @abstractmethod
    def embed(self, ops: Operations, weights: Weights, tokens: Tensor) -> Tensor: ...

    @abstractmethod
    def layer(self, ops: Operations, weights: Weights, index: int, hidden: Tensor) -> Tensor: ...

    def embed_side(self, ops: Operations, weights: Weights, embedded: Tensor) -> Tensor:
        """With a `side`: what every layer is told of the tokens, besides the hidden state."""
        raise NotImplementedError

    def add_side(self, layer: Layer, hidden: Tensor, tokens: Tensor, side: Tensor) -> Tensor:
        """With a `side`: the end of each layer."""
        raise NotImplementedError

    @abstractmethod
    def final_norm(self, ops: Operations, weights: Weights, hidden: Tensor) -> Tensor: ...

    def tap(self, ops: Operations, weights: Weights, index: int, hidden: Tensor) -> Tensor:
        """For heads, in fp32: the input of a layer, or past the last that of the output matrix."""
        if index == self.dimensions.layers:
            return self.final_norm(ops, weights, hidden).cast(FLOAT)
        return hidden.cast(FLOAT) * (1 / self.residual_scale)

    @abstractmethod
    def head_weight(self, weights: Weights) -> Weight: ...

    @abstractmethod
    def head(self, ops: Operations, weights: Weights, hidden: Tensor, outputs: int) -> Tensor:
        """Logits for the first `outputs` tokens of the vocabulary."""
