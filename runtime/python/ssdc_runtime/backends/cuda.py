"""The CUDA driver, and one GPU's memory and stream."""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from ssdc_runtime import _core
from ssdc_runtime._core import DeviceError
from ssdc_runtime.backends.native import NativeBackend, forwarded

__all__ = ["CudaDevice", "DeviceError", "Driver", "Gpu"]


@dataclass(frozen=True)
class Gpu:
    ordinal: int
    name: str
    capability: int  # 87 for SM 8.7
    memory: int


class Driver(_core.CudaDriver):
    def __init__(self, api: Any = None) -> None:
        """`api` may be a `Library` that stands for the system's driver."""
        super().__init__(api if isinstance(api, _core.Library) else None)
        self.api = api

    def __call__(self, function: str, *arguments: Any) -> Any:
        """For an application's own backend: a call through NVIDIA's `cuda-bindings` package."""
        self.api = self.api or importlib.import_module("cuda.bindings.driver")
        status, *results = getattr(self.api, function)(*arguments)
        if status:
            raise DeviceError(f"{function} failed with {status.name}")
        return results[0] if results else None

    def gpu(self, ordinal: int) -> Gpu:
        return Gpu(ordinal, *self.describe(ordinal))


class CudaDevice(NativeBackend):
    """The buffer operations of a backend. All are queued on one stream, and only `read` waits."""

    native: _core.GpuBackend
    address = forwarded(_core.GpuBackend.address)
    reserve = forwarded(_core.GpuBackend.reserve)
    capture = forwarded(_core.GpuBackend.capture)
    launch = forwarded(_core.GpuBackend.launch)
    on_release = forwarded(_core.GpuBackend.on_release)
    stream = property(lambda self: self.native.stream)

    def __init__(self, ordinal: int = 0, driver: Driver | None = None) -> None:
        driver = driver or Driver()
        self.gpu, self.native = driver.gpu(ordinal), self._open(driver, ordinal)

    def _open(self, driver: Driver, ordinal: int) -> _core.GpuBackend:
        return _core.open_gpu(driver, ordinal)

    @contextmanager
    def current(self) -> Iterator[None]:
        """Puts the calling thread on this GPU, and then back on the one that it was using."""
        self.native.push_context()
        try:
            yield
        finally:
            self.native.pop_context()
