"""The adapter over TensorRT's Python package. runtime/src/backends/tensorrt.h says what it owes."""

import mmap
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ssdc_runtime import _core
from ssdc_runtime._core import Call, DeviceError, DType, EngineTensor
from ssdc_runtime.backends.cuda import CudaDevice, Driver
from ssdc_runtime.backends.tensorrt_library import log_of

_DTYPES = {
    "FLOAT": DType.fp32,
    "HALF": DType.fp16,
    "BF16": DType.bf16,
    "INT32": DType.int32,
    "INT8": DType.int8,
}


class Adapter:
    """`trt` is the module `tensorrt` or `tensorrt_rtx`."""

    def __init__(self, trt: Any) -> None:
        self._trt, self._log = trt, log_of(trt)
        self._runtime: Any = None
        self._engines: dict[Path | None, Any] = {}
        self._cache: Any = None
        self._configs: list[Any] = []
        self._contexts: list[Any] = []

    def __del__(self) -> None:
        for name in ("_contexts", "_configs", "_cache", "_engines", "_runtime"):
            delattr(self, name)  # in the order that TensorRT requires

    def version(self) -> str:
        return str(self._trt.__version__)

    def load(self, path: Path) -> int:
        self._runtime = self._runtime or self._trt.Runtime(self._log.logger)
        with path.open("rb") as file:
            plan = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        engine = self._runtime.deserialize_cuda_engine(plan)
        self._require(engine is not None)
        self._engines[path] = engine
        return int(engine.device_memory_size_v2)

    def add_context(self, call: Call, stream: int, kernels: bytes) -> list[EngineTensor]:
        engine = self._engines[call.engine]
        context = self._create_context(engine, kernels)
        self._require(context and context.set_optimization_profile_async(call.profile, stream))
        for port in call.inputs:
            self._require(context.set_input_shape(port.tensor, port.shape))
        self._contexts.append(context)
        aliased = getattr(engine, "get_aliased_input_tensor", lambda name: None)  # since 10.15
        return [
            EngineTensor(
                name,
                is_input := engine.get_tensor_mode(name).name == "INPUT",
                _DTYPES.get(engine.get_tensor_dtype(name).name),
                engine.get_tensor_location(name).name == "DEVICE",
                list(context.get_tensor_shape(name)),
                "" if is_input else aliased(name) or "",
            )
            for name in map(engine.get_tensor_name, range(engine.num_io_tensors))
        ]

    def bind(self, context: int, tensors: Mapping[str, int], activations: int, size: int) -> None:
        for name, address in tensors.items():
            self._require(self._contexts[context].set_tensor_address(name, address))
        self._contexts[context].set_device_memory(activations, size)

    def enqueue(self, context: int, stream: int) -> None:
        self._require(self._contexts[context].execute_async_v3(stream))

    def kernels(self) -> bytes:
        content = self._cache and self._cache.serialize()
        return b"" if content is None else bytes(content)

    def _create_context(self, engine: Any, kernels: bytes) -> Any:
        strategy = self._trt.ExecutionContextAllocationStrategy.USER_MANAGED
        if not hasattr(self._trt, "DynamicShapesKernelSpecializationStrategy"):
            return engine.create_execution_context(strategy)
        # TensorRT-RTX would compile its fast kernels later, when the slow ones are in the graph.
        self._configs.append(config := engine.create_runtime_config())
        config.set_execution_context_allocation_strategy(strategy)
        config.dynamic_shapes_kernel_specialization_strategy = (
            self._trt.DynamicShapesKernelSpecializationStrategy.EAGER
        )
        self._cache = self._cache or config.create_runtime_cache()
        if kernels:
            self._cache.deserialize(kernels)  # which refuses a damaged or a foreign one
        config.set_runtime_cache(self._cache)
        return engine.create_execution_context(config)

    def _require(self, has_succeeded: object) -> None:
        if not has_succeeded:
            raise DeviceError("; ".join(self._log.take()) or "it gave no reason")


class TensorRtBackend(CudaDevice):
    def __init__(self, trt: Any, device: int = 0, driver: Driver | None = None) -> None:
        self._trt = trt
        super().__init__(device, driver)

    def _open(self, driver: Driver, ordinal: int) -> _core.GpuBackend:
        return _core.open_tensorrt(Adapter(self._trt), driver, ordinal)
