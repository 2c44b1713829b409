"""How the kernels' matrices are stored: runtime/src/kernels/path.h has the same layout.

A panel holds 32 outputs, as [steps, 32, 4 bytes]. So a kernel reads a matrix from end to end, once,
and straight from the mapped file.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx_ir import DataType

from ssdc.graphs.builder import Graph, Tensor

PANEL = 32
INPUT_MULTIPLE = 16


def count_panels(outputs: int) -> int:
    return -(-outputs // PANEL)


def store_matrix(
    graph: Graph, name: str, storage: DataType, shape: tuple[int, int], rows: Iterable[NDArray[Any]]
) -> Tensor:
    """[outputs, inputs] values in fp32, or levels in int8 or int4, padded with zeros."""
    outputs, inputs = shape
    padding = -inputs % INPUT_MULTIPLE
    steps = (inputs + padding) * storage.bitwidth // 32
    dtype = DataType.UINT8 if storage == DataType.INT4 else storage

    def words() -> Iterator[NDArray[np.uint32]]:
        for part in rows:
            data = np.pad(part, [(0, 0), (0, padding)]) if padding else np.ascontiguousarray(part)
            if storage == DataType.INT4:  # unsigned, and four inputs in each half of four bytes
                quads = ((data.view(np.uint8) + np.uint8(8)) & 0x0F).view(np.uint32)
                data = quads[:, ::2] | quads[:, 1::2] << 4
            yield data.view(np.uint32)

    stored = (count_panels(outputs), steps, PANEL, 32 // dtype.bitwidth)
    return graph.weight(name, dtype, stored, in_panels(words()))


def in_panels(rows: Iterable[NDArray[Any]]) -> Iterator[NDArray[Any]]:
    """[outputs, n], a few rows at a time, to [panels, n, 32]."""
    rest = None
    for part in rows:
        held = part if rest is None or not len(rest) else np.concatenate([rest, part])
        whole = len(held) - len(held) % PANEL
        yield held[:whole].reshape(-1, PANEL, held.shape[1]).swapaxes(1, 2)
        rest = held[whole:]
    if rest is not None and len(rest):
        yield np.pad(rest, [(0, PANEL - len(rest)), (0, 0)]).T


def by_input(panels: Tensor) -> Tensor:
    """In a definition: [panels, steps, 32, n] to [inputs, outputs], both with their padding."""
    inputs = panels.size(1) * panels.size(3)
    return panels.transpose(1, 3, 0, 2).reshape(inputs, -1)
