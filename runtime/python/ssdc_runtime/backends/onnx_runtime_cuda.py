"""ONNX Runtime's CUDA provider, on our own buffers and stream."""

import importlib
import importlib.metadata
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from ssdc_runtime._core import Binding, BundleError, Call, DType
from ssdc_runtime.backends.cuda import CudaDevice, DeviceError, Driver

_PROVIDER = "CUDAExecutionProvider"
_ONNX_TYPES = {DType.fp32: 1, DType.int32: 6, DType.fp16: 10, DType.bf16: 16}
_SHAPE_ARITHMETIC = {"Shape", "Slice"}  # which ONNX Runtime keeps on the CPU on purpose
_SWAP = "run `pip uninstall -y onnxruntime onnxruntime-gpu && pip install onnxruntime-gpu`"


def import_onnx_runtime() -> Any:
    """The module, if it has the CUDA provider."""
    ort = importlib.import_module("onnxruntime")
    if _PROVIDER in ort.get_available_providers():
        return ort
    if any(importlib.metadata.distributions(name="onnxruntime-gpu")):
        raise DeviceError(f"onnxruntime and onnxruntime-gpu have overwritten each other; {_SWAP}")
    raise DeviceError(f"the platform cuda needs onnxruntime-gpu in place of onnxruntime; {_SWAP}")


class OnnxRuntimeCudaBackend(CudaDevice):
    def __init__(self, ort: Any, device: int = 0, driver: Driver | None = None) -> None:
        super().__init__(device, driver)
        self._ort = ort
        ort.preload_dlls()  # CUDA and cuDNN, if they came from pip
        self._sessions: dict[Path, Any] = {}
        self._partly_on_cpu: set[Path] = set()
        self._steps: list[list[tuple[Any, Any, Call]]] = []
        self._queued = ort.RunOptions()
        self._queued.add_run_config_entry("disable_synchronize_execution_providers", "1")
        for owned in (self._sessions, self._steps):
            self.on_release(owned.clear)

    def prepare(self, calls: Sequence[Call]) -> int:
        with self.current():
            self._steps.append([self._bind(call) for call in calls])
            return len(self._steps) - 1

    def run(self, step: int) -> None:
        with self.current():
            for session, binding, call in self._steps[step]:
                # An input that a node on the CPU reads is copied when it is bound, not at each run.
                if call.onnx in self._partly_on_cpu:
                    self._bind_ports(binding.bind_input, call.inputs)
                session.run_with_iobinding(binding, self._queued)

    def _bind(self, call: Call) -> tuple[Any, Any, Call]:
        if call.onnx not in self._sessions:
            self._sessions[call.onnx] = self._load(call.onnx)
        session = self._sessions[call.onnx]
        binding = session.io_binding()
        self._bind_ports(binding.bind_input, call.inputs)
        self._bind_ports(binding.bind_output, call.outputs)
        return session, binding, call

    def _bind_ports(self, bind: Callable[..., None], ports: Sequence[Binding]) -> None:
        for port in ports:
            dtype, address = _ONNX_TYPES[port.dtype], self.address(port.buffer)
            bind(port.tensor, "cuda", self.gpu.ordinal, dtype, port.shape, address)

    def _load(self, path: Path) -> Any:
        options = self._ort.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 3
        options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
        provider = {
            "device_id": self.gpu.ordinal,
            "user_compute_stream": self.stream,
            "arena_extend_strategy": "kSameAsRequested",
            "use_tf32": 0,
        }
        try:
            session = self._ort.InferenceSession(
                path, options, providers=[(_PROVIDER, provider)], enable_fallback=0
            )
        except Exception as error:  # onnxruntime's errors have no narrower common base
            raise BundleError(f"ONNX Runtime cannot load {path}: {error}") from error
        if _PROVIDER not in session.get_providers():
            raise DeviceError(
                "ONNX Runtime could not start its CUDA provider, and would run on the CPU; "
                "check that the CUDA and cuDNN that onnxruntime-gpu needs are installed"
            )
        on_cpu = {
            node.op_type
            for part in session.get_provider_graph_assignment_info()
            if part.ep_name != _PROVIDER
            for node in part.get_nodes()
        }
        if slow := sorted(on_cpu - _SHAPE_ARITHMETIC):
            self._partly_on_cpu.add(path)
            warnings.warn(f"{path.name}: {', '.join(slow)} will run on the CPU", stacklevel=1)
        return session
