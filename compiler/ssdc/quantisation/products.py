"""The ways to multiply by a quantised matrix, whoever chose its levels.

Each takes the matrix a few rows at a time. Its scales are gathered while the levels are written,
which is why the levels always come first.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx_ir import DataType

from ssdc.checkpoint.layouts import Levels
from ssdc.checkpoint.weights import Weight
from ssdc.errors import BuildError
from ssdc.graphs.builder import Tensor

_MICROSOFT = "com.microsoft"


@dataclass
class Matrix:
    """Several weights, stacked into one [outputs, inputs] matrix. It can be read once."""

    weights: Sequence[Weight]
    storage: DataType
    block: int  # inputs that share a scale
    parts: Iterable[Levels]
    symmetric: bool = True
    scales: list[NDArray[Any]] = field(default_factory=list)
    zeros: list[NDArray[np.int8]] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.weights[0].name

    @property
    def shape(self) -> tuple[int, int]:
        return sum(weight.shape[0] for weight in self.weights), self.weights[0].shape[1]

    def level_bytes(self) -> Iterator[NDArray[np.uint8]]:
        """Each level as a byte. `scales` and `zeros` fill as these are taken."""
        for levels, scales, zeros in self.parts:
            self.scales.append(scales)
            if zeros is not None:
                self.zeros.append(zeros)
            yield levels.view(np.uint8)


def by_rows(x: Tensor, matrix: Matrix) -> Tensor:
    """`DequantizeLinear` with a scale for each output."""
    graph, name = x.graph, matrix.name
    operands = [
        graph.weight(name, matrix.storage, matrix.shape, matrix.level_bytes()),
        graph.weight(f"{name}.scale", x.dtype, matrix.shape[:1], matrix.scales),
    ]
    (expanded,) = graph.node("DequantizeLinear", operands, [x.dtype], axis=0)
    return _less_zeros(x.apply("Gemm", expanded, transB=1), x, matrix)


def by_blocks(x: Tensor, matrix: Matrix) -> Tensor:
    """`DequantizeLinear` of int4, as [inputs, outputs], which halves TensorRT-RTX's build time."""
    graph, name, (outputs, inputs) = x.graph, matrix.name, matrix.shape
    if odd := [weight.name for weight in matrix.weights if weight.shape[0] % 2]:
        raise BuildError(f"{odd[0]} has an odd number of outputs, which int4 cannot pack")

    def levels() -> Iterator[NDArray[np.uint8]]:
        packed, done = np.empty((inputs, outputs // 2), np.uint8), 0
        for data in matrix.level_bytes():
            end = done + len(data) // 2
            packed[:, done:end], done = (data[::2] & 0x0F | data[1::2] * np.uint8(16)).T, end
        yield packed

    def scales() -> Iterator[NDArray[Any]]:
        yield np.concatenate(matrix.scales).T

    operands = [
        graph.weight(name, matrix.storage, (inputs, outputs), levels()),
        graph.weight(f"{name}.scale", x.dtype, (inputs // matrix.block, outputs), scales()),
    ]
    (expanded,) = graph.node(
        "DequantizeLinear", operands, [x.dtype], axis=0, block_size=matrix.block
    )
    return _less_zeros(x.apply("MatMul", expanded), x, matrix)


def by_n_bits(x: Tensor, matrix: Matrix) -> Tensor:
    """ONNX Runtime's `MatMulNBits`, which never expands the whole matrix."""
    graph, name, (outputs, inputs) = x.graph, matrix.name, matrix.shape
    bits, blocks = matrix.storage.bitwidth, inputs // matrix.block

    def unsigned(parts: Iterable[NDArray[Any]]) -> Iterator[NDArray[np.uint8]]:
        for part in parts:
            data = np.ascontiguousarray(part).view(np.uint8)
            if bits == 4:  # two to a byte, the first in the low bits
                pairs = (np.pad(data, [(0, 0), (0, 1)]) if data.shape[1] % 2 else data).view("<u2")
                data = (pairs & 0x0F | pairs >> 4 & 0xF0).astype(np.uint8)
            yield data ^ np.uint8({4: 0x88, 8: 0x80}[bits])  # which puts zero in the middle

    shape = (outputs, blocks, matrix.block * bits // 8)
    operands = [
        x,
        graph.weight(name, DataType.UINT8, shape, unsigned(matrix.level_bytes())),
        graph.weight(f"{name}.scale", x.dtype, shape[:2], matrix.scales),
    ]
    if not matrix.symmetric:
        packed = (outputs, -(-blocks * bits // 8))
        operands.append(
            graph.weight(f"{name}.zero", DataType.UINT8, packed, unsigned(matrix.zeros))
        )
    attributes = {"K": inputs, "N": outputs, "bits": bits, "block_size": matrix.block}
    return graph.node("MatMulNBits", operands, [x.dtype], _MICROSOFT, **attributes)[0]


def _less_zeros(product: Tensor, x: Tensor, matrix: Matrix) -> Tensor:
    """TensorRT has no zero points. A zero shifts a whole block, so it needs only x's mean there."""
    if matrix.symmetric:
        return product
    (outputs, inputs), block = matrix.shape, matrix.block
    shifts = (
        (scales.astype(np.float32) * zeros * block).astype(x.dtype.numpy())
        for scales, zeros in zip(matrix.scales, matrix.zeros, strict=True)
    )
    stored = x.graph.weight(f"{matrix.name}.zero", x.dtype, (outputs, inputs // block), shifts)
    means = x.reshape(-1, block).reduce("Mean").reshape(-1, inputs // block)  # a sum may overflow
    return product - means.apply("Gemm", stored, transB=1)
