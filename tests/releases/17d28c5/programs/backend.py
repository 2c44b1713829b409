"""ONNX Runtime on a CPU. Buffers are bound once, so a step copies and allocates none of them."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from ssdc_runtime._core import BundleError, Call, DType

_ONNX_TYPES = {DType.fp32: 1, DType.int32: 6, DType.fp16: 10, DType.bf16: 16}
_ALIGNMENT = 64


class OnnxRuntimeBackend:
    def __init__(self, threads: int | None = None) -> None:
        self._threads = threads or _default_threads()
        self._buffers: dict[str, NDArray[np.uint8]] = {}
        self._sessions: dict[Path, onnxruntime.InferenceSession] = {}
        self._steps: list[list[tuple[onnxruntime.InferenceSession, onnxruntime.IOBinding]]] = []

    def allocate(self, buffer: str, size: int) -> None:
        memory = np.zeros(size + _ALIGNMENT, np.uint8)
        start = -memory.ctypes.data % _ALIGNMENT
        self._buffers[buffer] = memory[start : start + size]

    def prepare(self, calls: Sequence[Call]) -> int:
        self._steps.append([self._bind(call) for call in calls])
        return len(self._steps) - 1

    def write(self, buffer: str, offset: int, data: bytes) -> None:
        self._buffers[buffer].data[offset : offset + len(data)] = data

    def read(self, buffer: str, offset: int, size: int) -> bytes:
        return self._buffers[buffer][offset : offset + size].tobytes()

    def copy(self, to: str, to_offset: int, source: str, source_offset: int, size: int) -> None:
        data = self._buffers[source][source_offset : source_offset + size]
        self._buffers[to][to_offset : to_offset + size] = data

    def zero(self, buffer: str) -> None:
        self._buffers[buffer].fill(0)

    def run(self, step: int) -> None:
        for session, binding in self._steps[step]:
            session.run_with_iobinding(binding)

    def _bind(self, call: Call) -> tuple[onnxruntime.InferenceSession, onnxruntime.IOBinding]:
        try:
            if call.onnx not in self._sessions:
                self._sessions[call.onnx] = self._load(call.onnx)
            session = self._sessions[call.onnx]
            binding = session.io_binding()
            for bind, ports in (
                (binding.bind_input, call.inputs),
                (binding.bind_output, call.outputs),
            ):
                for port in ports:
                    address = self._buffers[port.buffer].ctypes.data
                    bind(port.tensor, "cpu", 0, _ONNX_TYPES[port.dtype], port.shape, address)
        except Exception as error:  # onnxruntime's errors have no narrower common base
            raise BundleError(f"ONNX Runtime cannot load {call.onnx}: {error}") from error
        return session, binding

    def _load(self, path: Path) -> onnxruntime.InferenceSession:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = self._threads
        options.log_severity_level = 3
        # A GPU's int4 graphs are checked here, and by default their activations would be rounded.
        options.add_session_config_entry("session.qdq_matmulnbits_accuracy_level", "1")
        # Each graph has its own threads. They spin between its operators, but must not go on
        # spinning while the next graph needs the cores.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def _default_threads() -> int:
    """0 lets ONNX Runtime take every physical core, which is too many for a confined process."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 0
    return 0 if allowed == os.cpu_count() else allowed
