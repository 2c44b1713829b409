"""Weight-only quantisation: symmetric, with positive scales, as TensorRT requires. Activations stay
in 16 bits, so they need no scales.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx_ir import DataType

from ssdc.checkpoint.layouts import Levels
from ssdc.checkpoint.weights import Weight, row_blocks
from ssdc.errors import BuildError
from ssdc.graphs.builder import Tensor
from ssdc.quantisation.halves import BLOCKS, TOP_LEVEL, by_halves
from ssdc.quantisation.products import ROW, Matrix, by_blocks, by_n_bits, by_rows

LEAST_SCALE = 2.0**-24  # the smallest positive fp16
FP16_MAX = 65504


@dataclass(frozen=True)
class Quantiser:
    storage: DataType
    limit: float  # what the largest weight under a scale becomes
    product: Callable[[Tensor, Matrix], Tensor]
    blocks: tuple[int, ...] = (ROW,)  # inputs that may share a scale, by preference
    finer: "Quantiser | None" = None  # for the matrices that calibration keeps in int8

    def block(self, weight: Weight) -> int:
        inputs = weight.shape[1]
        for block in self.blocks:
            if block == ROW or inputs % block == 0:
                return block or inputs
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
        if dtype == DataType.FLOAT16 and largest.max() > FP16_MAX:
            raise BuildError("a weight overflows fp16; use bf16")
        scales = np.maximum(largest / self.limit, LEAST_SCALE).astype(dtype.numpy())
        levels = grouped / scales.astype(np.float32)
        if self.storage.is_floating_point():
            return levels.clip(-self.limit, self.limit).astype(self.storage.numpy()), scales
        top = int(self.limit) + 1
        return np.rint(levels, out=levels).clip(-top, top - 1, out=levels).astype(np.int8), scales

    def restored(self, weight: Weight, dtype: DataType) -> Iterator[NDArray[np.float32]]:
        """The values that a graph computes with, a block of rows at a time."""
        matrix = self._for(weight).matrix([weight], dtype)
        for levels, scales, _ in matrix.parts:
            yield levels.astype(np.float32) * scales.astype(np.float32).repeat(matrix.block, axis=1)

    def multiply(self, x: Tensor, weights: Sequence[Weight]) -> Tensor:
        """x times the tensors, stacked into one [outputs, inputs] matrix."""
        own = self._for(weights[0])
        return own.product(x, own.matrix(weights, x.dtype))

    def _for(self, weight: Weight) -> "Quantiser":
        return self.finer if self.finer and weight.finer else self

    def matrix(self, weights: Sequence[Weight], dtype: DataType) -> Matrix:
        block = self.block(weights[0])

        def parts() -> Iterator[Levels]:
            for rows in row_blocks(weights):
                levels, scales = self.round(rows, block, dtype)
                yield Levels(levels.reshape(rows.shape), scales[..., 0])

        chosen = calibrated_levels(weights, dtype) if weights[0].calibrated else parts()
        return Matrix(weights, self.storage, block, chosen)


def calibrated_levels(weights: Sequence[Weight], dtype: DataType) -> Iterator[Levels]:
    for weight in weights:
        assert weight.calibrated
        for part in weight.calibrated.levels(weight.shape):
            yield part._replace(scales=part.scales.astype(dtype.numpy()))


INT8 = Quantiser(DataType.INT8, 127, by_rows)
HALVED_INT8 = Quantiser(DataType.INT8, TOP_LEVEL + 0.5, by_halves, (*BLOCKS, ROW))
FP8 = Quantiser(DataType.FLOAT8E4M3FN, 448, by_rows)
INT4 = Quantiser(DataType.INT4, 7.5, by_blocks, (64,), HALVED_INT8)  # TensorRT takes 64 or 128
# On ONNX Runtime's CUDA provider, `DequantizeLinear` would expand the whole matrix on every pass.
# ONNX Runtime's CUDA kernel for several tokens takes only blocks of 32.
N_BIT_INT8 = Quantiser(DataType.INT8, 127, by_n_bits, (32,))
N_BIT_INT4 = replace(INT4, product=by_n_bits, blocks=(32,), finer=N_BIT_INT8)
