"""Opening a bundle's backends, on the libraries in Python's packages."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ssdc_runtime import _core
from ssdc_runtime.backends import Backend
from ssdc_runtime.backends.cuda import Driver, Gpu
from ssdc_runtime.backends.onnx_runtime import onnx_runtime_library
from ssdc_runtime.backends.onnx_runtime_cuda import cuda_provider_library, import_onnx_runtime
from ssdc_runtime.backends.tensorrt import Adapter
from ssdc_runtime.backends.tensorrt_library import LIBRARIES, import_tensorrt
from ssdc_runtime.bundle import BundleError, platform_of


class Packages:
    """`Libraries` of runtime/src/backends/placements.h."""

    platforms = ("cpu", "cuda", *LIBRARIES)
    cuda_driver = Driver

    def onnx_runtime(self, platform: str) -> _core.Library:
        if platform == "cpu":
            return onnx_runtime_library()
        return cuda_provider_library(import_onnx_runtime())

    def tensorrt(self, platform: str) -> Adapter:
        return Adapter(import_tensorrt(platform))


def open_backends(
    bundle: Path,
    manifest: Mapping[str, Any],
    threads: int | None,
    moved: Mapping[str, int],
    draft_device: int | str | None = None,
) -> dict[str, Backend]:
    """One for each placement. Placements that share a backend get the same object."""
    placements = manifest["placements"]
    if unknown := moved.keys() - placements.keys():
        raise ValueError(f"the bundle has no placement {min(unknown)}: {', '.join(placements)}")
    if unknown := {platform_of(manifest, name) for name in placements} - {*Packages.platforms}:
        raise BundleError(
            f"{bundle} is for the platform {min(unknown)}, which is unknown; upgrade ssdc"
        )
    if draft_device == "":
        raise ValueError("draft_device is empty, and must be a GPU such as 1, or cores, or None")
    own = "" if draft_device is None else str(draft_device)
    return dict(_core.open_backends(bundle, threads or 0, dict(moved), own, Packages()))


def check_precision(precision: str, gpu: Gpu) -> None:
    _core.check_precision(precision, gpu.name, gpu.capability)
