"""Fakes of pycuda and of cuda-bindings, which return the errors that the driver returns.

Work on a stream runs only at `synchronize`, so code that reads too early gets stale data.
Misuse that the driver would not report, but that corrupts memory, goes into `Device.faults`.
"""

import ctypes
import enum
import threading
from collections import Counter
from functools import partial
from types import SimpleNamespace

import numpy as np

_OFFSET_MASK = (1 << 32) - 1
CUresult = enum.IntEnum("CUresult", {"CUDA_SUCCESS": 0, "CUDA_ERROR_INVALID_VALUE": 1})


class Error(Exception):
    pass


class Allocation(bytearray):
    def free(self):
        device = self.device
        device.require_context(outside_capture=True)
        if self.address not in device.memory:
            raise Error("already freed")
        if any(stream.queue for stream in device.streams.values() if self in stream):
            device.faults.append("memory freed under queued work")
        del device.memory[self.address]

    def get_device_pointer(self):
        return self.address

    def __int__(self):
        return self.address


class Stream:
    def __init__(self, device, flags):
        device.require_context()
        self.device, self.flags, self.queue, self.captured_work = device, flags, [], None
        self.handle = 100 + len(device.streams)
        device.streams[self.handle] = self

    def __contains__(self, allocation):
        """Return whether this stream's work may use `allocation`."""
        return allocation.stream in (self, None)

    def submit(self, work):
        self.device.require_context()
        (self.queue if self.captured_work is None else self.captured_work).append(work)

    def synchronize(self):
        self.device.require_context(outside_capture=True)
        while self.queue:
            self.queue.pop(0)()


class _PycudaStream:
    def __init__(self, device, flags=0):
        self._device, self.handle = device, Stream(device, flags).handle

    def __del__(self):
        if not self._device.depth:
            self._device.faults.append("stream destroyed without its context")


