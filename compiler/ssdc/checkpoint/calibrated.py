"""A matrix's levels as calibration chose them. They lie in a folder until the export reads them."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ssdc.checkpoint.layouts import Levels

_BLOCK_VALUES = 1 << 20


@dataclass(frozen=True)
class Calibrated:
    folder: Path
    name: str

    def read(self, part: str, rows: Any = slice(None)) -> NDArray[Any]:
        return np.array(np.load(self.folder / f"{self.name}.{part}.npy", mmap_mode="r")[rows])

    def levels(self, shape: tuple[int, ...]) -> Iterator[Levels]:
        """An even number of rows at a time. A wider shape has a bank's matrices side by side."""
        outputs, inputs = shape
        experts = inputs // len(self.read("gains"))
        step = 2 * max(1, _BLOCK_VALUES // 2 // inputs)
        for start in range(0, outputs, step):
            rows = np.arange(start, min(start + step, outputs))[:, None]
            rows = rows + outputs * np.arange(experts)
            pairs = self.read("levels", rows)
            levels = np.stack([pairs << 4 >> 4, pairs >> 4], axis=-1).reshape(len(rows), -1)
            yield Levels(levels, self.read("scales", rows).reshape(len(rows), -1))


def pack(levels: NDArray[np.int8]) -> NDArray[np.int8]:
    """Two to a byte, the first in the low bits."""
    return levels[:, ::2] & 0x0F | levels[:, 1::2] << 4
