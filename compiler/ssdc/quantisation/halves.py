"""int8 weights for TensorRT, which documents weight-only quantisation for int4 blocks alone.

A level is 16 * high + low, where both halves are int4. The matrix of high halves is stacked on that
of low halves, and x is given twice. So one int4 product reads a byte for each weight, and rounds no
activation. It does twice the arithmetic of an int8 product.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from ssdc.checkpoint.layouts import Levels
from ssdc.graphs.builder import Tensor, concatenate
from ssdc.quantisation.products import Matrix, less_zeros, store_int4

BLOCKS = (128, 64)  # the sizes that TensorRT documents
TOP_LEVEL = 16 * 7 + 7
_EXCESS = 127 - TOP_LEVEL


def by_halves(x: Tensor, matrix: Matrix) -> Tensor:
    """For symmetric levels up to `TOP_LEVEL`, with a scale for each row or block."""
    return _product(x, matrix, 0)


def by_lowered_halves(x: Tensor, matrix: Matrix) -> Tensor:
    """For any int8 levels. They and their zeros are lowered alike, which changes no value."""

    def parts() -> Iterator[Levels]:
        for levels, scales, zeros in matrix.parts:
            wide = np.zeros(scales.shape, np.int16) if zeros is None else zeros.astype(np.int16)
            yield Levels(levels, scales, cast(Any, wide - _EXCESS))  # which int8 may not hold

    lowered = replace(matrix, parts=parts(), symmetric=False)
    product = less_zeros(_product(x, lowered, _EXCESS), x, lowered)
    matrix.expand = lowered.expand
    return product


def _product(x: Tensor, matrix: Matrix, lowering: int) -> Tensor:
    """The inputs are padded to whole blocks, and the outputs to the pairs that int4 packs."""
    outputs, inputs = matrix.shape
    block = next((size for size in BLOCKS if matrix.block % size == 0), BLOCKS[-1])
    padding, odd = -inputs % block, outputs % 2

    def levels() -> Iterator[NDArray[np.uint8]]:
        for data in matrix.level_bytes():
            whole = np.pad(data.view(np.int8).astype(np.int16) - lowering, [(0, 0), (0, padding)])
            yield np.concatenate([whole + 8 >> 4, whole], axis=1).astype(np.uint8)  # 4 bits count

    def scales() -> Iterator[NDArray[Any]]:
        for part in matrix.scales:
            low = part.repeat(-(-matrix.block // block), axis=1)
            yield np.concatenate([low * part.dtype.type(16), low], axis=1)

    if padding:
        x = x.apply("Pad", x.graph.constant([0, 0, 0, padding]))
    shape, twice = (outputs + odd, 2 * (inputs + padding)), concatenate([x, x])
    halves = store_int4(x, matrix.name, shape, block, _paired(levels()), _paired(scales()))

    def expand() -> Tensor:
        both = halves().transpose(1, 0).slice(0, outputs, axis=0)
        return both.slice(0, inputs) + both.slice(inputs + padding, 2 * inputs + padding)

    matrix.expand, product = expand, twice.apply("MatMul", halves())
    return product.slice(0, outputs) if odd else product


def _paired(parts: Iterator[NDArray[Any]]) -> Iterator[NDArray[Any]]:
    """The same rows, an even number at a time. A last row by itself is given twice."""
    rest = None
    for part in parts:
        rows = part if rest is None else np.concatenate([rest, part])
        rest = rows[-1:] if len(rows) % 2 else None
        yield rows if rest is None else rows[:-1]
    if rest is not None:
        yield rest.repeat(2, axis=0)