class Device:
    def __init__(self, *, integrated):
        self.name, self.integrated = "Fake GPU", integrated
        self.multiprocessor_count = 8
        self.memory, self.streams, self.faults, self.calls = {}, {}, [], Counter()
        # The bytes that copies have moved, by direction.
        self.copied_bytes = Counter()
        # The CUDA graphs and events that have not been destroyed.
        self.handles = set()
        self.remaining_allocation_count = float("inf")
        self.should_fail_capture = self.is_initialised = False
        self._thread, self._allocation_count = threading.local(), 0

    @property
    def depth(self):
        return getattr(self._thread, "depth", 0)

    def require_context(self, *, outside_capture=False):
        if not self.depth:
            raise Error("invalid device context")
        if outside_capture and getattr(self._thread, "is_capturing", False):
            raise Error("operation not permitted when stream is capturing")

    def get_array(self, address, shape, dtype, strides=None):
        block = self.memory.get(address & ~_OFFSET_MASK, b"")
        try:
            return np.ndarray(shape, dtype, block, address & _OFFSET_MASK, strides)
        except (TypeError, ValueError):
            raise Error("an illegal memory access was encountered") from None

    def allocate(self, size, *, is_pinned=False):
        self.require_context(outside_capture=True)
        if self.remaining_allocation_count < 1:
            raise Error("out of memory")
        self.remaining_allocation_count -= 1
        self.calls["allocate"] += 1
        self._allocation_count += 1
        block = Allocation(b"\xff" * size)
        block.device, block.address, block.stream = self, self._allocation_count << 32, None
        block.host_address = np.frombuffer(block, np.uint8).ctypes.data if is_pinned else None
        self.memory[block.address] = block
        return block

    def create_driver(self):
        """Return a fake `pycuda.driver`, which provides only the primary context."""
        return _Module(
            Error=Error,
            init=lambda: setattr(self, "is_initialised", True),
            Device=self._open_device,
            Stream=partial(_PycudaStream, self),
            device_attribute=SimpleNamespace(INTEGRATED=18, MULTIPROCESSOR_COUNT=16),
            host_alloc_flags=SimpleNamespace(DEVICEMAP=2),
            mem_alloc=self.allocate,
            pagelocked_empty=self._pagelocked_empty,
        )

    def create_bindings(self):
        """Return a fake `cuda.bindings.driver`."""
        functions = {
            "cuMemcpyHtoDAsync": self._upload,
            "cuMemcpyDtoHAsync": self._download,
            "cuMemcpyDtoDAsync": self._copy,
            "cuMemsetD8Async": self._fill,
            "cuStreamCreate": lambda flags: Stream(self, flags).handle,
            "cuStreamSynchronize": lambda stream: self.streams[stream].synchronize(),
            "cuStreamBeginCapture": self._begin_capture,
            "cuStreamEndCapture": self._end_capture,
            "cuGraphInstantiate": lambda graph, flags: self._create_handle(graph.work),
            "cuGraphUpload": lambda graph, stream: None,
            "cuGraphLaunch": self._launch_graph,
            "cuEventCreate": lambda flags: self._create_handle([]),
            "cuEventRecord": self._record_event,
            "cuStreamWaitEvent": self._wait_for_event,
            "cuPointerGetAttribute": lambda _, address: self.get_array(address, (1,), np.uint8),
        }
        for name in ("cuGraphDestroy", "cuGraphExecDestroy", "cuEventDestroy"):
            functions[name] = self.handles.remove
        return _Module(
            CUresult=CUresult,
            CUevent_flags=enum.Enum("CUevent_flags", "CU_EVENT_DISABLE_TIMING"),
            CUpointer_attribute=enum.Enum("Attribute", "CU_POINTER_ATTRIBUTE_DEVICE_POINTER"),
            CUstreamCaptureMode=enum.Enum("Mode", "CU_STREAM_CAPTURE_MODE_THREAD_LOCAL"),
            cuDeviceGet=lambda index: (CUresult.CUDA_SUCCESS, index),
            cuDevicePrimaryCtxRetain=lambda device: (CUresult.CUDA_SUCCESS, object()),
            cuCtxPushCurrent=lambda context: (CUresult.CUDA_SUCCESS, self.change_depth(1)),
            cuCtxPopCurrent=lambda: (CUresult.CUDA_SUCCESS, self.change_depth(-1)),
            **{name: partial(self._call, function) for name, function in functions.items()},
        )

    def _call(self, function, *arguments):
        try:
            self.require_context()
            return CUresult.CUDA_SUCCESS, function(*arguments)
        except Error:
            return CUresult.CUDA_ERROR_INVALID_VALUE, None

    def _open_device(self, index):
        if not self.is_initialised or index:
            raise Error("cuDeviceGet failed")
        context = SimpleNamespace(
            push=lambda: self.change_depth(1), pop=lambda: self.change_depth(-1)
        )
        attributes = {16: self.multiprocessor_count, 18: int(self.integrated)}
        return SimpleNamespace(retain_primary_context=lambda: context, get_attribute=attributes.get)

    def change_depth(self, change):
        if self.depth + change < 0:
            raise Error("cannot pop non-current context")
        self._thread.depth = self.depth + change

    def _pagelocked_empty(self, shape, dtype, order="C", mem_flags=0):
        assert mem_flags & 2, "only a DEVICEMAP allocation has a device pointer"
        size = int(np.prod(shape)) * np.dtype(dtype).itemsize
        block = self.allocate(size, is_pinned=True)
        block.stream = list(self.streams.values())[-1]
        return np.ndarray(shape, dtype, block)

    def _get_host_bytes(self, address, size):
        """Also return whether they are page-locked. A copy of other memory cannot be captured."""
        is_pinned = any(
            block.host_address and 0 <= address - block.host_address <= len(block) - size
            for block in self.memory.values()
        )
        self.require_context(outside_capture=not is_pinned)
        return np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(address)), is_pinned

    def _submit_copy(self, direction, destination, source, stream):
        def copy():
            arrays = (
                self.get_array(*x, np.uint8) if isinstance(x, tuple) else x
                for x in (destination, source)
            )
            np.copyto(out := next(arrays), next(arrays))
            self.copied_bytes[direction] += out.size

        self.streams[stream].submit(copy)

    def _upload(self, address, host_address, size, stream):
        host, is_pinned = self._get_host_bytes(host_address, size)
        self._submit_copy("upload", (address, (size,)), host if is_pinned else host.copy(), stream)

    def _download(self, host_address, address, size, stream):
        host, _ = self._get_host_bytes(host_address, size)
        self._submit_copy("download", host, (address, (size,)), stream)

    def _copy(self, destination, source, size, stream):
        self._submit_copy("device", (destination, (size,)), (source, (size,)), stream)

    def _fill(self, address, value, size, stream):
        self.memory[address].stream = self.streams[stream]
        self.streams[stream].submit(lambda: self.get_array(address, (size,), np.uint8).fill(value))

    def _create_handle(self, work):
        handle = _Module(work=work)
        self.handles.add(handle)
        return handle

    def _begin_capture(self, stream, mode):
        if any(x.captured_work is not None for x in self.streams.values()):
            self.faults.append("two captures at once, which torch does not support")
        self.streams[stream].captured_work, self._thread.is_capturing = [], True

    def _end_capture(self, stream):
        work, self.streams[stream].captured_work = self.streams[stream].captured_work, None
        self._thread.is_capturing = False
        if self.should_fail_capture:
            raise Error("operation failed due to a previous error during capture")
        return self._create_handle(work)

    def _launch_graph(self, graph, stream):
        if graph not in self.handles:
            raise Error("invalid graph")
        self.calls["replay"] += 1
        for work in graph.work:
            self.streams[stream].submit(work)

    def _record_event(self, event, stream):
        # Nothing else synchronises a producer, so only a wait for the event runs its work.
        if stream in self.streams:
            event.work, self.streams[stream].queue = self.streams[stream].queue, []

    def _wait_for_event(self, stream, event, flags):
        self.streams[stream].queue += event.work
        event.work = []


class _Module(SimpleNamespace):
    __hash__ = object.__hash__
    __eq__ = object.__eq__
