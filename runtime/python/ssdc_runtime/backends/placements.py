"""Giving each placement of a bundle the backend that its platform and device call for."""

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ssdc_runtime._core import BundleError
from ssdc_runtime.backends import Backend
from ssdc_runtime.backends.cuda import DeviceError, Driver, Gpu
from ssdc_runtime.backends.onnx_runtime_cuda import OnnxRuntimeCudaBackend, import_onnx_runtime
from ssdc_runtime.backends.tensorrt import TensorRtBackend
from ssdc_runtime.backends.tensorrt_library import LIBRARIES, import_tensorrt

_LEAST_CAPABILITY = {"bf16": 80, "fp8": 89}


def open_backends(
    bundle: Path, manifest: Mapping[str, Any], threads: int | None, moved: Mapping[str, int]
) -> dict[str, Backend]:
    """Placements on one device share a backend. A bundle for a GPU never gets the CPU."""
    platform, placements = manifest["platform"], manifest["placements"]
    if unknown := moved.keys() - placements.keys():
        raise ValueError(f"the bundle has no placement {min(unknown)}: {', '.join(placements)}")
    if platform == "cpu":
        from ssdc_runtime.backends.onnx_runtime import OnnxRuntimeBackend

        return dict.fromkeys(placements, OnnxRuntimeBackend(threads))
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
    devices = {name: moved.get(name, entry["device"]) for name, entry in placements.items()}
    library = import_onnx_runtime() if platform == "cuda" else import_tensorrt(platform)
    for name, device in devices.items():
        gpu = driver.gpu(device)
        check_precision(manifest["models"][name.partition(".")[0]]["precision"], gpu)
        if platform != "cuda":
            _check_engines(bundle, placements[name].get("engines"), library.__version__, gpu)
    kind = OnnxRuntimeCudaBackend if platform == "cuda" else TensorRtBackend
    backends = {device: kind(library, device, driver) for device in set(devices.values())}
    return {name: backends[device] for name, device in devices.items()}


def check_precision(precision: str, gpu: Gpu) -> None:
    if gpu.capability < (least := _LEAST_CAPABILITY.get(precision, 0)):
        raise DeviceError(
            f"{precision} needs SM {least / 10}, and {gpu.name} has SM {gpu.capability / 10}; "
            "choose fp16, int8 or int4"
        )


def _check_engines(bundle: Path, built: Mapping[str, Any] | None, version: str, gpu: Gpu) -> None:
    if built is None:
        problem = "have not been built"
    elif built["tensorrt"] != version:
        problem = f"were built by TensorRT {built['tensorrt']}, and this is {version}"
    elif built["capability"] not in (None, gpu.capability):
        problem = (
            f"were built for {built['gpu']} (SM {built['capability'] / 10}), and this is "
            f"{gpu.name} (SM {gpu.capability / 10})"
        )
    else:
        return
    raise BundleError(
        f"the engines of {bundle} {problem}; run `ssdc build {shlex.quote(str(bundle))}`"
    )
