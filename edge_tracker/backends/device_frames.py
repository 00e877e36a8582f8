"""A frame in device memory, of which only samples and crops ever reach the host."""

from typing import Any

import numpy as np

from edge_tracker import kernels
from edge_tracker.backends.array_interfaces import import_array
from edge_tracker.backends.crop_windows import CROP_RECORD, FrameLayout, pack_crop
from edge_tracker.backends.cuda_device import CudaDevice
from edge_tracker.core.crops import CropTransform
from edge_tracker.core.errors import BackendError, InputError
from edge_tracker.core.frames import PixelFormat
from edge_tracker.core.images import Image
from edge_tracker.core.network_crops import Gain


class DeviceFrame:
    """A `FrameView`. Work that is queued after its creation waits for the frame's producer."""

    is_on_device = True

    def __init__(
        self, buffer: Any, pixel_format: PixelFormat, device: CudaDevice, name: str
    ) -> None:
        if not kernels.is_available():
            raise BackendError(
                f"{name} is on the GPU, which needs the CUDA kernels; reinstall with nvcc on the "
                "PATH, or copy it to the host"
            )
        with device.activate():
            array, self._owner = import_array(buffer, device, name)
            self.layout = FrameLayout(array, pixel_format, name)
            if not device.can_access(array.address):
                raise InputError(
                    f"{name} must be on the tracker's GPU, in its primary CUDA context; "
                    f"address {array.address:#x} is not"
                )
        self._device, self.shape, self.dtype = device, self.layout.shape, self.layout.dtype

    def __getitem__(self, index: tuple[slice, slice]) -> Image:
        rows, columns = (range(length)[x] for length, x in zip(self.shape, index, strict=False))
        shape, device = (len(rows), len(columns), *self.shape[2:]), self._device
        if not rows or not columns:
            return np.empty(shape, self.dtype)
        with device.activate():
            address = device.get_scratch(len(rows) * len(columns) * 3 * 4)
            kernels.sample(self.layout.record, rows, columns, address, stream=device.stream)
            return device.read(address, shape, np.float32).astype(self.dtype, copy=False)

    def render_window(self, transform: CropTransform, gain: Gain, size: int) -> Image:
        record, device = pack_crop(self.layout.pack_window(transform, gain, size)), self._device
        with device.activate():
            address = device.get_scratch(CROP_RECORD.size + size * size * 3)
            device.upload(address, np.frombuffer(record, np.uint8))
            crop_address = address + CROP_RECORD.size
            kernels.crop(address, crop_address, (1, size, size, 3), stream=device.stream)
            return device.read(crop_address, (size, size, 3), np.uint8)
