"""TensorRT, on pycuda's context, stream and memory."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from edge_tracker.backends import gpu, plugins
from edge_tracker.backends.cuda_device import NON_BLOCKING_FLAG, Allocation, CudaDevice, Launch
from edge_tracker.backends.device_runner import DeviceRunner, TensorSpec, use_new_device
from edge_tracker.core.errors import BackendError
from edge_tracker.core.signature import TEMPLATE_GRAPH


class SerializedEngines(NamedTuple):
    plans: Mapping[str, bytes]
    use_plugins: bool = False


class PycudaDevice(CudaDevice):
    def __init__(self) -> None:
        self._cuda = cuda = gpu.import_pycuda()
        super().__init__()
        with self.activate():
            # pycuda cannot destroy a stream on another thread unless its context is current.
            streams = [cuda.Stream(NON_BLOCKING_FLAG)]
            self.stream = streams[0].handle
            self.resources.callback(streams.clear)
            self.is_integrated = bool(
                cuda.Device(0).get_attribute(cuda.device_attribute.INTEGRATED)
            )

    def activate(self) -> AbstractContextManager[None]:
        return _use_primary_context(self._cuda)

    def _allocate_device(self, byte_count: int) -> Allocation:
        memory = self._cuda.mem_alloc(byte_count)
        return Allocation(int(memory), memory.free)

    def _allocate_host(self, byte_count: int) -> Allocation:
        flags = self._cuda.host_alloc_flags.DEVICEMAP
        host = self._cuda.pagelocked_empty((byte_count,), np.uint8, mem_flags=flags)
        return Allocation(int(host.base.get_device_pointer()), host.base.free, host)


def open_engines(
    engines: SerializedEngines, graphs: Sequence[str], *, max_batch_size: int
) -> dict[str, DeviceRunner]:
    """Return a runner for each of `graphs`. The template graph has a batch size of 1.

    The runners share one stream and one activation buffer, so use them from one thread at a time.
    """
    tensorrt, device, runners = gpu.import_tensorrt(), PycudaDevice(), {}
    if engines.use_plugins:
        plugins.register_plugins(tensorrt)
    with use_new_device(device):
        # An engine keeps its runtime alive.
        runtime = tensorrt.Runtime(gpu.get_tensorrt_logger(tensorrt))
        loaded = {name: runtime.deserialize_cuda_engine(engines.plans[name]) for name in graphs}
        if None in loaded.values():
            raise BackendError("TensorRT cannot load the engine; run build_engine again")
        byte_count = max(1, *(engine.device_memory_size_v2 for engine in loaded.values()))
        activations = device.allocate(byte_count), byte_count
        for name, engine in loaded.items():
            specs = _describe_tensors(tensorrt, engine)
            bind = partial(_bind_context, device, engine, specs, activations)
            batch_size = 1 if name == TEMPLATE_GRAPH else max_batch_size
            runners[name] = DeviceRunner(device, specs, bind, batch_size)
    return runners


def get_multiprocessor_count() -> int:
    cuda = gpu.import_pycuda()
    with _use_primary_context(cuda):
        return int(cuda.Device(0).get_attribute(cuda.device_attribute.MULTIPROCESSOR_COUNT))


def _describe_tensors(tensorrt: Any, engine: Any) -> dict[str, TensorSpec]:
    return {
        name: TensorSpec(
            tuple(engine.get_tensor_shape(name))[1:],
            np.dtype(tensorrt.nptype(engine.get_tensor_dtype(name))),
            engine.get_tensor_mode(name) == tensorrt.TensorIOMode.INPUT,
        )
        for name in map(engine.get_tensor_name, range(engine.num_io_tensors))
    }


def _bind_context(
    device: CudaDevice,
    engine: Any,
    specs: Mapping[str, TensorSpec],
    activations: tuple[int, int],
    row_count: int,
    addresses: Mapping[str, int],
) -> Launch:
    strategy = gpu.import_tensorrt().ExecutionContextAllocationStrategy.USER_MANAGED
    # A context keeps its engine alive. A CUDA graph uses its context but holds no reference to it,
    # so this list is cleared only after the graph is destroyed.
    contexts = [engine.create_execution_context(strategy)]
    device.resources.callback(contexts.clear)
    if (context := contexts[0]) is None:
        raise BackendError("TensorRT cannot create an execution context; free some GPU memory")
    context.set_device_memory(*activations)
    for name, spec in specs.items():
        shape = (row_count, *spec.row_shape)
        is_shape_valid = not spec.is_input or context.set_input_shape(name, shape)
        if not (is_shape_valid and context.set_tensor_address(name, addresses[name])):
            raise BackendError(f"the engine rejects {name} of shape {shape}; rebuild it")

    def enqueue() -> None:
        if not contexts[0].execute_async_v3(device.stream):
            raise BackendError("TensorRT failed to run the engine; see its log message above")

    return enqueue


@cache
def _get_primary_context(cuda: Any) -> Any:
    """Return the context that torch and the kernels also use.

    It is never released: pycuda's `detach` leaves a primary context pushed on the thread.
    """
    cuda.init()
    return cuda.Device(0).retain_primary_context()


@contextmanager
def _use_primary_context(cuda: Any) -> Iterator[None]:
    try:
        context = _get_primary_context(cuda)
        context.push()
        try:
            yield
        finally:
            context.pop()
    except cuda.Error as error:
        raise BackendError(f"CUDA failed: {error}") from error
