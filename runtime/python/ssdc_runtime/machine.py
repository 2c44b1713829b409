"""What this machine has: GPUs, the libraries that drive them, memory and disk."""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ssdc_runtime.backends.cuda import DeviceError, Driver, Gpu
from ssdc_runtime.backends.onnx_runtime_cuda import import_onnx_runtime
from ssdc_runtime.backends.placements import check_precision
from ssdc_runtime.backends.tensorrt_library import import_tensorrt
from ssdc_runtime.placements import Placements

_RTX_CAPABILITIES = (80, 86, 89, 120, 121)  # what its engines cover; not H100, Orin or Thor


def find_gpus(placements: Placements) -> dict[int, Gpu]:
    """The GPUs that a bundle names, or none unless they and their platforms' libraries are here."""
    try:
        return require_gpus(placements)
    except DeviceError:
        return {}


def require_gpus(placements: Placements) -> dict[int, Gpu]:
    gpus = {}
    for place in placements.values():
        if place.platform.gpu:
            gpus[place.device] = Driver().gpu(place.device)
            import_library(place.platform.name, gpus[place.device])
    return gpus


def check_gpus(role: str, precision: str, placements: Placements, gpus: Mapping[int, Gpu]) -> None:
    """Refuse a precision that one of the role's GPUs lacks, if they are here."""
    for name, place in placements.items():
        if gpus and place.platform.gpu and name.partition(".")[0] == role:
            check_precision(precision, gpus[place.device])


def import_library(platform: str, gpu: Gpu) -> Any:
    if platform == "rtx" and gpu.capability not in _RTX_CAPABILITIES:
        raise DeviceError(f"TensorRT-RTX does not cover {gpu.name}; use the platform tensorrt")
    return import_onnx_runtime() if platform == "cuda" else import_tensorrt(platform)


def host_memory() -> int | None:
    """Bytes of memory and swap, within a container's limit. None if the system does not say."""
    if not hasattr(os, "sysconf"):
        return None
    total = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    limit, info = Path("/sys/fs/cgroup/memory.max"), Path("/proc/meminfo")
    if info.exists():
        total += 1024 * int(info.read_text().partition("SwapTotal:")[2].split()[0])
    if limit.exists() and (text := limit.read_text().strip()).isdigit():
        total = min(total, int(text))
    return total


def free_disk(folder: Path) -> int:
    """Bytes free where `folder` is, or would be."""
    return shutil.disk_usage(_nearest_existing(folder)).free


def file_system(folder: Path) -> int:
    return _nearest_existing(folder).stat().st_dev


def _nearest_existing(folder: Path) -> Path:
    folder = folder.absolute()
    return next(path for path in (folder, *folder.parents) if path.exists())
