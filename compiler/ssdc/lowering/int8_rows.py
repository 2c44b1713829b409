"""An int8 cache for TensorRT, with attention from primitives.

TensorRT's update layer refuses int8, so the loop appends the rows. And a product reads an int8
window in place only if its other side is int8 too; otherwise the window is first copied to floats.
So queries and shares are written as a few int8 digits, each of which is a row of the product.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx_ir import DataType

from ssdc.graphs.builder import FLOAT, Graph, Tensor, concatenate
from ssdc.lowering.caches import AppendedCaches, Int8Caches
from ssdc.lowering.rotated_int8 import hadamard, turn

_LARGEST_LEVEL, _BASE = 127, 128
_LEAST_STEP = 2.0**-23  # which fp16 can hold
# In a long text many tiny shares add up to much, so they need more digits than a query does.
_QUERY_DIGITS, _SHARE_DIGITS = 2, 3
_UNIT = 2.0**-10  # of a digit in a product, which keeps the sum over a head within fp16


class Int8RowCaches(Int8Caches, AppendedCaches):
    score_bytes = 11

    def write(self, layer: int, rows: Sequence[Tensor], start: Tensor) -> None:
        turned, heads = self._turned(concatenate(rows, axis=1).cast(FLOAT)), self._row[0]
        steps = (_peak(turned) / _LARGEST_LEVEL).apply("Max", _LEAST_STEP).cast(self.dtype)
        scaled = turned / steps.cast(FLOAT)
        parts = [x.slice(n, n + heads, axis=1) for x in (scaled, steps) for n in (0, heads)]
        super().write(layer, [_levels(parts[0], 1), _levels(parts[1], 1), *parts[2:]], start)

    def read_written(self, graph: Graph, layer: int) -> list[Tensor]:
        rows = super().read_written(graph, layer)
        return [
            self.of(layer)._turned(_floats(levels, 1, FLOAT) * step.cast(FLOAT)).cast(self.dtype)
            for levels, step in zip(rows[:2], rows[2:], strict=True)
        ]

    def score(self, queries: Tensor, windows: Sequence[Tensor]) -> Tensor:
        keys, _, steps, _ = windows
        keys = _floats(keys, 1, DataType.FLOAT16).transpose(1, 2, 0)
        products = _multiply(self._turned(queries.cast(FLOAT)), keys, _QUERY_DIGITS)
        return products * steps.cast(FLOAT).transpose(1, 2, 0)

    def mix(self, shares: Tensor, windows: Sequence[Tensor]) -> Tensor:
        _, values, _, steps = windows
        shares = shares * steps.cast(FLOAT).transpose(1, 2, 0)
        values = _floats(values, 1, FLOAT).transpose(1, 0, 2)
        return self._turned(_multiply(shares, values, _SHARE_DIGITS)).cast(self.dtype)

    def stored(self, keys: NDArray[Any], values: NDArray[Any]) -> list[NDArray[Any]]:
        turned = turn(np.stack([keys, values]).astype(np.float32), self.turn)
        steps = np.abs(turned).max(axis=-1, keepdims=True) / _LARGEST_LEVEL
        steps = np.maximum(steps, _LEAST_STEP).astype(self.dtype.numpy())
        levels = np.rint(turned / steps.astype(np.float32)).clip(-_LARGEST_LEVEL, _LARGEST_LEVEL)
        return [*levels.astype(np.int8), *steps]

    def _turned(self, heads: Tensor) -> Tensor:
        """A second turn undoes the first."""
        runs = np.eye(self.dimensions.head_dim // self.turn)
        matrix = heads.graph.constant(np.kron(runs, hadamard(self.turn)), FLOAT)
        return heads.apply("MatMul", matrix)


def _multiply(x: Tensor, levels: Tensor, count: int) -> Tensor:
    """[heads, rows, n] in fp32, as `count` digits, times [heads, n, columns]."""
    graph, step = x.graph, (_peak(x) + 1e-30) / _LARGEST_LEVEL
    powers = float(_BASE) ** np.arange(count).reshape(-1, 1, 1)
    scaled = (x / step).unsqueeze(1)
    own, above = (
        (scaled * graph.constant(factors, FLOAT)).apply("Round")
        for factors in (powers, powers // _BASE)
    )
    digits = ((own - above * _BASE) * _UNIT).cast(levels.dtype).reshape(0, -1, x.size(2))
    products = _floats(_levels(digits, _UNIT), _UNIT, levels.dtype).apply("MatMul", levels)
    products = products.reshape(0, count, -1, levels.size(2)).cast(FLOAT)
    parts = [
        products.take(graph.constant(digit), axis=1) * (1 / (_UNIT * _BASE**digit))
        for digit in range(count)
    ]
    total: Tensor = sum(parts[1:], parts[0]) * step
    return total


def _peak(x: Tensor) -> Tensor:
    return x.apply("Abs").reduce("Max")


def _levels(x: Tensor, unit: float) -> Tensor:
    inputs = [x, x.like(unit), x.graph.constant(0, DataType.INT8)]
    return x.graph.node("QuantizeLinear", inputs, [DataType.INT8])[0]


def _floats(levels: Tensor, unit: float, dtype: DataType) -> Tensor:
    """Without its zero, ONNX Runtime would take the levels for unsigned at opset 20."""
    inputs = [levels, levels.graph.constant(unit, dtype), levels.like(0)]
    return levels.graph.node("DequantizeLinear", inputs, [dtype])[0]
