"""cuda.bindings.driver, with host memory for device memory.

Queued work runs only when its stream is waited for, so a missing wait gives wrong bytes.
"""

import ctypes
import threading
from dataclasses import dataclass, field

import numpy as np
from cuda.bindings import driver as real

OK = real.CUresult.CUDA_SUCCESS


@dataclass
class Stream:
    device: int
    queued: list = field(default_factory=list)
    capture: list | None = None


class StandInDriver:
    CUresult = real.CUresult
    CUdevice_attribute = real.CUdevice_attribute
    CUstream_flags = real.CUstream_flags
    CUstreamCaptureMode = real.CUstreamCaptureMode

    def __init__(self, name="Stand-in GPU", capability=89, memory=8 << 30, count=2):
        self.name, self.capability, self.memory, self.count = name, capability, memory, count
        self.others = {}  # by ordinal: the name, capability or memory of a GPU that differs
        self.allocations = {}  # by address: its owner, a device or "pinned", and its bytes
        self.streams, self.graphs = {}, {}
        self.launches = 0
        self._thread = threading.local()

    @property
    def contexts(self):
        """This thread's stack of them, as devices."""
        return vars(self._thread).setdefault("contexts", [])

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
        stream = self.streams[int(handle)]
        assert stream.device == self.current, "the stream belongs to another context"
        (stream.queued if stream.capture is None else stream.capture).append(work)
        return (OK,)

    def cuInit(self, Flags):
        return (OK if self.count else real.CUresult.CUDA_ERROR_NO_DEVICE,)

    def cuDeviceGetCount(self):
        return OK, self.count

    def cuDeviceGet(self, ordinal):
        return OK, real.CUdevice(ordinal)

    def cuDeviceGetName(self, length, dev):
        return OK, (self._of(dev, "name").encode() + b"\0").ljust(length)

    def cuDeviceGetAttribute(self, attrib, dev):
        major, minor = divmod(self._of(dev, "capability"), 10)
        return OK, {"MAJOR": major, "MINOR": minor}[attrib.name.rpartition("CAPABILITY_")[2]]

    def cuDeviceTotalMem(self, dev):
        return OK, self._of(dev, "memory")

    def cuDevicePrimaryCtxRetain(self, dev):
        return OK, real.CUcontext(int(dev) + 1)

    def cuDevicePrimaryCtxRelease(self, dev):
        return (OK,)

    def cuCtxPushCurrent(self, ctx):
        self.contexts.append(int(ctx) - 1)
        return (OK,)

    def cuCtxPopCurrent(self):
        return OK, real.CUcontext(self.contexts.pop() + 1)

    def cuStreamCreate(self, Flags):
        handle = max(self.streams, default=0) + 1
        self.streams[handle] = Stream(self.current)
        return OK, real.CUstream(handle)

    def cuStreamDestroy(self, hStream):
        del self.streams[int(hStream)]
        return (OK,)

    def cuStreamSynchronize(self, hStream):
        stream = self.streams[int(hStream)]
        assert stream.capture is None, "a stream cannot be waited for while it is captured"
        while stream.queued:
            stream.queued.pop(0)()
        return (OK,)

    def cuMemAlloc(self, bytesize):
        assert bytesize > 0
        held = [
            memory for owner, memory in list(self.allocations.values()) if owner == self.current
        ]
        if sum(map(len, held)) + bytesize > self._of(self.current, "memory"):
            return real.CUresult.CUDA_ERROR_OUT_OF_MEMORY, None
        return OK, real.CUdeviceptr(self._allocate(bytesize, self.current))

    def cuMemHostAlloc(self, bytesize, Flags):
        return OK, self._allocate(bytesize, "pinned")

    def cuMemFree(self, dptr):
        del self.allocations[int(dptr)]
        return (OK,)

    def cuMemFreeHost(self, p):
        return self.cuMemFree(p)

    def cuMemcpyHtoDAsync(self, dstDevice, srcHost, ByteCount, hStream):
        return self._copy(dstDevice, self.current, srcHost, "pinned", ByteCount, hStream)

    def cuMemcpyDtoHAsync(self, dstHost, srcDevice, ByteCount, hStream):
        return self._copy(dstHost, "pinned", srcDevice, self.current, ByteCount, hStream)

    def cuMemcpyDtoDAsync(self, dstDevice, srcDevice, ByteCount, hStream):
        return self._copy(dstDevice, self.current, srcDevice, self.current, ByteCount, hStream)

    def cuMemsetD8Async(self, dstDevice, uc, N, hStream):
        self.check_range(dstDevice, N, self.current)
        return self.enqueue(hStream, lambda: ctypes.memset(dstDevice, uc, N))

    def cuStreamBeginCapture(self, hStream, mode):
        assert isinstance(mode, real.CUstreamCaptureMode)
        assert self.streams[int(hStream)].capture is None
        self.streams[int(hStream)].capture = []
        return (OK,)

    def cuStreamEndCapture(self, hStream):
        stream = self.streams[int(hStream)]
        work, stream.capture = stream.capture, None
        if None in work:  # something could not be captured
            return real.CUresult.CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, None
        return OK, real.CUgraph(self._keep(work))

    def cuGraphInstantiate(self, hGraph, flags):
        return OK, real.CUgraphExec(self._keep(self.graphs[int(hGraph)]))

    def cuGraphLaunch(self, hGraphExec, hStream):
        self.launches += 1
        for work in self.graphs[int(hGraphExec)]:
            self.enqueue(hStream, work)
        return (OK,)

    def cuGraphDestroy(self, hGraph):
        del self.graphs[int(hGraph)]
        return (OK,)

    def cuGraphExecDestroy(self, hGraphExec):
        return self.cuGraphDestroy(hGraphExec)

    def _of(self, device, trait):
        return self.others.get(int(device), {}).get(trait, getattr(self, trait))

    def _keep(self, work):
        handle = max(self.graphs, default=0) + 1
        self.graphs[handle] = work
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
        return self.enqueue(stream, lambda: ctypes.memmove(to, source, size))
