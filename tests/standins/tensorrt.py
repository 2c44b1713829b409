"""The runtime half of TensorRT. An "engine" runs the ONNX file that its real plan was built from.

The builder, the parser and the enumerations are those of the real TensorRT-RTX.
"""

import json
import math
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import tensorrt_rtx as real

_BORROWED = (
    "Builder BuilderFlag ExecutionContextAllocationStrategy ILogger NetworkDefinitionCreationFlag "
    "OnnxParser"
)
# ONNX's number, and bytes.
_TYPES = {"fp32": (1, 4), "int32": (6, 4), "fp16": (10, 2), "int8": (3, 1)}
_ENGINE_TYPES = {
    "tensor(float)": real.DataType.FLOAT,
    "tensor(float16)": real.DataType.HALF,
    "tensor(int8)": real.DataType.INT8,
    "tensor(int32)": real.DataType.INT32,
}


class StandInTensorRt:
    """The module. `version` 1.x is TensorRT-RTX, and 10.3 lacks what JetPack 6 lacks."""

    def __init__(self, driver, version=real.__version__):
        self.driver, self.__version__ = driver, version
        self.is_rtx = version.startswith("1.")
        self.__name__ = "tensorrt_rtx" if self.is_rtx else "tensorrt"
        rtx_only = ["DynamicShapesKernelSpecializationStrategy"] * self.is_rtx
        for name in _BORROWED.split() + rtx_only:
            setattr(self, name, getattr(real, name))
        self.capturable = True
        self.after = lambda graph, addresses: None  # a test's chance to spoil a result
        self.contexts = []
        self.compiled = []  # by TensorRT-RTX, for want of them in a runtime cache

    def Runtime(self, logger):
        return Runtime(self, logger)


class Runtime:
    def __init__(self, library, logger):
        self._library, self._logger = library, logger

    def deserialize_cuda_engine(self, serialized_engine):
        if bytes(serialized_engine[:4]) != b"vtrt":
            self._logger.log(real.ILogger.ERROR, "the magic tag does not match")
            return None
        return ICudaEngine(self._library, _mapped_file(serialized_engine))


def _mapped_file(mapping):
    start = f"{np.frombuffer(mapping, np.uint8).ctypes.data:x}-"
    (line,) = (x for x in Path("/proc/self/maps").read_text().splitlines() if x.startswith(start))
    return Path(line.split(maxsplit=5)[5])


class ICudaEngine:
    def __init__(self, library, plan):
        manifest = json.loads(plan.with_name("manifest.json").read_text())
        self._library, self._device, self._name = library, library.driver.current, plan.stem
        self._graph, self._buffers = manifest["graphs"][plan.stem], manifest["buffers"]
        self._ports = self._graph["inputs"] | self._graph["outputs"]
        path = plan.with_name(self._graph["onnx"])
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        options.add_session_config_entry("session.qdqisint8allowed", "1")  # or AVX2 saturates
        self._session = onnxruntime.InferenceSession(path, options)
        nodes = onnx.load(path, load_external_data=False).graph.node
        self._aliases = {n.output[0]: n.input[0] for n in nodes if n.op_type == "TensorScatter"}
        self.device_memory_size_v2 = 256 * len(nodes)
        self.num_io_tensors = len(self._ports)
        self._types = {
            port.name: _ENGINE_TYPES[port.type]
            for port in (*self._session.get_inputs(), *self._session.get_outputs())
        }

    def __getattribute__(self, name):
        if name == "get_aliased_input_tensor" and self._library.__version__.startswith("10.3"):
            raise AttributeError(name)
        return super().__getattribute__(name)

    def get_tensor_name(self, index):
        return list(self._ports)[index]

    def get_tensor_mode(self, name):
        return getattr(real.TensorIOMode, "INPUT" if name in self._graph["inputs"] else "OUTPUT")

    def get_tensor_dtype(self, name):
        return self._types[name]

    def get_tensor_location(self, name):
        return real.TensorLocation.DEVICE

    def get_aliased_input_tensor(self, name):
        return self._aliases.get(name)

    def create_runtime_config(self):
        assert self._library.is_rtx
        return IRuntimeConfig(self._library)

    def create_execution_context(self, strategy):
        if isinstance(config := strategy, IRuntimeConfig):
            strategy, kernels = config._strategy, config._cache._kernels if config._cache else set()
            self._library.compiled += {self._name} - kernels
            kernels.add(self._name)
        assert strategy == real.ExecutionContextAllocationStrategy.USER_MANAGED
        self._library.contexts.append(IExecutionContext(self))
        return self._library.contexts[-1]


