"""Giving each placement of a bundle the backend that its platform and device call for."""

import shlex
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from ssdc_runtime._core import BundleError, ThreadPool, read_draft_device
from ssdc_runtime.backends import Backend
from ssdc_runtime.backends.cuda import DeviceError, Driver, Gpu
from ssdc_runtime.backends.onnx_runtime_cuda import OnnxRuntimeCudaBackend, import_onnx_runtime
from ssdc_runtime.backends.tensorrt import TensorRtBackend
from ssdc_runtime.backends.tensorrt_library import LIBRARIES, import_tensorrt
from ssdc_runtime.bundle import platform_of

_LEAST_CAPABILITY = {"bf16": 80, "fp8": 89}


def open_backends(
    bundle: Path,
    manifest: Mapping[str, Any],
    threads: int | None,
    moved: Mapping[str, int],
    draft_device: int | str | None = None,
) -> dict[str, Backend]:
    """Placements on one GPU share a backend, unless the draft is given a device.

    On a CPU the draft always has its own, but shares the target's threads unless it is given a
    device. What was built for a GPU never gets the CPU.
    """
    placements = manifest["placements"]
    if unknown := moved.keys() - placements.keys():
        raise ValueError(f"the bundle has no placement {min(unknown)}: {', '.join(placements)}")
    own = None
    if draft_device is not None:
        built_for = platform_of(manifest, "draft") if "draft" in placements else ""
        own = read_draft_device(str(draft_device), built_for)

    backends: dict[str, Backend] = {}
    opened: dict[tuple[str, int, bool], Backend] = {}
    shared = None if own else ThreadPool(threads or 0)
    for name, entry in placements.items():
        platform, is_draft = platform_of(manifest, name), name.startswith("draft")
        device = moved.get(name, entry["device"])
        if own and is_draft and own.gpu is not None:
            device = own.gpu
        if platform == "cpu":
            key = (platform, 0, is_draft)
            cores = own.cores if own else []
            opened[key] = opened.get(key) or _open_cpu(threads, shared, cores, is_draft)
        else:
            key = (platform, device, is_draft and bool(own))
            open_gpu = _gpu(bundle, manifest, name, device)
            opened[key] = opened.get(key) or open_gpu()
        backends[name] = opened[key]
    return backends


def _open_cpu(
    threads: int | None, pool: ThreadPool | None, draft_cores: Sequence[int], is_draft: bool
) -> Backend:
    from ssdc_runtime.backends.cores import PinnedBackend, other_cores
    from ssdc_runtime.backends.onnx_runtime import OnnxRuntimeBackend

    others = other_cores(draft_cores) if draft_cores else ()
    cores = draft_cores if is_draft else others
    return PinnedBackend(cores, threads) if cores else OnnxRuntimeBackend(threads, pool=pool)


def _gpu(
    bundle: Path, manifest: Mapping[str, Any], placement: str, device: int
) -> Callable[[], Backend]:
    """Check that the placement can run on that GPU, and give what opens a backend there."""
    platform = platform_of(manifest, placement)
    if platform != "cuda" and platform not in LIBRARIES:
        raise BundleError(
            f"{bundle} is for the platform {platform}, which is unknown; upgrade ssdc"
        )
    try:
        driver = Driver()
    except DeviceError as error:
        raise DeviceError(
            f"{bundle} is for the platform {platform} and needs a GPU, but {error}; "
            "to run here, build its recipe with `--platform cpu`"
        ) from error
    library = import_onnx_runtime() if platform == "cuda" else import_tensorrt(platform)
    gpu = driver.gpu(device)
    check_precision(manifest["models"][placement.partition(".")[0]]["precision"], gpu)
    if platform == "cuda":
        return partial(OnnxRuntimeCudaBackend, library, device, driver)
    _check_engines(bundle, placement, manifest["placements"][placement], library.__version__, gpu)
    return partial(TensorRtBackend, library, device, driver)


def check_precision(precision: str, gpu: Gpu) -> None:
    if gpu.capability < (least := _LEAST_CAPABILITY.get(precision, 0)):
        raise DeviceError(
            f"{precision} needs SM {least / 10}, and {gpu.name} has SM {gpu.capability / 10}; "
            "choose fp16, int8 or int4"
        )


def _check_engines(
    bundle: Path, placement: str, entry: Mapping[str, Any], version: str, gpu: Gpu
) -> None:
    advice = f"run `ssdc build {shlex.quote(str(bundle))}`"
    if (built := entry.get("engines")) is None:
        problem = "have not been built"
    elif built["tensorrt"] != version:
        problem = f"were built by TensorRT {built['tensorrt']}, and this is {version}"
    elif built["capability"] not in (None, gpu.capability):
        problem = (
            f"were built for {built['gpu']} (SM {built['capability'] / 10}), and this is "
            f"{gpu.name} (SM {gpu.capability / 10})"
        )
        if gpu.ordinal != entry["device"]:  # that command builds for the recipe's GPUs
            role = placement.partition(".")[0]
            advice = f"name GPU {gpu.ordinal} in the recipe's `{role}.devices`, and build it again"
    else:
        return
    raise BundleError(f"the engines of {bundle} {problem}; {advice}")
