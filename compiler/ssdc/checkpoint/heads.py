"""The tensors of Medusa and EAGLE-3 heads, which are often published only as PyTorch files."""

import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from ssdc.checkpoint.source import Source
from ssdc.checkpoint.tensors import DTYPES, INDEX, Stored, fetch_files, list_file
from ssdc.errors import BuildError

_PYTORCH_TYPES = {f"torch.{dtype.name}": name for name, dtype in DTYPES.items()}


@dataclass(frozen=True)
class _Pickled(Stored):
    tensor: Any = field(compare=False)

    def mapped(self) -> NDArray[Any]:
        import torch

        octets: NDArray[Any] = self.tensor.detach().reshape(-1).view(torch.uint8).numpy()
        return octets.view(DTYPES[self.stored_as]).reshape(self.shape)


def list_head_tensors(source: Source, *filenames: str) -> dict[str, Stored]:
    """What is in the first of these files that the checkpoint has."""
    for filename in filenames:
        if path := source.find(filename):
            if filename == INDEX:
                tensors = [tensor for shard in fetch_files(source) for tensor in list_file(shard)]
            else:
                tensors = list_file(path) if path.suffix == ".safetensors" else _unpickle(path)
            return {tensor.name: tensor for tensor in tensors}
    raise BuildError(f"{source.name} has no {' or '.join(filenames)}")


def _unpickle(path: Path) -> list[Stored]:
    try:
        import torch
    except ImportError as error:
        raise BuildError(
            f"{path} is a PyTorch file, and reading one needs PyTorch: run `pip install torch`"
        ) from error
    try:
        content = torch.load(path, "cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except Exception as error:  # a damaged pickle can raise anything
        raise BuildError(
            f"{path} is damaged, or holds more than tensors, and ssdc never runs a checkpoint's "
            f"code ({type(error).__name__})"
        ) from error
    if not isinstance(content, Mapping) or not all(map(torch.is_tensor, content.values())):
        raise BuildError(f"{path} must hold only tensors by name, as a state_dict does")
    return [
        _Pickled(
            str(name), path, tuple(x.shape), _PYTORCH_TYPES.get(str(x.dtype), str(x.dtype)), 0, x
        )
        for name, x in content.items()
    ]
