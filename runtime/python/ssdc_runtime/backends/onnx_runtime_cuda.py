"""ONNX Runtime's CUDA provider, on our own buffers and stream."""

import importlib
import importlib.metadata
import importlib.util
import sys
from pathlib import Path
from typing import Any

from ssdc_runtime import _core
from ssdc_runtime.backends.cuda import CudaDevice, DeviceError, Driver
from ssdc_runtime.backends.onnx_runtime import onnx_runtime_library

OLDEST, OLDEST_PYTHON = (1, 32), (3, 11)  # the first is also in the extra `cuda`
_SWAP = (
    "run `pip uninstall -y onnxruntime onnxruntime-gpu && "
    'pip install "onnxruntime-gpu[cuda,cudnn]>={}.{}"`'.format(*OLDEST)
)


def import_onnx_runtime() -> Any:
    """The module, if it has the CUDA provider. One without it is not even imported, since some
    versions abort on an Orin.
    """
    ort = importlib.import_module("onnxruntime") if _has_provider_library() else None
    has_provider = ort and "CUDAExecutionProvider" in ort.get_available_providers()
    if ort and has_provider and tuple(map(int, ort.__version__.split(".")[:2])) >= OLDEST:
        return ort
    needs = "the platform cuda needs onnxruntime-gpu {}.{} or later".format(*OLDEST)
    if sys.version_info < OLDEST_PYTHON:
        raise DeviceError("{}, which needs Python {}.{} or later".format(needs, *OLDEST_PYTHON))
    if ort and has_provider:
        raise DeviceError(f"{needs}, and found {ort.__version__}; {_SWAP}")
    if any(importlib.metadata.distributions(name="onnxruntime-gpu")):
        raise DeviceError(f"onnxruntime and onnxruntime-gpu have overwritten each other; {_SWAP}")
    raise DeviceError(f"{needs} in place of onnxruntime; {_SWAP}")


def _has_provider_library() -> bool:
    spec = importlib.util.find_spec("onnxruntime")
    folders = (spec and spec.submodule_search_locations) or ()
    return any(any(Path(folder, "capi").glob("*_providers_cuda.*")) for folder in folders)


def cuda_provider_library(ort: Any) -> _core.Library:
    ort.preload_dlls()  # CUDA and cuDNN, if they came from pip
    return onnx_runtime_library()


class OnnxRuntimeCudaBackend(CudaDevice):
    def __init__(self, ort: Any, device: int = 0, driver: Driver | None = None) -> None:
        self._library = cuda_provider_library(ort)
        super().__init__(device, driver)

    def _open(self, driver: Driver, ordinal: int) -> _core.GpuBackend:
        return _core.open_cuda_provider(self._library, driver, ordinal)
