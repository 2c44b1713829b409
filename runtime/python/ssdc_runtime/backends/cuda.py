"""One GPU through NVIDIA's cuda-python: its memory, one stream, and CUDA graphs."""

import ctypes
import importlib
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

_STAGING_BYTES = 4 << 20


class DeviceError(OSError):
    """There is no usable GPU, or it failed."""


@dataclass(frozen=True)
class Gpu:
    ordinal: int
    name: str
    capability: int  # 87 for SM 8.7
    memory: int


class Driver:
    """cuda.bindings.driver, with exceptions in place of status codes."""

    def __init__(self, api: Any = None) -> None:
        try:
            self.api = api or importlib.import_module("cuda.bindings.driver")
        except ImportError as error:
            raise DeviceError("cuda-bindings, which the GPU extras bring, is missing") from error
        try:
            self("cuInit", 0)
        except RuntimeError as error:  # the driver's library was not found
            raise DeviceError("no NVIDIA driver is installed") from error

    def __call__(self, function: str, *arguments: Any) -> Any:
        status, *results = getattr(self.api, function)(*arguments)
        if status == self.api.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
            raise MemoryError("the GPU is out of memory; `ssdc inspect` shows what a bundle needs")
        if status != self.api.CUresult.CUDA_SUCCESS:
            raise DeviceError(f"{function} failed with {status.name}")
        return results[0] if results else None

    def gpu(self, ordinal: int) -> Gpu:
        if not 0 <= ordinal < (count := self("cuDeviceGetCount")):
            raise DeviceError(f"there is no GPU {ordinal}; this machine has {count}")
        device, attributes = self("cuDeviceGet", ordinal), self.api.CUdevice_attribute
        major, minor = (
            self("cuDeviceGetAttribute", attribute, device)
            for attribute in (
                attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
                attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
            )
        )
        name = self("cuDeviceGetName", 128, device).partition(b"\0")[0].decode()
        return Gpu(ordinal, name, 10 * major + minor, self("cuDeviceTotalMem", device))


class CudaDevice:
    """The buffer operations of a backend. All are queued on one stream, and only `read` waits."""

    def __init__(self, ordinal: int = 0, driver: Driver | None = None) -> None:
        self._call = call = driver or Driver()
        self.gpu = call.gpu(ordinal)
        device = call("cuDeviceGet", ordinal)
        self._context = call("cuDevicePrimaryCtxRetain", device)  # the one that TensorRT uses
        self._owned = ExitStack()
        self._owned.callback(call, "cuDevicePrimaryCtxRelease", device)
        self._owned.callback(call, "cuCtxPopCurrent")  # which `_release` pushes
        flags = int(call.api.CUstream_flags.CU_STREAM_NON_BLOCKING)
        with self.current():
            self._stream = call("cuStreamCreate", flags)
            self._owned.callback(call, "cuStreamDestroy", self._stream)
            weakref.finalize(self, _release, call, self._context, self._stream, self._owned)
            self._staging = int(call("cuMemHostAlloc", _STAGING_BYTES, 0))
        self._owned.callback(call, "cuMemFreeHost", self._staging)
        self._staged = 0  # bytes of staging that queued copies may still be using
        self._buffers: dict[str, tuple[int, int]] = {}  # address and size

    @property
    def stream(self) -> int:
        return int(self._stream)

    @contextmanager
    def current(self) -> Iterator[None]:
        """Any thread may call a backend, and it must be left on the GPU that it was using."""
        self._call("cuCtxPushCurrent", self._context)
        try:
            yield
        finally:
            self._call("cuCtxPopCurrent")

    def on_release(self, release: Callable[[], object]) -> None:
        """Run `release` once the stream is idle, before what was made earlier is freed."""
        self._owned.callback(release)

    def reserve(self, size: int) -> int:
        """The address of new memory, which lasts as long as this object."""
        with self.current():
            address = self._call("cuMemAlloc", size)
            self._owned.callback(self._call, "cuMemFree", address)
            return int(address)

    def address(self, buffer: str) -> int:
        return self._buffers[buffer][0]

    def allocate(self, buffer: str, size: int) -> None:
        self._buffers[buffer] = (self.reserve(size), size)
        self.zero(buffer)

    def write(self, buffer: str, offset: int, data: bytes) -> None:
        with self.current():
            for start in range(0, len(data), _STAGING_BYTES):
                piece = data[start : start + _STAGING_BYTES]
                pinned, to = self._stage(len(piece)), self.address(buffer) + offset + start
                ctypes.memmove(pinned, piece, len(piece))
                self._call("cuMemcpyHtoDAsync", to, pinned, len(piece), self._stream)

    def read(self, buffer: str, offset: int, size: int) -> bytes:
        with self.current():
            pieces = []
            for start in range(0, size, _STAGING_BYTES):
                length = min(_STAGING_BYTES, size - start)
                pinned, source = self._stage(length), self.address(buffer) + offset + start
                self._call("cuMemcpyDtoHAsync", pinned, source, length, self._stream)
                self._wait()
                pieces.append(ctypes.string_at(pinned, length))
            return b"".join(pieces)

    def copy(self, to: str, to_offset: int, source: str, source_offset: int, size: int) -> None:
        with self.current():
            addresses = self.address(to) + to_offset, self.address(source) + source_offset
            self._call("cuMemcpyDtoDAsync", *addresses, size, self._stream)

    def zero(self, buffer: str) -> None:
        with self.current():
            address, size = self._buffers[buffer]
            self._call("cuMemsetD8Async", address, 0, size, self._stream)

    def capture(self, enqueue: Callable[[], None]) -> Any:
        """A CUDA graph of the work that `enqueue` queues. The work is not executed."""
        call = self._call
        mode = call.api.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
        call("cuStreamBeginCapture", self._stream, mode)
        try:
            enqueue()
        finally:
            graph = call("cuStreamEndCapture", self._stream)
            self._owned.callback(call, "cuGraphDestroy", graph)
        executable = call("cuGraphInstantiate", graph, 0)
        self._owned.callback(call, "cuGraphExecDestroy", executable)
        return executable

    def launch(self, graph: Any) -> None:
        self._call("cuGraphLaunch", graph, self._stream)

    def _stage(self, size: int) -> int:
        if self._staged + size > _STAGING_BYTES:
            self._wait()
        self._staged += size
        return self._staging + self._staged - size

    def _wait(self) -> None:
        self._call("cuStreamSynchronize", self._stream)
        self._staged = 0


def _release(call: Driver, context: Any, stream: Any, owned: ExitStack) -> None:
    with suppress(DeviceError), owned:  # after a fault on the GPU every call fails
        call("cuCtxPushCurrent", context)
        call("cuStreamSynchronize", stream)
