"""ONNX Runtime on a CPU, with int8 weights and activations.

Integer kernels make extra tokens in a pass cheap, which is what speculation needs. On their own
they ruin the output, because a few huge activations set the scale for the rest. So both sides of
each product are first turned by a Hadamard matrix, block by block. That leaves the product as it
was and spreads the outliers. Activations are then scaled by token, and weights by output.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from onnx_ir import DataType

from ssdc.checkpoint.weights import Weight, row_blocks
from ssdc.graphs.builder import FLOAT, Tensor
from ssdc.lowering.cpu import CpuLowering
from ssdc.lowering.products import MICROSOFT
from ssdc.lowering.quantisers import Quantiser

_BLOCK = 64
# Without VNNI, x86 adds the products of inputs 2i and 2i + 1 in 16 bits, and saturates. So this
# bounds the sum of each such pair of weights, as well as each weight. That wastes only half a bit.
_WEIGHT_LIMIT = 127
_ACTIVATION_LIMIT = 127
_ZERO_POINT = 128
_TINY = 1e-30


class RotatedInt8Lowering(CpuLowering):
    @classmethod
    def restored(
        cls, weight: Weight, quantiser: Quantiser | None, dtype: DataType
    ) -> NDArray[np.float32]:
        rotation = hadamard(math.gcd(weight.shape[1], _BLOCK))
        integers, scales = _quantise([weight], rotation)
        turned: NDArray[np.float32] = (integers * scales).T.reshape(-1, len(rotation))
        return (turned @ rotation).reshape(weight.shape)

    def multiply(self, x: Tensor, weights: Sequence[Weight]) -> Tensor:
        graph, name, inputs = self.graph, weights[0].name, weights[0].shape[1]
        rotation = hadamard(math.gcd(inputs, _BLOCK))
        integers, scales = _quantise(weights, rotation)

        x = self.rotate(x, rotation, inputs)
        # A row of zeros is divided by zero, but whatever that rounds to is multiplied by zero too.
        peak = x.apply("Abs").reduce("Max")
        step = graph.constant(1 / _ACTIVATION_LIMIT, FLOAT)
        zero = graph.constant(_ZERO_POINT, DataType.UINT8)
        # onnxruntime 1.23 lacks the standard operator at this opset.
        (rounded,) = graph.node(
            "QuantizeLinear", [x / peak, step, zero], [DataType.UINT8], MICROSOFT
        )
        operands = [
            rounded,
            graph.weight(name, DataType.INT8, integers.shape, [integers]),
            peak,
            graph.weight(f"{name}.scale", FLOAT, scales.shape, [scales / _ACTIVATION_LIMIT]),
            zero,
        ]
        return graph.node("MatMulIntegerToFloat", operands, [FLOAT], domain=MICROSOFT)[0]

    def rotate(self, x: Tensor, rotation: NDArray[np.float32], features: int) -> Tensor:
        turned = x.reshape(-1, len(rotation)).apply("MatMul", self.graph.constant(rotation, FLOAT))
        return turned.reshape(-1, features)


def hadamard(size: int) -> NDArray[np.float32]:
    """Sylvester's matrix for a power of two, scaled to be its own inverse."""
    matrix: NDArray[np.floating] = np.ones((1, 1))
    while len(matrix) < size:
        matrix = np.kron(matrix, [[1, 1], [1, -1]])
    return (matrix / math.sqrt(size)).astype(np.float32)


def _quantise(
    weights: Sequence[Weight], rotation: NDArray[np.float32]
) -> tuple[NDArray[np.int8], NDArray[np.float32]]:
    """[inputs, outputs] integers, and a scale for each output."""
    outputs = sum(weight.shape[0] for weight in weights)
    integers = np.empty((weights[0].shape[1], outputs), np.int8)
    scales = np.empty(outputs, np.float32)
    done = 0
    for block in row_blocks(weights):
        rows = slice(done, done + len(block))
        rotated = (block.reshape(-1, len(rotation)) @ rotation).reshape(block.shape)
        pairs = np.abs(rotated[:, :-1:2] + rotated[:, 1::2]).max(axis=1, initial=0)
        scales[rows] = np.maximum(np.abs(rotated).max(axis=1), pairs) / _WEIGHT_LIMIT + _TINY
        integers[:, rows] = np.rint(rotated / scales[rows, None]).astype(np.int8).T
        done += len(block)
    return integers, scales
