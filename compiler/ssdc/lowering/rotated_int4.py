"""ONNX Runtime on a CPU, with int4 weights.

Three things make it more accurate than plain rounding, and none needs sample text. An input whose
weights are large is scaled down in the weights and up in the activations, so that it does not set
the scale for its whole block. Blocks are turned as for int8. And each block's scale is searched
for. The output head suffers most from rounding, so it stays in int8.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray
from onnx_ir import DataType

from ssdc.checkpoint.weights import Weight, row_blocks
from ssdc.graphs.builder import FLOAT, Tensor
from ssdc.lowering.cpu import MICROSOFT
from ssdc.lowering.rotated_int8 import RotatedInt8Lowering, hadamard

_ROTATION = 64
_BLOCK = 32  # weights that share a scale
_LOWEST, _HIGHEST = -8, 7
_PEAKS = (7.6, 8.3, 9.0)  # where a block's largest value is tried; past 8 it is clipped
_BLOCKS_IN_CACHE = 2048


class RotatedInt4Lowering(RotatedInt8Lowering):
    def multiply(self, x: Tensor, weights: Sequence[Weight]) -> Tensor:
        graph, name, inputs = self.graph, weights[0].name, weights[0].shape[1]
        if inputs % _ROTATION or ".layers." not in name:
            return super().multiply(x, weights)
        outputs, rotation = sum(weight.shape[0] for weight in weights), hadamard(_ROTATION)
        balance, scales = _balance(weights), []

        def packed() -> Iterator[NDArray[np.uint8]]:
            for rows in row_blocks(weights):
                blocks = ((rows / balance).reshape(-1, _ROTATION) @ rotation).reshape(-1, _BLOCK)
                for start in range(0, len(blocks), _BLOCKS_IN_CACHE):
                    levels, scale = round_blocks(blocks[start : start + _BLOCKS_IN_CACHE])
                    scales.append(scale)
                    nibbles = (levels - _LOWEST).astype(np.uint8)
                    yield nibbles[:, 0::2] | nibbles[:, 1::2] << np.uint8(4)

        shape = (outputs, inputs // _BLOCK)
        integers = graph.weight(name, DataType.UINT8, (*shape, _BLOCK // 2), packed())
        x = x * graph.weight(f"{name}.balance", FLOAT, balance.shape, [balance])
        (product,) = graph.node(
            "MatMulNBits",
            [
                self.rotate(x, rotation, inputs),
                integers,
                graph.weight(f"{name}.scale", FLOAT, shape, scales),
            ],
            [FLOAT],
            domain=MICROSOFT,
            K=inputs,
            N=outputs,
            bits=4,
            block_size=_BLOCK,
            accuracy_level=4,  # int8 arithmetic
        )
        return product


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
