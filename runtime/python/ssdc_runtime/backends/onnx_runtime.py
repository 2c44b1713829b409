"""ONNX Runtime on a CPU, from the library that its Python package carries."""

import importlib.util
from pathlib import Path

from ssdc_runtime import _core
from ssdc_runtime.backends.native import NativeBackend
from ssdc_runtime.errors import whole_number

MOST_THREADS = 1024


def onnx_runtime_library() -> _core.Library:
    """The package is not imported, which would load a second copy of it."""
    spec = importlib.util.find_spec("onnxruntime")
    for folder in (spec and spec.submodule_search_locations) or ():
        for path in Path(folder, "capi").glob("libonnxruntime.*"):
            return _core.Library(path)
    if carried := carried_library():
        return _core.Library(carried)
    raise _core.DeviceError("ONNX Runtime's library is missing; run `pip install onnxruntime`")


def carried_library() -> Path | None:
    """The distribution ssdc-runtime has the library without the rest of its package."""
    return next(Path(_core.__file__).with_name("onnxruntime").glob("libonnxruntime.*"), None)


def thread_count(threads: int | None) -> int:
    """As the core takes it, where 0 leaves the choice to ONNX Runtime."""
    return whole_number("threads", threads, 1, MOST_THREADS) if threads else 0


class OnnxRuntimeBackend(NativeBackend):
    def __init__(self, threads: int | None = None) -> None:
        super().__init__(_core.open_cpu(onnx_runtime_library(), thread_count(threads), []))
