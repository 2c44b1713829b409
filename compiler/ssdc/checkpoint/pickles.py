"""The tensors in a PyTorch file, read by the loader that calls none of a pickle's functions."""

import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from ssdc.checkpoint.tensors import DTYPES, Stored
from ssdc.errors import BuildError

_PYTORCH_TYPES = {f"torch.{dtype.name}": name for name, dtype in DTYPES.items()}
_FIRST_SAFE = "2.6"  # before it, a file could get past weights_only (CVE-2025-32434)


@dataclass(frozen=True)
class _Pickled(Stored):
    """Its offset is its address, which two names for one tensor share."""

    tensor: Any = field(compare=False)

    def mapped(self) -> NDArray[Any]:
        import torch

        dtype = DTYPES[self.stored_as]  # numpy lacks some, so they cross as integers
        integers = self.tensor.detach().view(getattr(torch, f"int{8 * dtype.itemsize}"))
        values: NDArray[Any] = integers.numpy().view(dtype)
        return values

    def part(self, index: int) -> Stored:
        return replace(self, shape=self.shape[1:], tensor=self.tensor[index])


def list_pickle(path: Path) -> list[Stored]:
    try:
        import torch
    except ImportError as error:
        raise BuildError(
            f"{path} is a PyTorch file, and reading one needs PyTorch: run `pip install torch`"
        ) from error
    if torch.__version__ < _FIRST_SAFE:  # it compares as a version
        raise BuildError(
            f"{path} is a PyTorch file, whose code PyTorch {torch.__version__} might run; "
            f"install PyTorch {_FIRST_SAFE} or later"
        )
    try:
        content = torch.load(path, "cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except Exception as error:  # a damaged pickle can raise anything
        raise BuildError(
            f"{path} is damaged, or holds more than tensors, and ssdc never runs a checkpoint's "
            f"code ({type(error).__name__})"
        ) from error
    if not isinstance(content, Mapping) or not all(map(torch.is_tensor, content.values())):
        raise BuildError(f"{path} must hold only tensors by name, as a state_dict does")
    tensors: list[Stored] = []
    for name, x in content.items():
        if x.is_meta or x.layout != torch.strided:
            raise BuildError(f"{name} in {path} is sparse, or was saved without its values")
        kind = _PYTORCH_TYPES.get(str(x.dtype), str(x.dtype))
        tensors.append(_Pickled(str(name), path, tuple(x.shape), kind, x.data_ptr(), x))
    return tensors
