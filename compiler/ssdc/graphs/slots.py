"""Several sequences in one pass: packed through the linear layers, and apart in attention.

A slot is not a batch row, because GroupQueryAttention refuses trees at a batch above 1.
"""

from collections.abc import Sequence

from ssdc.checkpoint.weights import Weight
from ssdc.graphs.builder import INT32, Graph, Tensor, concatenate
from ssdc.models.family import Operations
from ssdc.models.rope import Rope


class PackedOperations:
    """Implements `Operations` over one lowering for each slot."""

    def __init__(self, graph: Graph, role: str, slots: Sequence[Operations]) -> None:
        self._slots = slots
        # The tokens of the pass that each slot attends for, padded to one length.
        members = graph.input(f"{role}.members", INT32, [len(slots), "span"])
        self._members = [members.slice(n, n + 1, axis=0).reshape(-1) for n in range(len(slots))]
        # Where each token of the pass is among all of those.
        self._places = graph.input(f"{role}.places", INT32, ["width"])

    def embedding(self, tokens: Tensor, table: Weight) -> Tensor:
        return self._slots[0].embedding(tokens, table)

    def linear(self, x: Tensor, weights: Sequence[Weight], biases: Sequence[Weight] = ()) -> Tensor:
        return self._slots[0].linear(x, weights, biases)

    def rms_norm(self, x: Tensor, gain: Weight, epsilon: float) -> Tensor:
        return self._slots[0].rms_norm(x, gain, epsilon)

    def attention(self, layer: int, qkv: Tensor, rope: Rope, sliding: int | None) -> Tensor:
        attended = [
            ops.attention(layer, qkv.take(members), rope, sliding)
            for ops, members in zip(self._slots, self._members, strict=True)
        ]
        return concatenate(attended, axis=0).take(self._places)
