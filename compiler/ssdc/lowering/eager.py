"""A family's operations computed at once, by numpy in fp32, as a reference for the others.

It reads the weights as the graphs hold them, a block of rows at a time. So it owes nothing to
another lowering or to a backend, and a model of any size fits in memory.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray
from onnx_ir import DataType

from ssdc.checkpoint.weights import Weight, row_blocks
from ssdc.graphs.builder import FLOAT, Graph, Shape, Tensor
from ssdc.lowering.experts import by_all
from ssdc.lowering.format import Format
from ssdc.models.family import Dimensions, Experts, Operations, Routes
from ssdc.models.rope import Rope
from ssdc.quantisation.quantisers import Quantiser


class _EagerGraph(Graph):
    """Computes each operator as it is added, which serves what a family writes by itself."""

    def weight(
        self, name: str, dtype: DataType, shape: Shape, blocks: Iterable[NDArray[Any]]
    ) -> Tensor:
        return eager(np.concatenate(list(blocks)), dtype)

    def node(
        self,
        op: str,
        inputs: Sequence[Tensor | None],
        dtypes: Sequence[DataType],
        domain: str = "",
        **attributes: Any,
    ) -> list[Tensor]:
        from onnx import helper, reference  # slow to import

        feeds = {f"in{i}": values_of(tensor) for i, tensor in enumerate(inputs) if tensor}
        given = [f"in{i}" if tensor else "" for i, tensor in enumerate(inputs)]
        node = helper.make_node(op, given, [f"out{i}" for i in range(len(dtypes))], **attributes)
        with np.errstate(over="ignore", invalid="ignore"):  # in the branch that Sigmoid discards
            results = reference.ReferenceEvaluator(node, opsets={"": self.opset}).run(None, feeds)
        return [eager(np.asarray(x), dtype) for x, dtype in zip(results, dtypes, strict=True)]


@dataclass
class EagerOperations(Operations):
    """For one sequence that starts at position 0."""

    dimensions: Dimensions
    format: Format
    quantiser: Quantiser | None

    def embedding(self, tokens: Tensor, table: Weight) -> Tensor:
        return eager(table.rows(values_of(tokens).tolist()))

    def linear(self, x: Tensor, weights: Sequence[Weight], biases: Sequence[Weight] = ()) -> Tensor:
        columns = np.ascontiguousarray(values_of(x).T)
        products = [rows @ columns for weight in weights for rows in self._as_held(weight)]
        bias = np.concatenate([*row_blocks(biases)]) if biases else 0
        return eager(np.concatenate(products).T + bias)

    def _as_held(self, weight: Weight) -> Iterator[NDArray[np.float32]]:
        if self.quantiser and not weight.spared and not self.format.keeps(weight):
            return self.quantiser.restored(weight, self.format.dtype)
        return weight.blocks()

    def experts(self, x: Tensor, routes: Routes, experts: Experts) -> Tensor:
        return by_all(self, x, routes, experts)

    def rms_norm(self, x: Tensor, gain: Weight, epsilon: float) -> Tensor:
        values = values_of(x)
        size = np.sqrt(np.square(values).mean(-1, keepdims=True) + epsilon)
        return eager(values / size * np.concatenate([*gain.blocks()]))

    def positions(self, x: Tensor) -> Tensor:
        return eager(np.arange(len(values_of(x))), DataType.INT32)

    def attention(self, layer: int, qkv: Tensor, rope: Rope, sliding: int | None) -> Tensor:
        size, count = self.dimensions, len(values_of(qkv))
        heads = values_of(qkv).reshape(count, -1, size.head_dim).swapaxes(0, 1)
        query, key, value = np.split(heads, [size.heads, size.heads + size.kv_heads])
        query, key = _rotated(query, rope), _rotated(key, rope)
        key, value = (x.repeat(size.heads // size.kv_heads, axis=0) for x in (key, value))
        scores = query @ key.swapaxes(1, 2) * size.head_dim**-0.5
        too_old = np.tri(count, k=-min(sliding or count, count), dtype=bool)
        scores = np.where(np.tri(count, dtype=bool) & ~too_old, scores, -np.inf)
        shares = np.exp(scores - scores.max(-1, keepdims=True))
        attended = shares / shares.sum(-1, keepdims=True) @ value
        return eager(attended.swapaxes(0, 1).reshape(count, -1))


def _rotated(x: NDArray[Any], rope: Rope) -> NDArray[Any]:
    (cos, sin), pairs = rope.tables(x.shape[1]), len(rope.frequencies)
    first, second, rest = np.split(x, [pairs, 2 * pairs], axis=-1)
    return np.concatenate([first * cos - second * sin, second * cos + first * sin, rest], axis=-1)


def values_of(tensor: Tensor) -> NDArray[Any]:
    assert tensor.value.const_value is not None
    return tensor.value.const_value.numpy()


def eager(values: NDArray[Any], dtype: DataType = FLOAT) -> Tensor:
    value = ir.Value(const_value=ir.Tensor(values.astype(dtype.numpy())))
    return Tensor(_EagerGraph("eager", None), value, dtype)
