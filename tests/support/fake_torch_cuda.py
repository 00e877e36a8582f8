"""The CUDA side of torch, on `fake_cuda` streams and memory. Operators run on the CPU."""

import itertools
import weakref
from collections import defaultdict
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace

import torch

from edge_tracker.backends import gpu, torch_cuda
from edge_tracker.models.network import Network
from support.fake_cuda import Error


class CUDAGraph:
    def __init__(self, library):
        self._library, self._device = library, library.device
        self._stream = self._executable = None

    def capture_begin(self, pool=None, capture_error_mode="global"):
        self._stream = self._library.current_stream
        self._device._begin_capture(self._stream, capture_error_mode)

    def capture_end(self):
        try:
            self._executable = self._device._end_capture(self._stream)
        except Error as error:
            raise RuntimeError(f"CUDA error: {error}") from None
        self._executable.stream = self._stream

    def raw_cuda_graph_exec(self):
        return self._executable

    def reset(self):
        """This frees the capture stream's cuBLAS workspace, which its other graphs also use."""
        for graph in list(self._device.handles):
            if self._stream and getattr(graph, "stream", None) == self._stream:
                self._device.handles.remove(graph)
        self._stream = None

    __del__ = reset


class Library:
    """Replaces the `torch` module in `torch_cuda`."""

    def __init__(self, device):
        self.device, self.current_stream = device, None
        self.cuda = SimpleNamespace(
            CUDAGraph=partial(CUDAGraph, self),
            ExternalStream=lambda handle, index: SimpleNamespace(cuda_stream=handle),
            current_device=lambda: 0,
            graph_pool_handle=itertools.count().__next__,
            stream=self._use_stream,
        )

    def __getattr__(self, name):
        return getattr(torch, name)

    def empty(self, byte_count, *, dtype, device, pin_memory=False):
        assert (dtype, pin_memory) == (torch.uint8, device == "cpu")
        block = self.device.allocate(byte_count, is_pinned=pin_memory)
        block.stream = self.device.streams.get(self.current_stream)
        return _Tensor(block)

    def as_tensor(self, source, *, device):
        fields = source.__cuda_array_interface__
        array = self.device.get_array(fields["data"][0], fields["shape"], fields["typestr"])
        return torch.from_numpy(array)

    @contextmanager
    def _use_stream(self, stream):
        previous, self.current_stream = self.current_stream, stream.cuda_stream
        try:
            yield
        finally:
            self.current_stream = previous


class _Tensor:
    def __init__(self, block):
        self.data_ptr = partial(int, block)
        self.numpy = partial(block.device.get_array, block.address, len(block), "u1")
        weakref.finalize(self, block.free)


def install_fake_torch_cuda(monkeypatch, device):
    bind_graph = torch_cuda._bind_graph

    def bind_deferred_graph(torch_device, *arguments):
        stream = device.streams[torch_device.stream]
        return partial(stream.submit, bind_graph(torch_device, *arguments))

    monkeypatch.setattr(gpu, "is_torch_usable", lambda: True)
    monkeypatch.setattr(Network, "cuda", lambda network: network)
    monkeypatch.setattr(torch_cuda, "torch", Library(device))
    monkeypatch.setattr(torch_cuda, "_idle_streams", defaultdict(list))
    monkeypatch.setattr(torch_cuda, "_bind_graph", bind_deferred_graph)
