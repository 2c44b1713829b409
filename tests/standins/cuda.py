"""The CUDA driver's C interface, with host memory for device memory.

Queued work runs only when its stream is waited for, so a missing wait gives wrong bytes.
"""

import ctypes
import inspect
import threading
from dataclasses import dataclass, field

import numpy as np

from ssdc_runtime import _core

OUT_OF_MEMORY, NO_DEVICE, CAPTURE_INVALIDATED, UNKNOWN = 2, 100, 901, 999
BROKEN_RULES = []  # no exception can cross C, so tests look here
_KEPT = []  # C may call these until the process ends
_INTS = {"ordinal", "device", "attribute", "length", "mode", "flags", "status", "byte"}


def c_function(function, failure=UNKNOWN):
    """Its address. Parameters with a name in _INTS are C's int, and the others have 64 bits."""

    def guarded(*arguments):
        try:
            return function(*arguments) or 0
        except Exception as error:
            BROKEN_RULES.append(error)
            return failure

    names = inspect.signature(function).parameters
    types = [ctypes.c_int if name in _INTS else ctypes.c_uint64 for name in names]
    _KEPT.append(ctypes.CFUNCTYPE(ctypes.c_uint64, *types)(guarded))
    return ctypes.cast(_KEPT[-1], ctypes.c_void_p).value


def put(address, value, kind=ctypes.c_uint64):
    kind.from_address(address).value = value


def c_text(text):
    _KEPT.append(ctypes.create_string_buffer(text.encode()))
    return ctypes.addressof(_KEPT[-1])


@dataclass
class Stream:
    device: int
    queued: list = field(default_factory=list)
    capture: list | None = None


