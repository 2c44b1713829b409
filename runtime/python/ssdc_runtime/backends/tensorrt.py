"""TensorRT and TensorRT-RTX. After its first run, a step is one CUDA graph launch."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ssdc_runtime._core import BundleError, Call
from ssdc_runtime.backends.cuda import CudaDevice, DeviceError, Driver
from ssdc_runtime.backends.kernel_cache import KernelCacheFile
from ssdc_runtime.backends.tensorrt_library import log_of


@dataclass
class _Step:
    contexts: dict[str, Any]  # by graph; each is set up once, and belongs to this step alone
    has_run: bool = False
    graph: Any = None


class _RtxKernels:
    """TensorRT-RTX compiles kernels on the device. Contexts, and later processes, share them."""

    def __init__(self, file: KernelCacheFile) -> None:
        self._file = file
        self._cache: Any = None

    def attach(self, config: Any) -> None:
        if self._cache is None:
            self._cache = config.create_runtime_cache()
            if saved := self._file.read():
                self._cache.deserialize(saved)  # which refuses a damaged or a foreign one
        config.set_runtime_cache(self._cache)

    def clear(self) -> None:
        """Saves them first."""
        cache, self._cache = self._cache, None
        if cache is not None and (content := cache.serialize()) is not None:
            self._file.write(content)


class TensorRtBackend(CudaDevice):
    """`trt` is the module `tensorrt` or `tensorrt_rtx`."""

    def __init__(self, trt: Any, device: int = 0, driver: Driver | None = None) -> None:
        super().__init__(device, driver)
        self._trt, self._log = trt, log_of(trt)
        with self.current():
            self._runtime = trt.Runtime(self._log.logger)
        self._engines: dict[Path, Any] = {}
        self._kernels = _RtxKernels(KernelCacheFile("kernels", trt.__version__, self.gpu.name))
        self._configs: list[Any] = []
        self._steps: list[_Step] = []
        self._activations = (0, 0)  # address and size; one stream runs one context at a time
        # These are released in reverse, as TensorRT requires.
        for owned in ([self._runtime], self._engines, self._kernels, self._configs, self._steps):
            self.on_release(owned.clear)

    def prepare(self, calls: Sequence[Call]) -> int:
        with self.current():
            self._steps.append(_Step({call.graph: self._bind(call) for call in calls}))
            return len(self._steps) - 1

    def run(self, step: int) -> None:
        with self.current():
            chosen = self._steps[step]
            if chosen.graph is not None:
                self.launch(chosen.graph)
            elif chosen.has_run:
                self._enqueue(chosen)
            else:
                self._run_and_capture(chosen)

    def _run_and_capture(self, step: _Step) -> None:
        """Capture needs one enqueue before it. That one is the real run, as steps change caches."""
        size = max(engine.device_memory_size_v2 for engine in self._engines.values())
        if size > self._activations[1]:
            self._activations = (self.reserve(size), size)
        for context in step.contexts.values():
            context.set_device_memory(*self._activations)
        self._enqueue(step)
        step.has_run = True
        try:
            step.graph = self.capture(lambda: self._enqueue(step))
        except DeviceError as error:
            graphs = ", ".join(step.contexts)
            warnings.warn(f"{graphs} will run without a CUDA graph: {error}", stacklevel=1)

    def _enqueue(self, step: _Step) -> None:
        for graph, context in step.contexts.items():
            if not context.execute_async_v3(self.stream):
                raise DeviceError(f"TensorRT could not run {graph}: {'; '.join(self._log.take())}")

    def _bind(self, call: Call) -> Any:
        engine = self._load(call)

        def require(done: object, action: str) -> None:
            if not done:
                raise self._failure(call, action)

        context = self._create_context(engine)
        require(context, "make a context for")
        require(context.set_optimization_profile_async(call.profile, self.stream), "use a shape of")
        for port in call.inputs:
            require(context.set_input_shape(port.tensor, port.shape), f"shape {port.tensor} of")
        for port in (*call.inputs, *call.outputs):
            address = self.address(port.buffer)
            require(context.set_tensor_address(port.tensor, address), f"bind {port.tensor} of")
        inputs = {port.buffer: port.tensor for port in call.inputs}
        for port in call.outputs:
            # An engine that wrote more than the manifest says would overrun the buffer.
            shape = list(context.get_tensor_shape(port.tensor))
            require(shape == port.shape, f"give {port.tensor} the shape {port.shape} in")
            if port.buffer in inputs:
                aliased = engine.get_aliased_input_tensor(port.tensor)
                require(aliased == inputs[port.buffer], f"update {port.buffer} in place in")
        return context

    def _create_context(self, engine: Any) -> Any:
        strategy = self._trt.ExecutionContextAllocationStrategy.USER_MANAGED
        if not hasattr(self._trt, "DynamicShapesKernelSpecializationStrategy"):
            return engine.create_execution_context(strategy)
        # TensorRT-RTX would compile its fast kernels later, when the slow ones are in the graph.
        config = engine.create_runtime_config()
        config.set_execution_context_allocation_strategy(strategy)
        config.dynamic_shapes_kernel_specialization_strategy = (
            self._trt.DynamicShapesKernelSpecializationStrategy.EAGER
        )
        self._kernels.attach(config)
        self._configs.append(config)  # which must outlive its context
        return engine.create_execution_context(config)

    def _load(self, call: Call) -> Any:
        if call.engine is None:
            raise BundleError(f"{call.graph} has no engine; run `ssdc build {call.onnx.parent}`")
        if call.engine not in self._engines:
            engine = self._runtime.deserialize_cuda_engine(np.memmap(call.engine, mode="r"))
            if engine is None:
                raise self._failure(call, "load")
            self._engines[call.engine] = engine
        return self._engines[call.engine]

    def _failure(self, call: Call, action: str) -> BundleError:
        reasons = "".join(f"{message}; " for message in self._log.take())
        return BundleError(
            f"TensorRT could not {action} {call.engine}: {reasons}unless the GPU is out of "
            f"memory, rebuild it with `ssdc build --force {call.onnx.parent}`"
        )
