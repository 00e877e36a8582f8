"""Runs one graph on a GPU, for any backend. Each call replays one CUDA graph."""

import math
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edge_tracker import kernels
from edge_tracker.backends.crop_windows import CROP_RECORD
from edge_tracker.backends.cuda_device import CudaDevice, Launch
from edge_tracker.backends.slots import Slot
from edge_tracker.core import signature
from edge_tracker.core.errors import InputError
from edge_tracker.core.signature import CROP, Arrays

# Tracking never copies these between the host and the device.
_RESIDENT_TENSORS = (*signature.TEMPLATE_INPUTS, signature.MAPS)


class TensorSpec(NamedTuple):
    row_shape: tuple[int, ...]
    dtype: np.dtype[Any]
    is_input: bool

    @property
    def row_size(self) -> int:
        return math.prod(self.row_shape) * self.dtype.itemsize


# Takes a batch size and each tensor's address, and returns a function that enqueues the network.
Binder = Callable[[int, Mapping[str, int]], Launch]


class DeviceRunner:
    """A CUDA graph has fixed shapes, so batches are padded to a power of 2.

    `run` takes and returns every tensor on the host. Tracking calls `launch` instead, after it has
    filled `host`, `windows` and the templates.
    """

    def __init__(
        self, device: CudaDevice, specs: Mapping[str, TensorSpec], bind: Binder, max_batch_size: int
    ) -> None:
        self.device, self.specs = device, specs
        self.addresses: dict[str, int] = {}
        # Page-locked arrays. The CUDA graph copies them, except the crops.
        self.host: dict[str, NDArray[Any]] = {}
        self._copied_names: list[str] = []
        self._bound_slots: dict[tuple[str, int], Slot] = {}
        batch_sizes = [1 << x for x in range(_ceil_log2(max_batch_size) + 1)]
        for name, spec in specs.items():
            self._allocate_tensor(name, spec, batch_sizes[-1])
        # The crop kernel's records. One that is all zeros leaves its crop unchanged.
        self._windows, _ = device.allocate_pinned(batch_sizes[-1] * CROP_RECORD.size)
        self._windows.fill(0)
        self._window_address = device.allocate(self._windows.nbytes)
        self._launches = [device.create_launch(self._create_enqueue(bind, x)) for x in batch_sizes]
        device.retain()
        self._finaliser = weakref.finalize(self, device.release)

    def run(self, inputs: Arrays) -> Arrays:
        if not self._finaliser.alive:
            raise InputError("the runner is closed")
        row_count, device = len(inputs[CROP]), self.device
        self._bound_slots.clear()
        with device.activate():
            for name, spec in self.specs.items():
                if spec.is_input and name in self.host:
                    self.host[name][:row_count] = inputs[name]
                elif spec.is_input:
                    array = np.empty((row_count, *spec.row_shape), spec.dtype)
                    array[:] = inputs[name]
                    device.upload(self.addresses[name], array)
            self.upload_crops(row_count)
            self.launch(row_count)
            outputs = dict(self.get_outputs(row_count))
            for name, (row_shape, dtype, is_input) in self.specs.items():
                if not is_input and name not in outputs:
                    outputs[name] = device.read(
                        self.addresses[name], (row_count, *row_shape), dtype
                    )
        return outputs

    def close(self) -> None:
        # Views of page-locked memory do not keep it allocated.
        self._launches, self.host, self._bound_slots = [], {}, {}
        self._windows = np.empty(0, np.uint8)
        self._finaliser()

    def upload_crops(self, row_count: int) -> None:
        self.device.upload(self.addresses[CROP], self.host[CROP][:row_count])

    def copy_slot(self, name: str, row: int, slot: Slot) -> None:
        row_size = self.specs[name].row_size
        self.device.copy(self.addresses[name] + row * row_size, slot.address, row_size)

    def bind_template(self, name: str, row: int, slot: Slot) -> None:
        """Copy `slot` into a row of the input `name`, unless it is there from an earlier frame."""
        if self._bound_slots.get((name, row)) is not slot and name in self.specs:
            self.copy_slot(name, row, slot)
            self._bound_slots[name, row] = slot

    def launch(self, row_count: int, windows: bytes = b"") -> None:
        """Run the crop kernel on the records in `windows` and then the network, and wait."""
        index = _ceil_log2(row_count)
        # Padding rows must not read the frames of an earlier batch.
        records = windows.ljust(CROP_RECORD.size << index, b"\0")
        self._windows.data[: len(records)] = records
        self._launches[index]()
        self.device.synchronize()

    def get_outputs(self, row_count: int) -> Arrays:
        """Return copies of the outputs that the CUDA graph has downloaded."""
        names = (name for name in self.host if not self.specs[name].is_input)
        return {name: self.host[name][:row_count].copy() for name in names}

    def _allocate_tensor(self, name: str, spec: TensorSpec, row_count: int) -> None:
        device, byte_count = self.device, row_count * spec.row_size
        if name not in _RESIDENT_TENSORS:
            memory, mapped_address = device.allocate_pinned(byte_count)
            self.host[name] = memory.view(spec.dtype).reshape(row_count, *spec.row_shape)
            self.host[name].fill(1)  # Padding rows are run too, and sizes must be positive.
            # An integrated GPU does not cache page-locked memory, so only small tensors stay there.
            if device.is_integrated and name not in (CROP, signature.MASK):
                self.addresses[name] = mapped_address
                return
            if name != CROP:
                self._copied_names.append(name)
        self.addresses[name] = device.allocate(byte_count)

    def _create_enqueue(self, bind: Binder, row_count: int) -> Launch:
        # The closure does not hold `self`, so an unclosed runner is freed with its last reference.
        device, enqueue_network = self.device, bind(row_count, self.addresses)
        copies = [
            (self.specs[name].is_input, self.host[name][:row_count], self.addresses[name])
            for name in self._copied_names
        ]
        windows, window_address = (
            self._windows[: row_count * CROP_RECORD.size],
            self._window_address,
        )
        crop_address, crop_shape = self.addresses[CROP], (row_count, *self.specs[CROP].row_shape)

        def enqueue() -> None:
            if kernels.is_available():
                device.upload(window_address, windows)
                kernels.crop(window_address, crop_address, crop_shape, stream=device.stream)
            for is_input, host, address in copies:
                if is_input:
                    device.upload(address, host)
            enqueue_network()
            for is_input, host, address in copies:
                if not is_input:
                    device.download(host, address)

        return enqueue


@contextmanager
def use_new_device(device: CudaDevice) -> Iterator[None]:
    """Activate `device` to create its runners. If that fails, free all that they allocated."""
    device.retain()
    try:
        with device.activate():
            yield
    except BaseException:
        device.close()
        raise
    device.release()


def _ceil_log2(value: int) -> int:
    return (value - 1).bit_length()
