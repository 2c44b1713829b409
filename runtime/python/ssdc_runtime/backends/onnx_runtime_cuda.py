"""ONNX Runtime's CUDA provider, on our own buffers and stream."""

import importlib
import importlib.metadata
from typing import Any

from ssdc_runtime import _core
from ssdc_runtime.backends.cuda import CudaDevice, DeviceError, Driver
from ssdc_runtime.backends.onnx_runtime import onnx_runtime_library

_SWAP = "run `pip uninstall -y onnxruntime onnxruntime-gpu && pip install onnxruntime-gpu`"


def import_onnx_runtime() -> Any:
    """The module, if it has the CUDA provider."""
    ort = importlib.import_module("onnxruntime")
    if "CUDAExecutionProvider" in ort.get_available_providers():
        return ort
    if any(importlib.metadata.distributions(name="onnxruntime-gpu")):
        raise DeviceError(f"onnxruntime and onnxruntime-gpu have overwritten each other; {_SWAP}")
    raise DeviceError(f"the platform cuda needs onnxruntime-gpu in place of onnxruntime; {_SWAP}")


def cuda_provider_library(ort: Any) -> _core.Library:
    ort.preload_dlls()  # CUDA and cuDNN, if they came from pip
    return onnx_runtime_library()


class OnnxRuntimeCudaBackend(CudaDevice):
    def __init__(self, ort: Any, device: int = 0, driver: Driver | None = None) -> None:
        self._library = cuda_provider_library(ort)
        super().__init__(device, driver)

    def _open(self, driver: Driver, ordinal: int) -> _core.GpuBackend:
        return _core.open_cuda_provider(self._library, driver, ordinal)
