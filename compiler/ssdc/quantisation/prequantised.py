"""Keeping the levels and scales that a quantised checkpoint was calibrated to."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from onnx_ir import DataType

from ssdc.checkpoint.layouts import Levels
from ssdc.checkpoint.weights import Weight
from ssdc.errors import BuildError
from ssdc.graphs.builder import INT32, Tensor
from ssdc.quantisation.halves import BLOCKS, by_lowered_halves
from ssdc.quantisation.products import ROW, Matrix, by_blocks, by_n_bits, by_rows
from ssdc.quantisation.quantisers import FP16_MAX, LEAST_SCALE

_HOLDS = {DataType.INT4: ["int4"], DataType.INT8: ["int4", "int8"], DataType.FLOAT8E4M3FN: ["fp8"]}


@dataclass(frozen=True)
class Prequantised:
    storage: DataType
    product: Callable[[Tensor, Matrix], Tensor]
    blocks: tuple[int, ...] = (ROW,)  # inputs that may share a scale, by preference

    def block(self, weight: Weight) -> int | None:
        """None if the weight's own values cannot be kept."""
        grid = weight.grid
        if not grid or grid.precision not in _HOLDS[self.storage]:
            return None
        if self.product is by_blocks and weight.shape[0] % 2:
            return None
        sizes = (size or weight.shape[1] for size in self.blocks)
        return next((size for size in sizes if grid.run % size == 0), None)

    def rounded(self, x: NDArray[np.float32], weight: Weight) -> NDArray[np.float32]:
        """What becomes of x in a product with the weight."""
        return x

    def rounded_for_chosen(self, x: Tensor, bank: Weight, choices: Tensor) -> Tensor:
        """The same in a graph, for the matrix that `Matrix.expand` gives of a bank."""
        return x

    def multiply(self, x: Tensor, weights: Sequence[Weight]) -> Tensor:
        """x times weights that have one grid, stacked."""
        # The inputs are put in the order of their groups, as the levels are.
        if (grid := weights[0].grid) and grid.order:
            order = np.frombuffer(grid.order, np.int32)
            x = x.take(x.graph.weight(f"{weights[0].name}.order", INT32, order.shape, [order]), 1)
        return self.product(x, self.matrix(weights, x.dtype))

    def matrix(self, weights: Sequence[Weight], dtype: DataType) -> Matrix:
        grid, block = weights[0].grid, self.block(weights[0])
        assert grid
        assert block

        def parts() -> Iterator[Levels]:
            for weight in weights:
                for part in weight.levels(block):
                    if dtype == DataType.FLOAT16 and part.scales.max() > FP16_MAX:
                        raise BuildError(f"{weight.name} overflows fp16; use bf16")
                    scales = np.maximum(part.scales, LEAST_SCALE).astype(dtype.numpy())
                    yield part._replace(scales=scales)

        return Matrix(weights, self.storage, block, parts(), grid.symmetric)


TENSORRT_INT4 = Prequantised(DataType.INT4, by_blocks, BLOCKS)
TENSORRT_INT8 = Prequantised(DataType.INT8, by_lowered_halves, (ROW, *BLOCKS))
RTX_INT4 = replace(TENSORRT_INT4, blocks=(128, 64, 32))
ROW_INT8 = Prequantised(DataType.INT8, by_rows)
ROW_FP8 = Prequantised(DataType.FLOAT8E4M3FN, by_rows)
CUDA_INT4 = Prequantised(DataType.INT4, by_n_bits, (32, 16))
CUDA_INT8 = replace(CUDA_INT4, storage=DataType.INT8)