class IRuntimeCache:
    def __init__(self, library):
        self._library, self._kernels = library, set()

    def serialize(self):
        return json.dumps(sorted(self._kernels)).encode()

    def deserialize(self, blob):
        assert self._library.driver.contexts, "a context must be current"
        if is_sound := blob.startswith(b"["):
            self._kernels = set(json.loads(blob))
        return is_sound


class IRuntimeConfig:
    __slots__ = ("_cache", "_library", "_strategy", "dynamic_shapes_kernel_specialization_strategy")

    def __init__(self, library):
        self._library, self._cache = library, None

    def create_runtime_cache(self):
        return IRuntimeCache(self._library)

    def set_runtime_cache(self, cache):
        self._cache = cache
        return True

    def set_execution_context_allocation_strategy(self, strategy):
        self._strategy = strategy


class IExecutionContext:
    def __init__(self, engine):
        self._engine, self._driver = engine, engine._library.driver
        self._sizes = engine._graph["profiles"][0]
        self._shaped, self._addresses, self._memory = set(), {}, None
        self._warm = self._captured = False

    def set_optimization_profile_async(self, profile_index, stream_handle):
        self._change()
        assert stream_handle in self._driver.streams
        if not 0 <= profile_index < len(self._engine._graph["profiles"]):
            return False
        self._sizes, self._shaped = self._engine._graph["profiles"][profile_index], set()
        return True

    def set_input_shape(self, name, shape):
        self._change()
        if name not in self._engine._graph["inputs"] or list(shape) != self._shape(name):
            return False
        self._shaped.add(name)
        return True

    def get_tensor_shape(self, name):
        assert self._shaped == self._engine._graph["inputs"].keys(), "an input has no shape"
        return real.Dims(self._shape(name))

    def set_tensor_address(self, name, memory):
        self._change()
        assert memory % 256 == 0
        self._addresses[name] = memory
        return name in self._engine._ports

    def set_device_memory(self, memory, size):
        self._change()
        assert memory % 256 == 0
        assert size >= self._engine.device_memory_size_v2
        self._driver.check_range(memory, size, self._engine._device)
        self._memory = memory

    def execute_async_v3(self, stream_handle):
        engine, addresses = self._engine, dict(self._addresses)
        assert self._driver.current == engine._device, "the engine is on another GPU"
        assert self._shaped == engine._graph["inputs"].keys(), "an input has no shape"
        assert addresses.keys() == engine._ports.keys(), "a tensor has no address"
        assert self._memory, "the context has no activation memory"
        for output in engine._graph["outputs"]:
            sharing = {name for name in addresses if addresses[name] == addresses[output]}
            sharing = {name for name in sharing if not name.endswith(".window")}  # a view
            expected = {output, engine._aliases.get(output, output)}
            assert sharing == expected, "caches, and only they, must be aliased"
        if self._driver.streams[stream_handle].capture is not None:
            assert self._warm, "a context must be enqueued once before it is captured"
            assert not self._captured, "each CUDA graph needs its own context"
            if not engine._library.capturable:
                self._driver.enqueue(stream_handle, None)
                return False
            self._captured = True
        self._warm = True
        binding = self._bind()

        def work():
            engine._session.run_with_iobinding(binding)
            engine._library.after(engine._name, addresses)

        self._driver.enqueue(stream_handle, work)
        return True

    def _bind(self):
        engine, binding = self._engine, self._engine._session.io_binding()
        for name, port in engine._ports.items():
            dtype, size = _TYPES[engine._buffers[port["buffer"]]["dtype"]]
            shape, address = self._shape(name), self._addresses[name]
            self._driver.check_range(address, size * math.prod(shape), engine._device)
            bind = binding.bind_input if name in engine._graph["inputs"] else binding.bind_output
            bind(name, "cpu", 0, dtype, shape, address)
        return binding

    def _shape(self, name):
        return [self._sizes.get(size, size) for size in self._engine._ports[name]["shape"]]

    def _change(self):
        assert not self._captured, "nothing may change after capture"
        self._warm = False
