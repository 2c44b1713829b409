"""Engines that need no TensorRT, for running our own CUDA code on a real driver.

An engine queues three things on the backend's stream: downloads of its inputs, a host function
that runs its ONNX graph on the CPU, and uploads of its outputs. CUDA can capture all three.

A host function must not call CUDA. This one also takes Python's lock, so no thread may hold that
lock while it is inside the driver, and the collector must not free a backend from the function.
`Card` sees to the first, and tests/conftest.py to the second.
"""

import ctypes
import json
import math
import threading
from collections import namedtuple

import onnx
import onnxruntime
import pytest

from ssdc_runtime import DeviceError, _core
from ssdc_runtime.backends.cuda import Driver
from standins.cuda import StandInDriver, c_function

VERSION = "0.0"
# ONNX's number, and bytes.
_TYPES = {"fp32": (1, 4), "int32": (6, 4), "fp16": (10, 2), "int8": (3, 1)}
# None of the functions has over four arguments, and each travels in a register of its own.
_Function = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_uint64] * 4)
Made = namedtuple("Made", "symbol arguments thread")


class Card:
    """A driver whose every call goes through ctypes, which lets go of Python's lock meanwhile."""

    def __init__(self, find_symbol):
        self.calls = []  # each `Made`, once it has returned
        self._find, self._functions = find_symbol, {}
        self.driver = Driver(_core.Library(self._passed_on))

    @classmethod
    def simulated(cls):
        driver = StandInDriver()
        return cls(lambda symbol: c_function(getattr(driver, symbol)))

    @classmethod
    def real(cls):
        try:
            Driver().gpu(0)
        except DeviceError as error:
            pytest.skip(str(error))
        library = ctypes.CDLL("libcuda.so.1")
        return cls(lambda symbol: ctypes.cast(library[symbol], ctypes.c_void_p).value)

    def open_backend(self):
        return _core.open_tensorrt(HostEngines(self), self.driver, 0)

    def count(self, symbol):
        return sum(call.symbol == symbol for call in self.calls)

    def require(self, symbol, *arguments):
        if status := self._call(symbol, *arguments):
            raise DeviceError(f"{symbol} failed with {status}")

    def _call(self, symbol, *arguments):
        if symbol not in self._functions:
            self._functions[symbol] = _Function(self._find(symbol))
        status = self._functions[symbol](*arguments, *[0] * (4 - len(arguments)))
        self.calls.append(Made(symbol, arguments, threading.get_ident()))
        return status

    def _passed_on(self, symbol):
        return c_function(lambda a, b, c, d: self._call(symbol, a, b, c, d))


def give_engines(bundle):
    """Finish an exported bundle for `HostEngines`, to which a graph's ONNX file is its engine."""
    manifest = json.loads((path := bundle / "manifest.json").read_text())
    if manifest["platform"] != "jetpack6":
        pytest.importorskip("onnxruntime", minversion="1.25")  # which has TensorScatter for a CPU
    for graph in manifest["graphs"].values():
        graph["engine"] = graph["onnx"]
    for placement in manifest["placements"].values():
        placement["engines"] = {"tensorrt": VERSION, "gpu": None, "capability": None}
    path.write_text(json.dumps(manifest))
    return bundle


class HostEngines:
    """The adapter of runtime/src/backends/tensorrt.h."""

    def __init__(self, card):
        self._card, self._engines, self._contexts, self._pinned = card, {}, [], []

    def __del__(self):
        for address in self._pinned:
            self._card.require("cuMemFreeHost", address)

    def version(self):
        return VERSION

    def kernels(self):
        return b""

    def load(self, path):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        options.add_session_config_entry("session.qdqisint8allowed", "1")  # or AVX2 saturates
        try:
            session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        except Exception as error:  # its errors have no base of their own
            raise DeviceError(str(error)) from None
        nodes = onnx.load(path, load_external_data=False).graph.node
        updated = {n.output[0]: n.input[0] for n in nodes if n.op_type == "TensorScatter"}
        self._engines[path] = session, updated
        return 256 * len(nodes)

    def add_context(self, call, stream, kernels):
        session, updated = self._engines[call.engine]
        binding, mirrors, tensors = session.io_binding(), [], []
        for is_input, ports in ((True, call.inputs), (False, call.outputs)):
            for port in ports:
                dtype, size = _TYPES[port.dtype.name]
                size *= math.prod(port.shape)
                bind = binding.bind_input if is_input else binding.bind_output
                bind(port.tensor, "cpu", 0, dtype, port.shape, pinned := self._pin(size))
                mirrors.append((port.tensor, is_input, pinned, size))
                alias = updated.get(port.tensor, "")
                tensors.append(
                    _core.EngineTensor(port.tensor, is_input, port.dtype, True, port.shape, alias)
                )
        work = c_function(lambda _: session.run_with_iobinding(binding))
        self._contexts.append((mirrors, work, {}))
        return tensors

    def bind(self, context, tensors, activations, size):
        self._contexts[context][2].update(tensors)

    def enqueue(self, context, stream):
        (mirrors, work, addresses), require = self._contexts[context], self._card.require
        for name, is_input, pinned, size in mirrors:
            if is_input:
                require("cuMemcpyDtoHAsync_v2", pinned, addresses[name], size, stream)
        require("cuLaunchHostFunc", stream, work, 0)
        for name, is_input, pinned, size in mirrors:
            if not is_input:
                require("cuMemcpyHtoDAsync_v2", addresses[name], pinned, size, stream)

    def _pin(self, size):
        address = ctypes.c_uint64()
        self._card.require("cuMemHostAlloc", ctypes.addressof(address), size, 0)
        self._pinned.append(address.value)
        return address.value
