"""PyTorch on a GPU, replayed from CUDA graphs. It serves a machine that has no TensorRT."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace

import numpy as np
import torch
from torch import Tensor

from edge_tracker.backends.cuda_device import NON_BLOCKING_FLAG, Allocation, CudaDevice, Launch
from edge_tracker.backends.device_runner import DeviceRunner, TensorSpec, use_new_device
from edge_tracker.backends.torch_graphs import convert_to_fp16, describe_tensors, run_graph
from edge_tracker.core.errors import BackendError
from edge_tracker.core.signature import TEMPLATE_GRAPH
from edge_tracker.models.graphs import GraphModule, create_graph_modules
from edge_tracker.models.network import Network

# The streams of closed devices, by GPU index. They are never destroyed, because torch's allocator
# caches memory by stream.
_idle_streams: defaultdict[int, list[int]] = defaultdict(list)


class TorchDevice(CudaDevice):
    """torch's current GPU. Its CUDA graphs share one pool of memory for their activations."""

    def __init__(self) -> None:
        super().__init__()
        index, self._pool = torch.cuda.current_device(), torch.cuda.graph_pool_handle()
        self._context = self.call("cuDevicePrimaryCtxRetain", self.call("cuDeviceGet", index))
        # `torch.cuda.Stream()` cycles through 32 shared streams. Another user's work on this one
        # would be captured, and resetting their graph would free this one's cuBLAS workspace.
        try:
            self.stream = _idle_streams[index].pop()
        except IndexError:
            with self.activate():
                self.stream = int(self.call("cuStreamCreate", NON_BLOCKING_FLAG))
        self.resources.callback(_idle_streams[index].append, self.stream)
        self.torch_stream = torch.cuda.ExternalStream(self.stream, index)

    @contextmanager
    def activate(self) -> Iterator[None]:
        # On a new thread, torch has not yet made a context current.
        self.call("cuCtxPushCurrent", self._context)
        try:
            yield
        except torch.OutOfMemoryError as error:
            raise BackendError("CUDA failed: out of memory; free some GPU memory") from error
        finally:
            self.call("cuCtxPopCurrent")

    def _allocate_device(self, byte_count: int) -> Allocation:
        with torch.cuda.stream(self.torch_stream):
            tensors = [torch.empty(byte_count, dtype=torch.uint8, device="cuda")]
        return Allocation(tensors[0].data_ptr(), tensors.clear)

    def _allocate_host(self, byte_count: int) -> Allocation:
        tensors = [torch.empty(byte_count, dtype=torch.uint8, device="cpu", pin_memory=True)]
        return Allocation(tensors[0].data_ptr(), tensors.clear, tensors[0].numpy())

    def _capture(self, enqueue: Launch) -> Launch:
        """Capture through torch, whose allocator must reserve the graph's activations."""
        graph = torch.cuda.CUDAGraph()
        # Even a failed graph is kept, as its reset frees the workspace that earlier ones use.
        self.resources.callback(graph.reset)
        with torch.cuda.stream(self.torch_stream):
            graph.capture_begin(pool=self._pool, capture_error_mode="thread_local")
            try:
                enqueue()
            finally:
                graph.capture_end()
        # The networks draw no random numbers, so `replay` would only add a switch of streams.
        return partial(self.call, "cuGraphLaunch", graph.raw_cuda_graph_exec(), self.stream)


def open_cuda_network(
    network: Network, graphs: Sequence[str], *, is_fp16: bool, max_batch_size: int
) -> dict[str, DeviceRunner]:
    """Take ownership of `network`, and return a runner for each of `graphs`."""
    device, runners = TorchDevice(), {}
    with use_new_device(device), torch.cuda.stream(device.torch_stream):
        network.reparameterise()
        if is_fp16:
            convert_to_fp16(network)
        modules = create_graph_modules(network.cuda())
        # A CUDA graph holds no reference to the weights that it reads.
        device.resources.callback(modules.clear)
        for name, specs in describe_tensors(modules, graphs, is_fp16=is_fp16).items():
            bind = partial(_bind_graph, device, modules[name], specs, is_fp16)
            batch_size = 1 if name == TEMPLATE_GRAPH else max_batch_size
            runners[name] = DeviceRunner(device, specs, bind, batch_size)
    return runners


def _bind_graph(
    device: TorchDevice,
    graph: GraphModule,
    specs: Mapping[str, TensorSpec],
    is_fp16: bool,
    row_count: int,
    addresses: Mapping[str, int],
) -> Launch:
    inputs, outputs = (
        [
            _wrap_address(addresses[x], (row_count, *specs[x].row_shape), specs[x].dtype)
            for x in names
        ]
        for names in (graph.signature.inputs, graph.signature.outputs)
    )

    def enqueue() -> None:
        with torch.cuda.stream(device.torch_stream), torch.inference_mode():
            for output, value in zip(outputs, run_graph(graph, inputs, is_fp16), strict=True):
                output.copy_(value)

    return enqueue


def _wrap_address(address: int, shape: tuple[int, ...], dtype: np.dtype[np.generic]) -> Tensor:
    interface = {"shape": shape, "typestr": dtype.str, "data": (address, False), "version": 2}
    return torch.as_tensor(SimpleNamespace(__cuda_array_interface__=interface), device="cuda")
