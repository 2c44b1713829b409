"""The two sides of the line between model families and lowerings."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from ssdc.checkpoint.weights import Weight
from ssdc.graphs.builder import Tensor
from ssdc.models.rope import Rope

Weights = Mapping[str, Weight]


@dataclass(frozen=True)
class Dimensions:
    vocabulary: int  # rows of the embedding, which may be padded past the tokenizer
    hidden: int
    layers: int
    heads: int
    kv_heads: int
    head_dim: int
    positions: int  # the longest sequence that the model was made for


class Operations(Protocol):
    """What a lowering offers to a family. Activations are [tokens, features]."""

    def embedding(self, tokens: Tensor, table: Weight) -> Tensor: ...

    def linear(self, x: Tensor, weights: Sequence[Weight], biases: Sequence[Weight] = ()) -> Tensor:
        """x times each [outputs, inputs] weight, with the results side by side."""

    def rms_norm(self, x: Tensor, gain: Weight, epsilon: float) -> Tensor: ...

    def attention(self, layer: int, qkv: Tensor, rope: Rope) -> Tensor:
        """Rotate queries and keys, write keys and values to the layer's cache, and attend."""


class Family(ABC):
    """One model, as its config describes it."""

    dimensions: Dimensions

    @abstractmethod
    def __init__(self, config: Any) -> None:
        """Read a transformers config. Raises ValueError for a feature that is not implemented."""

    @abstractmethod
    def tensor_shapes(self) -> dict[str, tuple[int, ...]]:
        """Every tensor that the checkpoint must hold."""

    def optional_shapes(self) -> dict[str, tuple[int, ...]]:
        """The tensors that are used if it holds them."""
        return {}

    @abstractmethod
    def embed(self, ops: Operations, weights: Weights, tokens: Tensor) -> Tensor: ...

    @abstractmethod
    def layer(self, ops: Operations, weights: Weights, index: int, hidden: Tensor) -> Tensor: ...

    @abstractmethod
    def head(self, ops: Operations, weights: Weights, hidden: Tensor, outputs: int) -> Tensor:
        """Logits for the first `outputs` tokens of the vocabulary."""
