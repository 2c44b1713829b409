"""The CPU backend in a child process, for checking a TensorRT bundle.

On an Orin, some versions of ONNX Runtime abort when they are loaded. A TensorRT bundle does not
need it, so the process that holds the bundle never loads it.
"""

import pickle
import subprocess
import sys
import threading
import weakref
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from ssdc_runtime import DeviceError
from ssdc_runtime._core import Binding, Call
from ssdc_runtime.backends import Backend
from ssdc_runtime.backends.onnx_runtime import OnnxRuntimeBackend
from ssdc_runtime.backends.tensorrt_library import LIBRARIES
from ssdc_runtime.bundle import platform_of

# It imports only the runtime, which starts several times sooner than the compiler.
_PROGRAM = """
import sys
sys.path[:] = sys.argv[1:]
import os, pickle, signal
signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides when it ends
replies = os.fdopen(os.dup(1), "wb")
os.dup2(2, 1)  # what a library prints is no reply
from ssdc_runtime._core import Binding, Call, DType
from ssdc_runtime.backends.onnx_runtime import OnnxRuntimeBackend

def call(graph, onnx, profile, sides, own_kernels):
    ports = [[Binding(t, b, DType[dtype], shape) for t, b, dtype, shape in side] for side in sides]
    return Call(graph, onnx, "", profile, *ports, own_kernels=own_kernels)

backend = None
while sys.stdin.buffer.peek(1):
    operation, arguments = pickle.load(sys.stdin.buffer)
    try:
        if operation == "clear":
            backend = reply = None
        else:
            backend = backend or OnnxRuntimeBackend()
            if operation == "prepare":
                arguments = [[call(*fields) for fields in arguments]]
            reply = getattr(backend, operation)(*arguments)
    except Exception as error:
        reply = error
    pickle.dump(reply, replies)
    replies.flush()
"""


class CpuProcess:
    """A `Backend`. The child starts at the first operation, and ends with this object.

    If it dies, every operation raises DeviceError.
    """

    def __init__(self) -> None:
        self._child: subprocess.Popen[bytes] | None = None
        self._lock = threading.Lock()

    def cleared(self) -> "CpuProcess":
        """Itself, with no buffers and no steps."""
        self._ask("clear")
        return self

    def allocate(self, buffer: str, size: int) -> None:
        self._ask("allocate", buffer, size)

    def prepare(self, calls: Sequence[Call]) -> int:
        fields = (
            (c.graph, c.onnx, c.profile, [_fields(c.inputs), _fields(c.outputs)], c.own_kernels)
            for c in calls
        )
        return int(self._ask("prepare", *fields))

    def finish_loading(self) -> list[str]:
        return list(self._ask("finish_loading"))

    def write(self, buffer: str, offset: int, data: bytes) -> None:
        self._ask("write", buffer, offset, bytes(data))

    def read(self, buffer: str, offset: int, size: int) -> bytes:
        return bytes(self._ask("read", buffer, offset, size))

    def copy(self, to: str, to_offset: int, source: str, source_offset: int, size: int) -> None:
        self._ask("copy", to, to_offset, source, source_offset, size)

    def zero(self, buffer: str) -> None:
        self._ask("zero", buffer)

    def run(self, step: int) -> None:
        self._ask("run", step)

    def _ask(self, operation: str, *arguments: Any) -> Any:
        with self._lock:
            child = self._child = self._child or self._start()
            assert child.stdin
            assert child.stdout
            try:
                pickle.dump((operation, arguments), child.stdin)
                child.stdin.flush()
                reply = pickle.load(child.stdout)
            except (BrokenPipeError, EOFError, pickle.UnpicklingError) as error:
                child.kill()
                raise DeviceError(
                    f"ONNX Runtime's process on the CPU ended with status {child.wait()}; "
                    "`ssdc-runtime doctor` says more"
                ) from error
        if isinstance(reply, Exception):
            raise reply
        return reply

    def _start(self) -> "subprocess.Popen[bytes]":
        command = [sys.executable, "-c", _PROGRAM, *map(str, sys.path)]
        child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        weakref.finalize(self, _end, child)
        return child


def cpu_backend(manifest: Mapping[str, Any], process: CpuProcess | None = None) -> Backend:
    """An empty one, which is in a child if the bundle uses TensorRT. `process` saves a start."""
    if any(platform_of(manifest, name) in LIBRARIES for name in manifest["placements"]):
        return process.cleared() if process else CpuProcess()
    return OnnxRuntimeBackend()


def _fields(ports: Sequence[Binding]) -> list[tuple[str, str, str, list[int]]]:
    return [(port.tensor, port.buffer, port.dtype.name, port.shape) for port in ports]


def _end(child: "subprocess.Popen[bytes]") -> None:
    with suppress(BrokenPipeError), child:  # which closes its pipes, and waits
        child.kill()
