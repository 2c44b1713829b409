"""Weight-only quantisation, in the form that stock TensorRT keeps small: symmetric, with positive
scales, feeding `DequantizeLinear`. Activations stay in 16 bits, so no calibration is needed.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx_ir import DataType

from ssdc.checkpoint.weights import Weight, row_blocks
from ssdc.errors import BuildError
from ssdc.graphs.builder import Tensor

_LEAST_SCALE = 2.0**-24  # the smallest positive fp16
_FP16_MAX = 65504


@dataclass(frozen=True)
class Quantiser:
    storage: DataType
    limit: float  # what the largest weight under a scale becomes
    blocks: tuple[int, ...] = ()  # inputs that may share a scale, by preference; none is a row

    def block(self, weight: Weight) -> int:
        inputs = weight.shape[1]
        for block in self.blocks or (inputs,):
            if inputs % block == 0:
                return block
        raise BuildError(
            f"{weight.name} has {inputs} inputs, and this precision needs a multiple of "
            f"{self.blocks[-1]} on this platform; choose another precision"
        )

    def round(
        self, rows: NDArray[np.float32], block: int, dtype: DataType
    ) -> tuple[NDArray[Any], NDArray[Any]]:
        """[rows, blocks, block] levels, and [rows, blocks, 1] scales of type `dtype`."""
        grouped = rows.reshape(len(rows), -1, block)
        # Magnitudes order as their bits do, and this is 20 times quicker than `max` on short rows.
        bits = np.abs(rows).view(np.int32).ravel()
        largest = np.maximum.reduceat(bits, np.arange(0, bits.size, block)).view(np.float32)
        largest = largest.reshape(len(rows), -1, 1)
        if dtype == DataType.FLOAT16 and largest.max() > _FP16_MAX:
            raise BuildError("a weight overflows fp16; use bf16")
        scales = np.maximum(largest / self.limit, _LEAST_SCALE).astype(dtype.numpy())
        levels = grouped / scales.astype(np.float32)
        if self.storage.is_floating_point():
            return levels.clip(-self.limit, self.limit).astype(self.storage.numpy()), scales
        top = 2 ** (self.storage.bitwidth - 1)
        return np.rint(levels, out=levels).clip(-top, top - 1, out=levels).astype(np.int8), scales

    def restored(self, weight: Weight, dtype: DataType) -> Iterator[NDArray[np.float32]]:
        """The values that a graph computes with, a block of rows at a time."""
        for rows in weight.blocks():
            levels, scales = self.round(rows, self.block(weight), dtype)
            yield (levels.astype(np.float32) * scales.astype(np.float32)).reshape(rows.shape)

    def packed(
        self, weights: Sequence[Weight], dtype: DataType, scales: list[NDArray[Any]]
    ) -> Iterator[NDArray[Any]]:
        """The bytes of the [outputs, inputs] levels. `scales` is filled as they are taken."""
        for rows in row_blocks(weights):
            levels, block_scales = self.round(rows, self.block(weights[0]), dtype)
            scales.append(block_scales)
            if self.storage.bitwidth == 4:  # two to a byte, the first in the low bits
                pairs = levels.view("<u2")
                levels = (pairs & 0x0F | pairs >> 4 & 0xF0).astype(np.uint8)
            yield levels.view(np.uint8)

    def multiply(self, x: Tensor, weights: Sequence[Weight]) -> Tensor:
        """x times the tensors, stacked into one [outputs, inputs] matrix."""
        graph, name = x.graph, weights[0].name
        shape = (sum(weight.shape[0] for weight in weights), weights[0].shape[1])
        scales: list[NDArray[Any]] = []
        operands = [
            graph.weight(name, self.storage, shape, self.packed(weights, x.dtype, scales)),
            graph.weight(f"{name}.scale", x.dtype, shape[:1], scales),
        ]
        (matrix,) = graph.node("DequantizeLinear", operands, [x.dtype], axis=0)
        return x.apply("Gemm", matrix, transB=1)


class Int4Quantiser(Quantiser):
    def multiply(self, x: Tensor, weights: Sequence[Weight]) -> Tensor:
        """The matrix is stored as [inputs, outputs], which halves TensorRT-RTX's build time."""
        graph, name, block = x.graph, weights[0].name, self.block(weights[0])
        outputs, inputs = sum(weight.shape[0] for weight in weights), weights[0].shape[1]
        if odd := [weight.name for weight in weights if weight.shape[0] % 2]:
            raise BuildError(f"{odd[0]} has an odd number of outputs, which int4 cannot pack")
        scales = np.empty((inputs // block, outputs), x.dtype.numpy())

        def transposed() -> Iterator[NDArray[np.uint8]]:
            packed, done = np.empty((inputs, outputs // 2), np.uint8), 0
            for rows in row_blocks(weights):
                levels, block_scales = self.round(rows, block, x.dtype)
                data, end = levels.view(np.uint8).reshape(rows.shape), done + len(rows)
                packed[:, done // 2 : end // 2] = (data[::2] & 0x0F | data[1::2] * np.uint8(16)).T
                scales[:, done:end], done = block_scales[..., 0].T, end
            yield packed

        operands = [
            graph.weight(name, self.storage, (inputs, outputs), transposed()),
            graph.weight(f"{name}.scale", x.dtype, scales.shape, [scales]),
        ]
        (matrix,) = graph.node("DequantizeLinear", operands, [x.dtype], axis=0, block_size=block)
        return x.apply("MatMul", matrix)


INT8 = Quantiser(DataType.INT8, 127)
FP8 = Quantiser(DataType.FLOAT8E4M3FN, 448)
INT4 = Int4Quantiser(DataType.INT4, 7.5, blocks=(64,))  # TensorRT takes 64 or 128
