"""A family's operations computed at once, by numpy in fp32, as a reference for the others.

It reads the weights as the graphs hold them, a block of rows at a time. So it owes nothing to
another lowering or to a backend, and a model of any size fits in memory.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray
from onnx_ir import DataType

from ssdc.checkpoint.weights import Weight, row_blocks
from ssdc.graphs.builder import FLOAT, Graph, Shape, Tensor
from ssdc.lowering.delta import stored_weights
from ssdc.lowering.experts import by_all
from ssdc.lowering.format import Format
from ssdc.models.family import DeltaWeights, Dimensions, Experts, Operations, Routes
from ssdc.models.rope import Rope
from ssdc.quantisation.quantisers import Quantiser


class _EagerGraph(Graph):
    """Computes each operator as it is added, which serves what a family writes by itself."""

    def weight(
        self, name: str, dtype: DataType, shape: Shape, blocks: Iterable[NDArray[Any]]
    ) -> Tensor:
        return eager(np.concatenate(list(blocks)).reshape([*map(int, shape)]), dtype)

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
    """For one sequence. A token sees the rows of a cache up to its own number."""

    dimensions: Dimensions
    format: Format
    quantiser: Quantiser | None
    caches: dict[int, NDArray[Any]] = field(default_factory=dict)  # [2, heads, tokens, size]
    first: int = 0  # the position of the first token
    rounds_inputs: bool = True  # of products, where the format does

    def embedding(self, tokens: Tensor, table: Weight) -> Tensor:
        return eager(table.rows(values_of(tokens).tolist()))

    def linear(self, x: Tensor, weights: Sequence[Weight], biases: Sequence[Weight] = ()) -> Tensor:
        inputs = (np.ascontiguousarray(self._as_rounded(x, weight).T) for weight in weights)
        pairs = zip(weights, inputs, strict=True)
        products = [rows @ columns for weight, columns in pairs for rows in self._as_held(weight)]
        bias = np.concatenate([*row_blocks(biases)]) if biases else 0
        return eager(np.concatenate(products).T + bias)

    def _as_rounded(self, x: Tensor, weight: Weight) -> NDArray[np.float32]:
        kept = self.format.prequantised
        return kept.rounded(values_of(x), weight) if kept and self.rounds_inputs else values_of(x)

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
        return eager(np.arange(len(values_of(x))) + self.first, DataType.INT32)

    def stored(self, weights: Sequence[Weight]) -> Tensor:
        return eager(np.concatenate([*row_blocks(weights)]))

    def attention(self, layer: int, qkv: Tensor, rope: Rope) -> Tensor:
        size, count = self.dimensions, len(values_of(qkv))
        own = size.attention(layer)
        heads = values_of(qkv).reshape(count, -1, own.head_dim).swapaxes(0, 1)
        query, key, value = np.split(heads, [size.heads, size.heads + own.kv_heads])
        if own.shares is None:
            self.caches[layer] = np.stack([_rotated(key, rope, self.first), value])
        cache = self.caches[layer if own.shares is None else own.shares]
        key, value = cache[:, :, :count].repeat(size.heads // own.kv_heads, axis=1)
        scores = _rotated(query, rope, self.first) @ key.swapaxes(1, 2) * own.head_dim**-0.5
        if own.cap:
            scores = np.tanh(scores / own.cap) * own.cap
        too_old = np.tri(count, k=self.first - (own.sliding or count + self.first), dtype=bool)
        scores = np.where((np.tri(count, dtype=bool) | own.sees_ahead) & ~too_old, scores, -np.inf)
        shares = np.exp(scores - scores.max(-1, keepdims=True))
        attended = shares / shares.sum(-1, keepdims=True) @ value
        return eager(attended.swapaxes(0, 1).reshape(count, -1))

    def gated_delta(self, layer: int, x: Tensor, gates: Tensor, weights: DeltaWeights) -> Tensor:
        size, count = self.dimensions.recurrent[layer], len(values_of(x))
        filters, (factors, biases) = map(values_of, stored_weights(x.graph, size, weights))
        inputs = np.pad(values_of(x), [(size.history, 0), (0, 0)])
        mixed = np.sum([inputs[tap : tap + count] * row for tap, row in enumerate(filters)], axis=0)
        *pair, values = np.split(mixed * _sigmoid(mixed), [size.keys, 2 * size.keys], axis=1)
        heads = np.reshape(pair, (2, count, size.key_heads, 1, size.key_size))
        heads = heads / np.sqrt(np.square(heads).sum(-1, keepdims=True) + 1e-6)
        queries, keys = heads.repeat(size.value_heads // size.key_heads, axis=2)
        rates, steps = np.split(values_of(gates), 2, axis=1)
        decays = np.exp(factors * np.logaddexp(0, steps + biases))

        state, results = np.zeros((size.value_heads, size.key_size, size.value_size)), []
        for token, value in enumerate(values.reshape(count, size.value_heads, 1, -1)):
            state *= decays[token, :, None, None]
            update = (value - keys[token] @ state) * _sigmoid(rates[token, :, None, None])
            state += keys[token].swapaxes(1, 2) * update
            results.append(queries[token] @ state * size.key_size**-0.5)
        normed = self.rms_norm(eager(np.array(results)), weights.gain, weights.epsilon)
        return eager(values_of(normed).reshape(count, -1))


def _sigmoid(x: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(np.exp(-np.logaddexp(0, -x)))


def _rotated(x: NDArray[Any], rope: Rope, start: int) -> NDArray[Any]:
    cos, sin = (table[start:] for table in rope.tables(start + x.shape[1]))
    pairs = len(rope.frequencies)
    first, second, rest = np.split(x, [pairs, 2 * pairs], axis=-1)
    return np.concatenate([first * cos - second * sin, second * cos + first * sin, rest], axis=-1)


def values_of(tensor: Tensor) -> NDArray[Any]:
    assert tensor.value.const_value is not None
    return tensor.value.const_value.numpy()


def eager(values: NDArray[Any], dtype: DataType = FLOAT) -> Tensor:
    value = ir.Value(const_value=ir.Tensor(values.astype(dtype.numpy())))
    return Tensor(_EagerGraph("eager", None), value, dtype)
