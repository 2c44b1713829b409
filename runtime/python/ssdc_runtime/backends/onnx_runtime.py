"""ONNX Runtime on a CPU, from the library that its Python package carries."""

import importlib.util
from pathlib import Path

from ssdc_runtime import _core
from ssdc_runtime.backends.native import NativeBackend


def onnx_runtime_library() -> _core.Library:
    """The package is not imported, which would load a second copy of it."""
    spec = importlib.util.find_spec("onnxruntime")
    for folder in (spec and spec.submodule_search_locations) or ():
        for path in Path(folder, "capi").glob("libonnxruntime.*"):
            return _core.Library(path)
    raise _core.DeviceError("ONNX Runtime's library is missing; run `pip install onnxruntime`")


class OnnxRuntimeBackend(NativeBackend):
    def __init__(self, threads: int | None = None) -> None:
        super().__init__(_core.open_cpu(onnx_runtime_library(), threads or 0, []))
