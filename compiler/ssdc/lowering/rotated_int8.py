"""Our own CPU kernels, with int8 weights and activations.

Integer kernels make extra tokens in a pass cheap, which is what speculation needs. On their own
they ruin the output, because a few huge activations set the scale for the rest. So both sides of
each product are first turned by a Hadamard matrix, block by block. That leaves the product as it
was and spreads the outliers. Activations are then scaled by token, and weights by output.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray
from onnx_ir import DataType

from ssdc.checkpoint.layouts import Levels
from ssdc.checkpoint.weights import Weight, row_blocks
from ssdc.graphs.builder import Tensor
from ssdc.kernels.products import LARGEST_TURN, int8_product
from ssdc.lowering.cpu import CpuLowering
from ssdc.quantisation.products import Matrix

_FACTOR = 64  # a larger Hadamard matrix is applied as the Kronecker product of two
# Without VNNI, x86 adds the products of inputs 2i and 2i + 1 in 16 bits, and saturates. So this
# bounds the sum of each such pair of weights, as well as each weight. That wastes only half a bit.
_WEIGHT_LIMIT = 127
_TINY = 1e-30


class RotatedInt8Lowering(CpuLowering):
    @classmethod
    def restored(cls, weight: Weight) -> NDArray[np.float32]:
        size = _turn_for(weight)
        return turn(np.concatenate([p.levels * p.scales for p in _round([weight], size)]), size)

    def multiply(self, x: Tensor, weights: Sequence[Weight]) -> Tensor:
        size = _turn_for(weights[0])
        matrix = Matrix(weights, DataType.INT8, weights[0].shape[1], _round(weights, size))
        return int8_product(x, matrix, size)


def hadamard(size: int) -> NDArray[np.float32]:
    """Sylvester's matrix for a power of two, scaled to be its own inverse."""
    matrix: NDArray[np.floating] = np.ones((1, 1))
    while len(matrix) < size:
        matrix = np.kron(matrix, [[1, 1], [1, -1]])
    return (matrix / math.sqrt(size)).astype(np.float32)


def turn(rows: NDArray[np.float32], size: int) -> NDArray[np.float32]:
    """Each run of `size` values, times `hadamard(size)`."""
    inner = min(size, _FACTOR)
    turned = rows.reshape(-1, inner) @ hadamard(inner)
    if size > inner:
        turned = hadamard(size // inner) @ turned.reshape(-1, size // inner, inner)
    return turned.reshape(rows.shape)


def _turn_for(weight: Weight) -> int:
    return math.gcd(weight.shape[1], LARGEST_TURN)


def _round(weights: Sequence[Weight], size: int) -> Iterator[Levels]:
    for rows in row_blocks(weights):
        turned = turn(rows, size)
        pairs = np.abs(turned[:, :-1:2] + turned[:, 1::2]).max(axis=1, initial=0)
        scales = np.maximum(np.abs(turned).max(axis=1), pairs)[:, None] / _WEIGHT_LIMIT + _TINY
        yield Levels(np.rint(turned / scales).astype(np.int8), scales)
