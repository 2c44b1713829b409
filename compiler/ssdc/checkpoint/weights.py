"""Tensors from safetensors files, read a block of rows at a time so that memory stays small."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import safetensors
from numpy.typing import NDArray

from ssdc.checkpoint.source import Source
from ssdc.errors import BuildError

_DTYPES: dict[str, np.dtype[Any]] = {
    "F32": np.dtype(np.float32),
    "F16": np.dtype(np.float16),
    "BF16": np.dtype(ml_dtypes.bfloat16),
}
_BLOCK_VALUES = 1 << 20


@dataclass(frozen=True)
class Weight:
    """The leading `shape[0]` rows of one stored tensor. Nothing is read until `blocks`."""

    name: str
    file: Path
    shape: tuple[int, ...]
    stored_as: str

    @property
    def dtype(self) -> np.dtype[Any]:
        return _DTYPES[self.stored_as]

    def blocks(self) -> Iterator[NDArray[np.float32]]:
        rows = 2 * max(1, _BLOCK_VALUES // 2 // int(np.prod(self.shape[1:])))  # int4 packs pairs
        for start in range(0, self.shape[0], rows):
            with safetensors.safe_open(self.file, framework="numpy") as tensors:
                stored = tensors.get_slice(self.name)[start : min(start + rows, self.shape[0])]
            block = stored.astype(np.float32)
            if not np.isfinite(block).all():
                raise BuildError(f"{self.name} in {self.file} holds NaN or infinite values")
            yield block

    def rows(self, indices: Sequence[int]) -> NDArray[np.float32]:
        with safetensors.safe_open(self.file, framework="numpy") as tensors:
            rows = [tensors.get_slice(self.name)[index : index + 1] for index in indices]
        return np.concatenate(rows).astype(np.float32)


class AbsentWeight(Weight):
    """Stands for a tensor that has not been fetched. It has a shape and no values."""

    def blocks(self) -> Iterator[NDArray[np.float32]]:
        yield np.empty((0, *self.shape[1:]), np.float32)


def absent_weights(source: Source, shapes: Mapping[str, tuple[int, ...]]) -> dict[str, Weight]:
    """What `open_weights` will find, as far as the config tells."""
    config = source.read_json("config.json")
    named = str(config.get("dtype") or config.get("torch_dtype"))
    stored_as = {"float32": "F32", "float16": "F16"}.get(named, "BF16")
    return {name: AbsentWeight(name, Path(), shape, stored_as) for name, shape in shapes.items()}


def row_blocks(weights: Sequence[Weight]) -> Iterator[NDArray[np.float32]]:
    """The rows of several tensors, as if they were stacked into one."""
    for weight in weights:
        yield from weight.blocks()


def open_weights(
    source: Source, expected: Mapping[str, tuple[int, ...]], optional: Mapping[str, tuple[int, ...]]
) -> dict[str, Weight]:
    """Fetch a checkpoint's weights, and check that they have the names and shapes expected."""
    found = {weight.name: weight for file in _files(source) for weight in _list(file)}
    problems = []
    present = {name: shape for name, shape in optional.items() if name in found}
    for name, shape in {**present, **expected}.items():
        if name not in found:
            problems.append(f"{name} is missing")
        elif found[name].stored_as not in _DTYPES:
            problems.append(f"{name} is stored as {found[name].stored_as}, not F32, F16 or BF16")
        elif found[name].shape != shape:
            problems.append(f"{name} has shape {found[name].shape}, not {shape}")
    if problems:
        more = [f"and {len(problems) - 8} more"] if len(problems) > 8 else []
        raise BuildError(
            "\n  ".join(
                [f"the weights of {source.name} do not fit its config:", *problems[:8], *more]
            )
        )
    return found


def _files(source: Source) -> list[Path]:
    # The same order of preference as transformers, and no other file in the folder is read.
    if single := source.find("model.safetensors"):
        return [single]
    index = source.read_json("model.safetensors.index.json", optional=True).get("weight_map")
    if not isinstance(index, dict):
        raise BuildError(
            f"{source.name} has neither model.safetensors nor a model.safetensors.index.json "
            "that lists shards; ssdc reads weights from safetensors only"
        )
    return [source.require(name) for name in sorted(set(index.values()))]


def _list(file: Path) -> list[Weight]:
    try:
        with safetensors.safe_open(file, framework="numpy") as tensors:
            slices = {name: tensors.get_slice(name) for name in tensors.keys()}  # noqa: SIM118
            return [
                Weight(name, file, tuple(tensor.get_shape()), tensor.get_dtype())
                for name, tensor in slices.items()
            ]
    except safetensors.SafetensorError as error:
        raise BuildError(f"{file} is damaged or cut short; fetch it again ({error})") from error
