"""The products: in fp32, in our own int8 and int4, and with a checkpoint's own scales by block.

Our own first turn the activations by a Hadamard matrix of size `turn`, as the weights were turned,
and then round them to int8 by token. A checkpoint's weights were not turned, so there activations
are rounded by block, which keeps an outlier's harm within its own.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx_ir import DataType

from ssdc.checkpoint.weights import Weight, row_blocks
from ssdc.graphs.builder import FLOAT, INT32, INT64, Graph, Shape, Tensor, concatenate, where
from ssdc.kernels.experts import product
from ssdc.kernels.panels import PANEL, by_input, count_panels, in_panels, store_matrix
from ssdc.quantisation.products import Matrix

LARGEST_TURN = 1024
INT4_BLOCK = 32  # inputs that share a scale
INT4_SCALES = DataType.BFLOAT16
_LARGEST_LEVEL = 127
_LEAST_PEAK = 1e-30


def float_product(x: Tensor, weights: Sequence[Weight]) -> Tensor:
    shape = sum(weight.shape[0] for weight in weights), weights[0].shape[1]
    stored = store_matrix(x.graph, weights[0].name, FLOAT, shape, row_blocks(weights))
    return product("FloatProduct", _define_float, x, stored, outputs=shape[0])


def int8_product(x: Tensor, matrix: Matrix, turn: int) -> Tensor:
    """No two neighbouring levels may add up to more than 128, or AVX2 would saturate."""
    graph, name, outputs = x.graph, matrix.name, matrix.shape[0]
    sums: list[NDArray[np.int32]] = []

    def levels() -> Iterator[NDArray[Any]]:
        for part in matrix.level_bytes():
            sums.append(part.view(np.int8).sum(axis=1, keepdims=True, dtype=np.int32))
            yield part

    padded = [count_panels(outputs) * PANEL]
    operands = [
        store_matrix(graph, name, DataType.INT8, matrix.shape, levels()),
        _store_scales(graph, matrix, FLOAT, padded, turn),
        graph.weight(f"{name}.sum", INT32, padded, in_panels(sums)),
    ]
    return product("Int8Product", _define_int8, x, *operands, outputs=outputs, turn=turn)


def int4_product(x: Tensor, matrix: Matrix, gains: NDArray[np.float32], turn: int) -> Tensor:
    """Activations are multiplied by `gains` before the turn, whose size is a power of 4."""
    graph, name, (outputs, inputs) = x.graph, matrix.name, matrix.shape
    shape = (count_panels(outputs), inputs // INT4_BLOCK, PANEL)
    operands = [
        store_matrix(graph, name, DataType.INT4, matrix.shape, matrix.level_bytes()),
        _store_scales(graph, matrix, INT4_SCALES, shape, turn),
        graph.weight(f"{name}.gain", FLOAT, [inputs], [gains]),
    ]
    return product("Int4Product", _define_int4, x, *operands, outputs=outputs, turn=turn)


def block_product(x: Tensor, matrix: Matrix) -> Tensor:
    """Blocks have 16 or 32 inputs."""
    graph, name, (outputs, inputs) = x.graph, matrix.name, matrix.shape
    shape = (count_panels(outputs), inputs // matrix.block, PANEL)
    operands = [
        store_matrix(graph, name, matrix.storage, matrix.shape, matrix.level_bytes()),
        _store_scales(graph, matrix, FLOAT, shape, turn=1),
        graph.constant([[[0]]], DataType.INT8)
        if matrix.symmetric
        else graph.weight(f"{name}.zero", DataType.INT8, shape, in_panels(matrix.zeros)),
    ]
    operator = f"Int{matrix.storage.bitwidth}BlockProduct"
    return product(operator, _define_blocks, x, *operands, outputs=outputs)


def _store_scales(graph: Graph, matrix: Matrix, dtype: DataType, shape: Shape, turn: int) -> Tensor:
    """The activations' turn is by 1 and -1, so the scales take the factor that normalises it."""
    scales = ((part / math.sqrt(turn)).astype(dtype.numpy()) for part in matrix.scales)
    return graph.weight(f"{matrix.name}.scale", dtype, shape, in_panels(scales))


def _define_float(x: Tensor, weights: Tensor, outputs: Tensor) -> Tensor:
    matrix = by_input(weights).slice(0, x.size(1), axis=0)
    return x.apply("MatMul", matrix).slice(0, outputs.reshape(1))


def _define_int8(
    x: Tensor, weights: Tensor, scales: Tensor, sums: Tensor, outputs: Tensor, turn: Tensor
) -> Tensor:
    levels, steps = _rounded(turned(x, turn))
    operands = [(levels + 128).cast(DataType.UINT8), by_input(weights).slice(0, x.size(1), axis=0)]
    (totals,) = x.graph.node("MatMulInteger", operands, [INT32])
    return ((totals - sums * 128).cast(FLOAT) * steps * scales).slice(0, outputs.reshape(1))


def _define_int4(
    x: Tensor, weights: Tensor, scales: Tensor, gains: Tensor, outputs: Tensor, turn: Tensor
) -> Tensor:
    levels, steps = _rounded(turned(x * gains, turn))
    sums = _token_blocks(levels, scales).apply("MatMul", _level_blocks(weights, scales))
    return (_add_blocks(sums * _by_block(scales)) * steps).slice(0, outputs.reshape(1))


def _define_blocks(
    x: Tensor, weights: Tensor, scales: Tensor, zeros: Tensor, outputs: Tensor
) -> Tensor:
    levels, steps = _rounded(_token_blocks(x, scales))
    sums = levels.apply("MatMul", _level_blocks(weights, scales) - _by_block(zeros))
    return _add_blocks(sums * _by_block(scales) * steps).slice(0, outputs.reshape(1))


def _token_blocks(x: Tensor, scales: Tensor) -> Tensor:
    """[blocks, tokens, a block's inputs]."""
    return x.reshape(0, scales.size(1), -1).transpose(1, 0, 2)


def _level_blocks(weights: Tensor, scales: Tensor) -> Tensor:
    """[blocks, a block's inputs, outputs]."""
    matrix = weights.cast(FLOAT)
    if weights.dtype == DataType.UINT8:
        high = (matrix / 16).apply("Floor")
        matrix = concatenate([matrix - high * 16, high]) - 8
    return by_input(matrix).reshape(scales.size(1), -1, weights.size() * PANEL)


def _by_block(values: Tensor) -> Tensor:
    """[panels, blocks, 32] to [blocks, 1, outputs]."""
    return values.cast(FLOAT).transpose(1, 0, 2).reshape(0, 1, -1)


def _add_blocks(parts: Tensor) -> Tensor:
    return parts.reduce("Sum", axis=0).reshape(parts.size(1), -1)


def turned(x: Tensor, turn: Tensor) -> Tensor:
    """Butterflies, in the kernels' order, so that the two round alike."""
    columns = x.size(1).count()
    for stage in range(LARGEST_TURN.bit_length() - 1):
        distance = x.graph.constant(2**stage, INT64)
        signs = -(columns / distance % 2) * 2 + 1
        applies = distance < turn
        partners = x.take(columns + signs * where(applies, distance, 0), axis=1)
        x = where(applies, partners + x * signs.cast(FLOAT), x)
    return x


def _rounded(x: Tensor) -> tuple[Tensor, Tensor]:
    """The levels of each row, and the size of its step."""
    peak = x.apply("Abs").reduce("Max").apply("Max", _LEAST_PEAK)
    return (x * (x.like(_LARGEST_LEVEL) / peak)).apply("Round"), peak / _LARGEST_LEVEL
