"""onnxruntime-gpu's C interface: the real CPU provider, under CUDA's name and on its stream."""

import ctypes
import re
from pathlib import Path

import onnxruntime

from ssdc_runtime import _core
from ssdc_runtime.backends.cuda import Driver
from standins.cuda import c_function, c_text, put

_HEADER = Path(__file__).parents[2] / "runtime/src/kernels/onnx/c_api.h"
_PLACES = {
    name: int(place)
    for place, name in re.findall(r"Entry<\s*(\d+),[^;]*>\s*(\w+);", _HEADER.read_text())
}
_SIZE = max(_PLACES.values()) + 1
_Words = ctypes.POINTER(ctypes.c_uint64)


def _call(address, *arguments):
    return ctypes.CFUNCTYPE(ctypes.c_uint64, *[ctypes.c_uint64] * len(arguments))(address)(
        *arguments
    )


class StandInOnnxRuntime:
    def __init__(self, driver):
        self.driver = driver
        self.starts = True  # whether the provider finds its libraries
        self.lacks = set()  # operators that it leaves to the CPU
        self._options = {}
        (path,) = Path(onnxruntime.__file__).with_name("capi").glob("libonnxruntime.*")
        entry = ctypes.cast(ctypes.CDLL(path).OrtGetApiBase, ctypes.c_void_p).value
        get_api, get_version = ctypes.cast(_call(entry), _Words)[:2]
        self._real = ctypes.cast(_call(get_api, 24), _Words)[:_SIZE]
        self._table = (ctypes.c_uint64 * _SIZE)(*self._real)
        for name, place in _PLACES.items():
            if hasattr(self, name):
                self._table[place] = c_function(getattr(self, name), failure=0)
        table = c_function(lambda version: ctypes.addressof(self._table))
        self._base = (ctypes.c_uint64 * 2)(table, get_version)

    def open_backend(self, device):
        base = c_function(lambda: ctypes.addressof(self._base))
        library = _core.Library(lambda symbol: base)
        return _core.open_cuda_provider(library, Driver(self.driver.library), device)

    def _pass_on(self, name, *arguments):
        return _call(self._real[_PLACES[name]], *arguments)

    def CreateCUDAProviderOptions(self, options):
        put(options, 1)

    def ReleaseCUDAProviderOptions(self, options):
        pass

    def UpdateCUDAProviderOptions(self, options, keys, values, count):
        keys, values = (ctypes.cast(texts, _Words)[:count] for texts in (keys, values))
        self._options |= zip(
            map(ctypes.string_at, keys), map(ctypes.string_at, values), strict=True
        )

    def UpdateCUDAProviderOptionsWithValue(self, options, key, value):
        self._options[ctypes.string_at(key)] = value

    def SessionOptionsAppendExecutionProvider_CUDA_V2(self, session_options, options):
        assert int(self._options[b"device_id"]) == self.driver.current
        return 0 if self.starts else self._pass_on("CreateStatus", 1, c_text("no libcudnn"))

    def CreateMemoryInfo(self, name, mode, device, flags, made):
        assert (ctypes.string_at(name), device) == (b"Cuda", self.driver.current)
        return self._pass_on("CreateMemoryInfo", c_text("Cpu"), mode, 0, flags, made)

    def CreateTensorWithDataAsOrtValue(self, memory, data, size, shape, rank, mode, made):
        self.driver.check_range(data, size, self.driver.current)
        arguments = memory, data, size, shape, rank, mode, made
        return self._pass_on("CreateTensorWithDataAsOrtValue", *arguments)

    def Run(self, session, options, names, inputs, count, output_names, output_count, outputs):
        def work():
            arguments = session, options, names, inputs, count, output_names, output_count, outputs
            assert not self._pass_on("Run", *arguments)

        self.driver.enqueue(self._options[b"user_compute_stream"], work)

    def EpAssignedNode_GetOperatorType(self, node, name):
        """Every node is really on the CPU, so the others get a name that is allowed there."""
        self._pass_on("EpAssignedNode_GetOperatorType", node, name)
        if ctypes.c_char_p.from_address(name).value.decode() not in self.lacks:
            put(name, c_text("Shape"))
