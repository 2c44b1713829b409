"""Keeping a CPU backend's work on some of the cores."""

from collections.abc import Collection

from ssdc_runtime import _core
from ssdc_runtime.backends.onnx_runtime import (
    OnnxRuntimeBackend,
    onnx_runtime_library,
    thread_count,
)


class PinnedBackend(OnnxRuntimeBackend):
    """The calling thread moves to `cores` for each graph. The graph's own threads stay there."""

    def __init__(self, cores: Collection[int], threads: int | None = None) -> None:
        self.cores = set(cores)
        self.native = _core.open_cpu(
            onnx_runtime_library(), thread_count(threads), sorted(self.cores)
        )
