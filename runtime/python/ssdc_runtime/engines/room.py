"""Whether this machine has the memory and the disk for a build."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ssdc_runtime.backends.cuda import Gpu
from ssdc_runtime.bundle import buffer_bytes, onnx_bytes
from ssdc_runtime.machine import free_disk, host_memory
from ssdc_runtime.placements import bundle_placements
from ssdc_runtime.sizes import readable_size
from ssdc_runtime.store.staging import partial_folder

# Above TensorRT-RTX 1.7's peaks: 1.47 GiB for a graph of 0.25 GiB, and 5.8 GiB for one of 2 GiB.
_BUILDER_BYTES = 1 << 30
_BUILDER_FACTOR = 2.7  # times the weights of the largest engine
_BANK_FACTOR = 1.7  # times their first GiB again, since a mixture has few and large matrices


def builder_peak(graph_bytes: int, has_experts: bool = False) -> int:
    """The memory that TensorRT takes to build an engine from a graph of this size."""
    banks = _BANK_FACTOR * min(graph_bytes, 1 << 30) * has_experts
    return int(_BUILDER_BYTES + _BUILDER_FACTOR * graph_bytes + banks)


def export_problems(
    bundle: Path, manifest: Mapping[str, Any], gpus: Mapping[int, Gpu]
) -> Iterator[str]:
    """Why an exported bundle cannot get its engines here, or would not fit these GPUs."""
    graphs, placements = manifest["graphs"], bundle_placements(manifest)
    sized = [(placements[g["placement"]], onnx_bytes(manifest, name)) for name, g in graphs.items()]
    engines = [size for place, size in sized if place.platform.engines]
    disk = sum(size for _, size in sized) + sum(engines)
    has_experts = any("experts" in model for model in manifest["models"].values())
    yield from room_problems(builder_peak(max(engines), has_experts), disk, bundle)
    sized += [(placements[b["placement"]], buffer_bytes(b)) for b in manifest["buffers"].values()]
    for gpu in gpus.values():
        needed = sum(size for p, size in sized if p.platform.gpu and p.device == gpu.ordinal)
        if needed > gpu.memory:
            yield (
                f"the bundle needs {readable_size(needed)}, and {gpu.name} has "
                f"{readable_size(gpu.memory)}; `ssdc build RECIPE --dry-run --memory {gpu.memory}` "
                "says what would fit"
            )


def room_problems(peak: int, disk: int, output: Path) -> Iterator[str]:
    if (memory := host_memory()) and peak > memory:
        yield (
            f"the build needs about {readable_size(peak)} of memory, and this machine has "
            f"{readable_size(memory)}; set a smaller `engine_size` in the recipe, or add swap"
        )
    # What an earlier build left may all be reused, so only the rest is sure to be needed.
    output = output.resolve()
    left = {p.name: p for folder in (output, partial_folder(output)) for p in folder.glob("*")}
    # What a symbolic link leads to is copied, and so saves nothing.
    yield from disk_problem(output, disk - sum(path.lstat().st_size for path in left.values()))


def disk_problem(folder: Path, size: int) -> Iterator[str]:
    if size > (free := free_disk(folder)):
        yield f"{folder} needs {readable_size(size)} of disk, and has {readable_size(free)} free"
