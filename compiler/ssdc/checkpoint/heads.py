"""The tensors of Medusa and EAGLE-3 heads, which are often published only as PyTorch files."""

from ssdc.checkpoint.files import fetch_files, list_file
from ssdc.checkpoint.source import Source
from ssdc.checkpoint.tensors import INDEX, Stored
from ssdc.errors import BuildError


def list_head_tensors(source: Source, *filenames: str) -> dict[str, Stored]:
    """What is in the first of these files that the checkpoint has."""
    for filename in filenames:
        if path := source.find(filename):
            if filename == INDEX:
                tensors = [tensor for shard in fetch_files(source) for tensor in list_file(shard)]
            else:
                tensors = list_file(path)
            return {tensor.name: tensor for tensor in tensors}
    raise BuildError(f"{source.name} has no {' or '.join(filenames)}")
