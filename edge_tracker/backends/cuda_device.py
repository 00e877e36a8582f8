"""One CUDA stream and the memory that it uses, which a model's runners share.

A subclass supplies the context, the stream and the memory from its backend's own library. Copies,
events and CUDA graphs go through cuda-bindings.
"""

import gc
import logging
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edge_tracker.backends import gpu
from edge_tracker.core.errors import BackendError

_log = logging.getLogger(__name__)

LEGACY_STREAM = 1
# CU_STREAM_NON_BLOCKING: no thread's work on the default stream waits for it or ends its capture.
NON_BLOCKING_FLAG = 1

_capture_lock = threading.Lock()

Launch = Callable[[], None]


class Allocation(NamedTuple):
    # Where the device accesses the memory.
    address: int
    free: Callable[[], None]
    # The bytes of a page-locked allocation.
    host: NDArray[np.uint8] | None = None


class CudaDevice(ABC):
    """Methods other than `activate`, `retain`, `release` and `close` need an `activate` block."""

    # A raw `CUstream`.
    stream: int
    # Whether the CPU and the GPU share memory, as on a Jetson.
    is_integrated = False

    def __init__(self) -> None:
        self._driver = gpu.import_cuda_driver()
        # Closed before the memory is freed, and after the stream has run.
        self.resources = ExitStack()
        self._allocations: dict[int, Allocation] = {}
        self._user_count, self._event, self._scratch, self._scratch_size = 0, None, 0, 0

    @abstractmethod
    def activate(self) -> AbstractContextManager[Any]:
        """Make the device's context current on this thread."""

    @abstractmethod
    def _allocate_device(self, byte_count: int) -> Allocation: ...

    @abstractmethod
    def _allocate_host(self, byte_count: int) -> Allocation: ...

    def retain(self) -> None:
        self._user_count += 1

    def release(self) -> None:
        """Close the device after its last user."""
        self._user_count -= 1
        if not self._user_count:
            self.close()

    def close(self) -> None:
        with self.activate():
            self._driver.cuStreamSynchronize(self.stream)  # After an error, it still frees.
            self.resources.close()
            while self._allocations:
                self._allocations.popitem()[1].free()

    def allocate(self, byte_count: int) -> int:
        """Return the address of zeroed device memory, which lasts until `free` or `close`."""
        allocation = self._allocate_device(byte_count)
        self._allocations[allocation.address] = allocation
        self.call("cuMemsetD8Async", allocation.address, 0, byte_count, self.stream)
        return allocation.address

    def allocate_pinned(self, byte_count: int) -> tuple[NDArray[np.uint8], int]:
        """Return page-locked memory, and the address at which an integrated GPU accesses it."""
        allocation = self._allocate_host(byte_count)
        self._allocations[allocation.address] = allocation
        assert allocation.host is not None
        return allocation.host, allocation.address

    def free(self, address: int) -> None:
        self.synchronize()
        self._allocations.pop(address).free()

    def get_scratch(self, byte_count: int) -> int:
        """Return the address of memory that is valid until the next call."""
        if byte_count > self._scratch_size:
            previous, self._scratch = self._scratch, self.allocate(2 * byte_count)
            self._scratch_size = 2 * byte_count
            if previous:
                self.free(previous)
        return self._scratch

    def upload(self, address: int, source: NDArray[Any]) -> None:
        """Queue a copy of the contiguous `source`. If that is page-locked, it is read later."""
        self.call("cuMemcpyHtoDAsync", address, source.ctypes.data, source.nbytes, self.stream)

    def download(self, out: NDArray[Any], address: int) -> None:
        """Queue a copy into the contiguous `out`."""
        self.call("cuMemcpyDtoHAsync", out.ctypes.data, address, out.nbytes, self.stream)

    def read(self, address: int, shape: tuple[int, ...], dtype: Any) -> NDArray[Any]:
        """Wait for the stream, and return a copy of device memory."""
        out = np.empty(shape, dtype)
        self.download(out, address)
        self.synchronize()
        return out

    def copy(self, destination: int, source: int, byte_count: int) -> None:
        self.call("cuMemcpyDtoDAsync", destination, source, byte_count, self.stream)

    def synchronize(self) -> None:
        self.call("cuStreamSynchronize", self.stream)

    def wait_for_stream(self, producer: int) -> None:
        """Order all later work after the work that is queued on `producer`."""
        if self._event is None:
            flags = self._driver.CUevent_flags.CU_EVENT_DISABLE_TIMING.value
            self._event = self.call("cuEventCreate", flags)
            self.resources.callback(self._driver.cuEventDestroy, self._event)
        self.call("cuEventRecord", self._event, producer)
        self.call("cuStreamWaitEvent", self.stream, self._event, 0)

    def can_access(self, address: int) -> bool:
        attribute = self._driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_POINTER
        status = self._driver.cuPointerGetAttribute(attribute, address)[0]
        return bool(status == self._driver.CUresult.CUDA_SUCCESS)

    def create_launch(self, enqueue: Launch) -> Launch:
        """Return a function that replays `enqueue` as a CUDA graph, or else `enqueue` itself."""
        # Libraries initialise themselves in the first run, which must not be captured.
        enqueue()
        self.synchronize()
        try:
            # torch allows one capture at a time in a process, and the collector is global too.
            with _capture_lock, _disable_garbage_collection():
                return self._capture(enqueue)
        except RuntimeError as error:
            _log.warning("Running without a CUDA graph, which is slower: %s", str(error))
            return enqueue

    def call(self, name: str, *arguments: Any) -> Any:
        """Call a function of the driver API, and return its result if it has one."""
        returned = getattr(self._driver, name)(*arguments)
        if returned[0] != self._driver.CUresult.CUDA_SUCCESS:
            raise BackendError(f"CUDA failed: {name} returned {returned[0].name}")
        return returned[-1]

    def _capture(self, enqueue: Launch) -> Launch:
        # Thread-local, so that other threads can still allocate and synchronise.
        mode = self._driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
        self.call("cuStreamBeginCapture", self.stream, mode)
        with ExitStack() as stack:
            try:
                enqueue()
            finally:  # The stream is unusable until its capture has ended.
                graph = self.call("cuStreamEndCapture", self.stream)
                stack.callback(self._driver.cuGraphDestroy, graph)
            executable = self.call("cuGraphInstantiate", graph, 0)
        self.resources.callback(self._driver.cuGraphExecDestroy, executable)
        self.call("cuGraphUpload", executable, self.stream)  # Or the first replay is slower.
        return lambda: self.call("cuGraphLaunch", executable, self.stream)


@contextmanager
def _disable_garbage_collection() -> Iterator[None]:
    """A finaliser that freed device memory on this thread would invalidate its capture."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
