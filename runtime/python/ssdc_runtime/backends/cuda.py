"""The CUDA driver, and one GPU's memory and stream."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from ssdc_runtime import _core
from ssdc_runtime._core import DeviceError

__all__ = ["CudaDevice", "DeviceError", "Driver", "Gpu"]


@dataclass(frozen=True)
class Gpu:
    ordinal: int
    name: str
    capability: int  # 87 for SM 8.7
    memory: int


class Driver(_core.CudaDriver):
    def __init__(self, api: object = None) -> None:
        """`api` may be a `Library` that stands for the system's driver."""
        super().__init__(api if isinstance(api, _core.Library) else None)

    def gpu(self, ordinal: int) -> Gpu:
        return Gpu(ordinal, *self.describe(ordinal))


class CudaDevice(_core.GpuBackend):
    """The buffer operations of a backend. All are queued on one stream, and only `read` waits."""

    def __init__(self, ordinal: int = 0, driver: Driver | None = None) -> None:
        driver = driver or Driver()
        self.gpu = driver.gpu(ordinal)
        super().__init__(self._open(driver, ordinal))

    def _open(self, driver: Driver, ordinal: int) -> _core.GpuBackend:
        return _core.open_gpu(driver, ordinal)

    @contextmanager
    def current(self) -> Iterator[None]:
        """Puts the calling thread on this GPU, and then back on the one that it was using."""
        self.push_context()
        try:
            yield
        finally:
            self.pop_context()
