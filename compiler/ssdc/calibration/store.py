"""A calibration's folder. It has pieces, each a folder of arrays that is whole or is not used."""

import json
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch

from ssdc_runtime.bundle import checksum
from ssdc_runtime.textfile import read_json

_CHECKSUMS = "checksums.json"


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def has(self, piece: str) -> bool:
        """It reads every file, since a kill or a power cut may have left any of them short."""
        folder = self.folder / piece
        try:
            return bool(read_json(folder / _CHECKSUMS) == _checksums(folder))
        except (OSError, ValueError):
            return False

    @contextmanager
    def writing(self, piece: str) -> Iterator[Callable[[str, torch.Tensor], None]]:
        def write(name: str, values: torch.Tensor) -> None:
            bits = values.view(torch.int16) if values.dtype == torch.bfloat16 else values
            np.save(folder / f"{name}.npy", bits.detach().contiguous().cpu().numpy())

        folder = self.empty(piece)
        yield write
        (folder / _CHECKSUMS).write_text(json.dumps(_checksums(folder)))

    def read(self, piece: str, name: str) -> torch.Tensor:
        """What was written in bf16 comes back in fp32."""
        values = torch.from_numpy(np.load(self.folder / piece / f"{name}.npy"))
        return values.view(torch.bfloat16).float() if values.dtype == torch.int16 else values

    def empty(self, piece: str) -> Path:
        self.drop(piece)
        (self.folder / piece).mkdir(parents=True)
        return self.folder / piece

    def drop(self, piece: str) -> None:
        shutil.rmtree(self.folder / piece, ignore_errors=True)


def _checksums(folder: Path) -> dict[str, str]:
    return {path.name: checksum(path) for path in folder.glob("*.npy")}
