"""The ways to multiply by a quantised matrix, whoever chose its levels.

Each takes the matrix a few rows at a time. Its scales are gathered while the levels are written,
which is why the levels always come first.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from tempfile import SpooledTemporaryFile
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx_ir import DataType

from ssdc.checkpoint.layouts import Levels
from ssdc.checkpoint.weights import Weight
from ssdc.errors import BuildError
from ssdc.graphs.builder import Tensor

ROW = 0  # among the sizes of blocks: all of a row's inputs
_MICROSOFT = "com.microsoft"
_HELD_BYTES = 128 << 20  # a larger matrix is transposed through a temporary file
_BAND = 512  # rows of a transposed matrix that are gathered at once


@dataclass
class Matrix:
    """Several weights, stacked into one [outputs, inputs] matrix. It can be read once."""

    weights: Sequence[Weight]
    storage: DataType
    block: int  # inputs that share a scale
    parts: Iterable[Levels]
    symmetric: bool = True
    scales: list[NDArray[Any]] = field(default_factory=list)
    zeros: list[NDArray[Any]] = field(default_factory=list)
    # A product by `DequantizeLinear` leaves this, which gives the stored matrix's values again.
    expand: Callable[[], Tensor] = field(init=False, repr=False)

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
    matrix.expand = lambda: graph.node("DequantizeLinear", operands, [x.dtype], axis=0)[0]
    return less_zeros(x.apply("Gemm", matrix.expand(), transB=1), x, matrix)


def by_blocks(x: Tensor, matrix: Matrix) -> Tensor:
    """`DequantizeLinear` of int4, with a scale for each block of inputs."""
    if odd := [weight.name for weight in matrix.weights if weight.shape[0] % 2]:
        raise BuildError(f"{odd[0]} has an odd number of outputs, which int4 cannot pack")
    levels, scales = matrix.level_bytes(), matrix.scales
    expand = store_int4(x, matrix.name, matrix.shape, matrix.block, levels, scales)
    matrix.expand = lambda: expand().transpose(1, 0)
    return less_zeros(x.apply("MatMul", expand()), x, matrix)


def store_int4(
    x: Tensor,
    name: str,
    shape: tuple[int, int],
    block: int,
    levels: Iterable[NDArray[np.uint8]],
    scales: Iterable[NDArray[Any]],
) -> Callable[[], Tensor]:
    """For the weight-only product that TensorRT documents. `levels` come an even number of rows at
    a time, and are stored as [inputs, outputs], which halves TensorRT-RTX's build time. Returns a
    function that gives their values.
    """
    graph, (outputs, inputs) = x.graph, shape
    packed = (data[::2] & 0x0F | data[1::2] * np.uint8(16) for data in levels)
    operands = [
        graph.weight(name, DataType.INT4, (inputs, outputs), _transposed(packed, inputs)),
        graph.weight(
            f"{name}.scale",
            x.dtype,
            (inputs // block, outputs),
            _transposed(scales, inputs // block),
        ),
    ]
    return lambda: graph.node("DequantizeLinear", operands, [x.dtype], axis=0, block_size=block)[0]


def _transposed(parts: Iterable[NDArray[Any]], columns: int) -> Iterator[NDArray[np.uint8]]:
    """A few rows of a matrix at a time, to the bytes of a few rows of its transpose."""
    with SpooledTemporaryFile(_HELD_BYTES) as file:
        slabs = []  # where each part's transpose starts, and the bytes in a row of it
        for part in parts:
            slabs.append((file.tell(), len(part) * part.itemsize))
            file.write(part.T.tobytes())
        for first in range(0, columns, _BAND):
            count, pieces = min(_BAND, columns - first), []
            for start, width in slabs:
                file.seek(start + first * width)
                pieces.append(np.frombuffer(file.read(count * width), np.uint8).reshape(count, -1))
            yield np.concatenate(pieces, axis=1)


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


def less_zeros(product: Tensor, x: Tensor, matrix: Matrix) -> Tensor:
    """TensorRT has no zero points. A zero shifts a whole block, so it needs only x's mean there."""
    if matrix.symmetric:
        return product
    (outputs, inputs), block = matrix.shape, matrix.block
    shifts = (
        (scales.astype(np.float32) * zeros * block).astype(x.dtype.numpy())
        for scales, zeros in zip(matrix.scales, matrix.zeros, strict=True)
    )
    stored = x.graph.weight(f"{matrix.name}.zero", x.dtype, (outputs, inputs // block), shifts)
    unshifted = matrix.expand
    matrix.expand = lambda: (
        unshifted().reshape(outputs, -1, block) - stored.unsqueeze(2) * (1 / block)
    ).reshape(outputs, inputs)
    means = x.reshape(-1, block).reduce("Mean").reshape(-1, inputs // block)  # a sum may overflow
    return product - means.apply("Gemm", stored, transB=1)
