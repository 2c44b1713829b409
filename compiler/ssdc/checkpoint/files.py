"""Which files hold a checkpoint's weights, and what is in them."""

import json
from abc import abstractmethod
from collections.abc import Collection
from pathlib import Path, PurePosixPath

import safetensors

from ssdc.checkpoint.pickles import list_pickle
from ssdc.checkpoint.source import Source
from ssdc.checkpoint.tensors import GPTQ_CONFIG, INDEX, Stored, module_of, usual_name
from ssdc.errors import BuildError

# The same order of preference as transformers, and no other file in the folder is read.
_ENTRIES = ("model.safetensors", INDEX, "pytorch_model.bin", "pytorch_model.bin.index.json")
_KINDS = {".safetensors": "safetensors", ".bin": "PyTorch"}


class PackedSource(Source):
    """One file that holds a whole checkpoint, in a format that transformers did not write."""

    @abstractmethod
    def tensors(self) -> dict[str, Stored]:
        """By their usual names, and decoded to floats."""

    @abstractmethod
    def quantised_types(self) -> list[str]:
        """The format's own names for those that it uses."""


def list_tensors(
    source: Source, modules: Collection[str], *, by_index: bool = False
) -> dict[str, Stored]:
    """Fetch the files that hold any tensor of `modules`, and list all that is in them."""
    if isinstance(source, PackedSource):
        return source.tensors()
    files = fetch_files(source, modules, by_index=by_index)
    tensors = [tensor for file in files for tensor in list_file(file)]
    tensors.sort(key=lambda tensor: tensor.name == usual_name(tensor.name))  # that one wins
    return {usual_name(tensor.name): tensor for tensor in tensors}


def entry_file(source: Source) -> str | None:
    """The name of the file that holds the weights, or that lists their shards."""
    if named := source.read_json("config.json", optional=True).get("transformers_weights"):
        return str(named)
    stem = source.read_json(GPTQ_CONFIG, optional=True).get("model_file_base_name")  # AutoGPTQ's
    return next(filter(source.has, _ENTRIES), f"{stem}.safetensors" if stem else None)


def is_pickled(source: Source) -> bool:
    return (entry_file(source) or "").removesuffix(".index.json").endswith(".bin")


def fetch_files(
    source: Source, modules: Collection[str] | None = None, *, by_index: bool = False
) -> list[Path]:
    """Those that hold any tensor of `modules`, or all. No code is fetched.

    With `by_index`, an index goes before model.safetensors.
    """
    if not (entry := entry_file(source)):
        raise BuildError(f"{source.name} has no weights: none of {', '.join(_ENTRIES)}")
    entry = INDEX if by_index and entry == "model.safetensors" else entry
    names, suffix = {entry}, ".bin" if is_pickled(source) else ".safetensors"
    if entry.endswith(".index.json") and entry == PurePosixPath(entry).name:
        if not isinstance(index := source.read_json(entry).get("weight_map"), dict):
            raise BuildError(f"{entry} of {source.name} has no weight_map that lists shards")
        held = ((module_of(usual_name(name)), str(file)) for name, file in index.items())
        names = {file for module, file in held if modules is None or module in modules}
    for name in names:
        path = PurePosixPath(name)
        if path.suffix != suffix or path.is_absolute() or ".." in path.parts:
            raise BuildError(
                f"{source.name} lists {name}, which is not a {_KINDS[suffix]} file of its own"
            )
    return [source.require(name) for name in sorted(names)]


def list_file(file: Path) -> list[Stored]:
    if file.suffix != ".safetensors":
        return list_pickle(file)
    try:
        with safetensors.safe_open(file, framework="numpy"):  # checks every size and offset
            pass
    except safetensors.SafetensorError as error:
        raise BuildError(f"{file} is damaged or cut short; fetch it again ({error})") from error
    with file.open("rb") as stream:
        header = json.loads(stream.read(int.from_bytes(stream.read(8), "little")))
        start = stream.tell()
    return [
        Stored(name, file, tuple(entry["shape"]), entry["dtype"], start + entry["data_offsets"][0])
        for name, entry in header.items()
        if name != "__metadata__"
    ]
