"""Packs the records that the crop kernel reads. csrc/windows.h declares them."""

import math
import struct
from typing import Any, NamedTuple

import numpy as np

from edge_tracker.core.crops import CropTransform, find_resize_origin, get_supersampling
from edge_tracker.core.errors import InputError
from edge_tracker.core.frames import PixelFormat, get_image_shape
from edge_tracker.core.host_frames import has_nearest_chroma
from edge_tracker.core.network_crops import Gain

FRAME_RECORD, WINDOW_RECORD = struct.Struct("<3Q4i2B6x"), struct.Struct("<48s9f2h")
CROP_RECORD = struct.Struct("<88s88sQ")
UNCHANGED, CONSTANT, GREY, BGR, YUYV, NV12 = range(6)
ELEMENT_TYPES = tuple(map(np.dtype, ("u1", "u2", "i2", "f2", "f4", "f8")))

_MAX_STRIDE = 2**31 - 1


class DeviceArray(NamedTuple):
    address: int
    shape: tuple[int, ...]
    # In bytes.
    strides: tuple[int, ...]
    dtype: np.dtype[Any]


class FrameLayout:
    """Where each channel of a frame's pixels is. `shape` is that of the grey or BGR image."""

    def __init__(self, array: DeviceArray, pixel_format: PixelFormat, name: str = "frame") -> None:
        address, buffer_shape, strides, self.dtype = array
        self.shape = shape = get_image_shape(buffer_shape, self.dtype, pixel_format, name)
        if self.dtype not in ELEMENT_TYPES:
            raise InputError(f"{name} must hold uint8, 16-bit or float pixels; got {self.dtype}")
        if any(x % self.dtype.itemsize for x in (address, *strides)):
            raise InputError(
                f"{name}'s address and strides must be multiples of {self.dtype.itemsize} bytes; "
                f"got address {address:#x} and strides {strides}"
            )
        row_stride, column_stride, channel_stride = (*strides, 0)[:3]
        if max(abs(row_stride), abs(column_stride)) > _MAX_STRIDE:
            raise InputError(f"{name}'s strides must be at most {_MAX_STRIDE}; got {strides}")
        if pixel_format in ("nv12", "yuyv"):
            layout = NV12 if pixel_format == "nv12" else YUYV
            u_offset = shape[0] * row_stride if layout == NV12 else channel_stride
            offsets = [0, u_offset, u_offset + column_stride]
        else:
            layout = BGR if shape[2:] == (3,) else GREY
            offsets = [0, channel_stride, 2 * channel_stride][:: 1 if pixel_format == "bgr" else -1]
        self._is_8_bit_nv12 = layout == NV12 and self.dtype == np.uint8
        self.record = FRAME_RECORD.pack(
            *(address + offset for offset in offsets),
            *(row_stride, column_stride, shape[1], shape[0]),
            *(layout, ELEMENT_TYPES.index(self.dtype)),
        )

    def pack_window(self, transform: CropTransform, gain: Gain, size: int) -> bytes:
        """Select the same sampling as the host does for this window."""
        x, y, x_axis, y_axis = transform
        supersampling, max_offset = get_supersampling(transform), math.inf
        if supersampling == 2 and find_resize_origin(self.shape, transform, size):
            max_offset = (size - 1 / x_axis[0]) / 2
        is_nearest = self._is_8_bit_nv12 and has_nearest_chroma(transform, gain)
        return WINDOW_RECORD.pack(
            self.record, x, y, *x_axis, *y_axis, *gain, max_offset, supersampling, is_nearest
        )


def pack_constant_window(value: int) -> bytes:
    frame = FRAME_RECORD.pack(*[0] * 7, CONSTANT, 0)
    return WINDOW_RECORD.pack(frame, *[0] * 6, value, 0, 0, 0, 0)


def pack_crop(colour: bytes = b"", thermal: bytes = b"", copy_address: int = 0) -> bytes:
    """An empty window leaves that camera's channels of the crop unchanged."""
    return CROP_RECORD.pack(colour, thermal, copy_address)
