"""What the layers keep of earlier tokens. It lies in files, so memory holds one layer's."""

from pathlib import Path

import numpy as np
import torch


class Past:
    """Of one batch of sequences."""

    def __init__(self, folder: Path, device: torch.device) -> None:
        self._folder, self._device = folder, device
        self._shapes: dict[str, tuple[int, ...]] = {}

    def read(self, name: str) -> torch.Tensor | None:
        if name not in self._shapes:
            return None
        values = np.memmap(self._folder / name, np.float32, "c", shape=self._shapes[name])
        return torch.from_numpy(values).to(self._device)

    def write(self, name: str, values: torch.Tensor, first: int = 0) -> None:
        """Replaces all that follows the `first` entries on the first axis."""
        data = values.detach().contiguous().cpu().numpy()
        with (self._folder / name).open("r+b" if name in self._shapes else "wb") as file:
            file.seek(first * data[0].nbytes)
            file.write(data.data)
        self._shapes[name] = (first + len(data), *data.shape[1:])
