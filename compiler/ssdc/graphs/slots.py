"""Several sequences in one pass: packed through the linear layers, and apart in attention."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from ssdc.checkpoint.weights import Weight
from ssdc.graphs.builder import INT32, Graph, Tensor
from ssdc.models.family import Activation
from ssdc.models.rope import Rope

if TYPE_CHECKING:
    from ssdc.lowering.standard import StandardLowering


@dataclass(frozen=True)
class Packing:
    members: Tensor  # [slots, span], the tokens of the pass that each slot attends for, padded
    places: Tensor  # [width], where each token of the pass is among all of those
    slots: int

    @cached_property
    def each(self) -> list[Tensor]:
        return [self.members.slice(n, n + 1, axis=0).reshape(-1) for n in range(self.slots)]


class PackedOperations:
    """Implements `Operations` over one lowering for each slot."""

    def __init__(self, graph: Graph, role: str, slots: Sequence["StandardLowering"]) -> None:
        self._slots = slots
        self._packing = Packing(
            graph.input(f"{role}.members", INT32, [len(slots), "span"]),
            graph.input(f"{role}.places", INT32, ["width"]),
            len(slots),
        )

    def embedding(self, tokens: Tensor, table: Weight) -> Tensor:
        return self._slots[0].embedding(tokens, table)

    def linear(self, x: Tensor, weights: Sequence[Weight], biases: Sequence[Weight] = ()) -> Tensor:
        return self._slots[0].linear(x, weights, biases)

    def rms_norm(self, x: Tensor, gain: Weight, epsilon: float) -> Tensor:
        return self._slots[0].rms_norm(x, gain, epsilon)

    def gate(self, x: Tensor, size: int, activation: Activation) -> Tensor:
        return self._slots[0].gate(x, size, activation)

    def attention(self, layer: int, qkv: Tensor, rope: Rope, sliding: int | None) -> Tensor:
        return self._slots[0].packed_attention(
            self._slots, self._packing, layer, qkv, rope, sliding
        )