class StandInDriver:
    def __init__(self, name="Stand-in GPU", capability=89, memory=8 << 30, count=2):
        self.name, self.capability, self.memory, self.count = name, capability, memory, count
        self.others = {}  # by ordinal: the name, capability or memory of a GPU that differs
        self.allocations = {}  # by address: its owner, a device or "pinned", and its bytes
        self.streams, self.graphs = {}, {}
        self.launches = self.uploads = self.waits = self.copies = 0
        self._contexts = {}  # by thread; C's threads keep no threading.local between calls
        self.library = _core.Library(lambda symbol: c_function(getattr(self, symbol)))

    @property
    def contexts(self):
        """This thread's stack of them, as devices."""
        return self._contexts.setdefault(threading.get_ident(), [])

    @property
    def current(self):
        assert self.contexts, "this thread has no current context"
        return self.contexts[-1]

    def check_range(self, address, size, owner):
        assert any(
            held == owner and start <= address and address + size <= start + len(memory)
            for start, (held, memory) in list(self.allocations.items())
        ), f"{size} bytes at {address:#x} are not within memory of {owner}"

    def enqueue(self, handle, work):
        stream = self.streams[handle]
        assert stream.device == self.current, "the stream belongs to another context"
        (stream.queued if stream.capture is None else stream.capture).append(work)

    def cuGetErrorName(self, status, name):
        put(name, c_text(repr(BROKEN_RULES[-1]) if status == UNKNOWN else f"CUDA_ERROR_{status}"))

    def cuInit(self, flags):
        return None if self.count else NO_DEVICE

    def cuDeviceGetCount(self, count):
        put(count, self.count, ctypes.c_int)

    def cuDeviceGet(self, found, ordinal):
        put(found, ordinal, ctypes.c_int)

    def cuDeviceGetName(self, name, length, device):
        put(name, self._of(device, "name").encode(), ctypes.c_char * length)

    def cuDeviceGetAttribute(self, value, attribute, device):
        major, minor = divmod(self._of(device, "capability"), 10)
        put(value, {75: major, 76: minor}[attribute], ctypes.c_int)

    def cuDeviceTotalMem_v2(self, size, device):
        put(size, self._of(device, "memory"))

    def cuDevicePrimaryCtxRetain(self, context, device):
        put(context, device + 1)

    def cuDevicePrimaryCtxRelease_v2(self, device):
        pass

    def cuCtxPushCurrent_v2(self, context):
        self.contexts.append(context - 1)

    def cuCtxPopCurrent_v2(self, context):
        put(context, self.contexts.pop() + 1)

    def cuStreamCreate(self, stream, flags):
        put(stream, self._keep(self.streams, Stream(self.current)))

    def cuStreamDestroy_v2(self, stream):
        assert not self.streams.pop(stream).queued, "a stream must be idle before it is destroyed"

    def cuStreamSynchronize(self, handle):
        stream = self.streams[handle]
        assert stream.capture is None, "a stream cannot be waited for while it is captured"
        self.waits += 1
        while stream.queued:
            stream.queued.pop(0)()

    def cuMemAlloc_v2(self, address, size):
        assert size > 0
        held = [
            memory for owner, memory in list(self.allocations.values()) if owner == self.current
        ]
        if sum(map(len, held)) + size > self._of(self.current, "memory"):
            return OUT_OF_MEMORY
        return put(address, self._allocate(size, self.current))

    def cuMemHostAlloc(self, address, size, flags):
        put(address, self._allocate(size, "pinned"))

    def cuMemFree_v2(self, address):
        del self.allocations[address]

    cuMemFreeHost = cuMemFree_v2

    def cuMemcpyHtoDAsync_v2(self, to, source, size, stream):
        self.uploads += 1
        self._copy(to, self.current, source, "pinned", size, stream)

    def cuMemcpyDtoHAsync_v2(self, to, source, size, stream):
        self._copy(to, "pinned", source, self.current, size, stream)

    def cuMemcpyDtoDAsync_v2(self, to, source, size, stream):
        self.copies += 1
        self._copy(to, self.current, source, self.current, size, stream)

    def cuMemsetD8Async(self, to, byte, size, stream):
        self.check_range(to, size, self.current)
        self.enqueue(stream, lambda: ctypes.memset(to, byte & 0xFF, size))

    def cuLaunchHostFunc(self, stream, function, data):
        self.enqueue(stream, lambda: ctypes.CFUNCTYPE(None, ctypes.c_uint64)(function)(data))

    def cuStreamBeginCapture_v2(self, stream, mode):
        assert self.streams[stream].capture is None
        self.streams[stream].capture = []

    def cuStreamEndCapture(self, handle, graph):
        stream = self.streams[handle]
        work, stream.capture = stream.capture, None
        if None in work:  # something could not be captured
            return CAPTURE_INVALIDATED
        return put(graph, self._keep(self.graphs, work))

    def cuGraphInstantiateWithFlags(self, executable, graph, wide_flags):
        put(executable, self._keep(self.graphs, self.graphs[graph]))

    def cuGraphLaunch(self, executable, stream):
        self.launches += 1
        for work in self.graphs[executable]:
            self.enqueue(stream, work)

    def cuGraphDestroy(self, graph):
        del self.graphs[graph]

    cuGraphExecDestroy = cuGraphDestroy

    def _of(self, device, trait):
        return self.others.get(device, {}).get(trait, getattr(self, trait))

    def _keep(self, table, value):
        handle = max(table, default=0) + 1
        table[handle] = value
        return handle

    def _allocate(self, size, owner):
        assert all(stream.capture is None for stream in self.streams.values())
        memory = np.full(size + 256, 0xFF, np.uint8)  # new memory is not zeros
        memory = memory[-memory.ctypes.data % 256 :][:size]
        self.allocations[memory.ctypes.data] = (owner, memory)
        return memory.ctypes.data

    def _copy(self, to, to_owner, source, source_owner, size, stream):
        self.check_range(to, size, to_owner)
        self.check_range(source, size, source_owner)
        self.enqueue(stream, lambda: ctypes.memmove(to, source, size))
