"""Our own CPU kernels, with int4 weights.

Three things make it more accurate than plain rounding, and none needs sample text. An input whose
weights are large is scaled down in the weights and up in the activations, so that it does not set
the scale for its whole block. Blocks are turned as for int8. And each block's scale is searched
for. The output head suffers most from rounding, so it stays in int8. A calibrated matrix has the
same form, and brings its own balance, levels and scales.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray
from onnx_ir import DataType

from ssdc.checkpoint.layouts import Levels
from ssdc.checkpoint.weights import Weight, row_blocks
from ssdc.graphs.builder import FLOAT, Tensor
from ssdc.kernels.products import INT4_BLOCK, INT4_SCALES, int4_product
from ssdc.lowering.rotated_int8 import RotatedInt8Lowering, turn
from ssdc.quantisation.products import Matrix
from ssdc.quantisation.quantisers import calibrated_levels

ROTATION = 64
_LOWEST, _HIGHEST = -8, 7
_PEAKS = (7.6, 8.3, 9.0)  # where a block's largest value is tried; past 8 it is clipped
_BLOCKS_IN_CACHE = 2048


class RotatedInt4Lowering(RotatedInt8Lowering):
    @classmethod
    def restored(cls, weight: Weight) -> NDArray[np.float32]:
        if _stays_int8(weight):
            return super().restored(weight)
        balance = _balance([weight])
        parts = [p.levels * p.scales.repeat(INT4_BLOCK, 1) for p in _round([weight], balance)]
        return turn(np.concatenate(parts), ROTATION) * balance

    def multiply(self, x: Tensor, weights: Sequence[Weight]) -> Tensor:
        if _stays_int8(weights[0]):
            return super().multiply(x, weights)
        if calibrated := weights[0].calibrated:
            balance, parts = calibrated.read("gains"), calibrated_levels(weights, FLOAT)
        else:
            balance = _balance(weights)
            parts = _round(weights, balance)
        matrix = Matrix(weights, DataType.INT4, INT4_BLOCK, parts)
        return int4_product(x, matrix, balance, ROTATION)


def _stays_int8(weight: Weight) -> bool:
    return weight.finer or bool(weight.shape[1] % ROTATION) or ".layers." not in weight.name


def _round(weights: Sequence[Weight], balance: NDArray[np.float32]) -> Iterator[Levels]:
    step = max(1, _BLOCKS_IN_CACHE * INT4_BLOCK // len(balance))
    for rows in row_blocks(weights):
        turned = turn(rows / balance, ROTATION)
        for start in range(0, len(rows), step):
            part = turned[start : start + step]
            levels, scales = round_blocks(part.reshape(-1, INT4_BLOCK))
            scales = scales.astype(INT4_SCALES.numpy()).astype(np.float32)
            yield Levels(levels.astype(np.int8).reshape(part.shape), scales.reshape(len(part), -1))


def round_blocks(blocks: NDArray[np.float32]) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Each row's levels and scale, with the least squared error among the scales tried."""
    # A scale takes the sign that sends the largest value to the side with one more level.
    peak = np.take_along_axis(blocks, np.abs(blocks).argmax(axis=1)[:, None], axis=1)
    unit = blocks / np.where(peak == 0, 1, -peak)
    levels = np.stack([np.clip(np.rint(unit * level), _LOWEST, _HIGHEST) for level in _PEAKS])
    overlap = np.einsum("tbi,bi->tb", levels, blocks)
    scales = overlap / np.maximum(np.einsum("tbi,tbi->tb", levels, levels), 1)
    best = (overlap * scales).argmax(axis=0), np.arange(len(blocks))
    return levels[best], scales[best]


def _balance(weights: Sequence[Weight]) -> NDArray[np.float32]:
    """The relative size of each input's weights. Every output counts alike, whatever its scale."""
    energy = np.zeros(weights[0].shape[1], np.float32)
    for rows in row_blocks(weights):
        squares = np.square(rows)
        energy += (1 / (squares.sum(axis=1) + 1e-30)) @ squares
    size = np.sqrt(energy)
    balance: NDArray[np.float32] = np.maximum(size / (size.mean() or 1), np.float32(0.1))
    return balance
