"""Frames in other pixel formats than BGR, and the view through which any frame is read."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Literal, Protocol, get_args

import numpy as np

from edge_tracker.core.errors import InputError
from edge_tracker.core.images import Image, validate_layout

PixelFormat = Literal["bgr", "rgb", "rgba", "nv12", "yuyv"]

# DLPack's kDLCUDA and kDLCUDAManaged.
_DLPACK_GPU_TYPES = (2, 13)
_BUFFER_SHAPES = {
    "rgb": "(height, width, 3)",
    "rgba": "(height, width, 4)",
    "nv12": "(height * 3 / 2, width), with an even height and width",
    "yuyv": "(height, width, 2), with an even width",
}


@dataclass(frozen=True, eq=False)
class Frame:
    """A buffer and its pixel format. Only the pixels around a target are ever converted.

    `buffer` is a numpy array, or has `__cuda_array_interface__` or `__dlpack__`, with any row
    pitch. Its shape is (height * 3 / 2, width) for "nv12", (height, width, 2) for "yuyv", and
    (height, width, channels) for the others.
    """

    buffer: Any
    format: PixelFormat = "bgr"

    def __post_init__(self) -> None:
        if self.format not in get_args(PixelFormat):
            choices = ", ".join(get_args(PixelFormat))
            raise InputError(f"format must be one of {choices}; got {self.format!r}")


# What a user may pass: a numpy array, a `Frame`, or an array on the GPU.
FrameLike = Image | Frame | Any


class FrameView(Protocol):
    """A validated frame that reads like a grey, BGR or BGRA numpy array, which is itself one."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype[Any]: ...

    def __getitem__(self, index: tuple[slice, slice], /) -> Image:
        """Return rows and columns, with positive steps, on the host. Others are not read."""


class HostFrameView(ABC):
    """A frame that is its own `FrameView`, such as a decoded frame that converts on demand."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @abstractmethod
    def __getitem__(self, index: tuple[slice, slice], /) -> Image: ...


def unpack_frame(frame: FrameLike) -> tuple[Any, PixelFormat]:
    return (frame.buffer, frame.format) if isinstance(frame, Frame) else (frame, "bgr")


def is_device_array(buffer: Any) -> bool:
    if hasattr(buffer, "__dlpack_device__"):
        return buffer.__dlpack_device__()[0] in _DLPACK_GPU_TYPES
    return hasattr(buffer, "__cuda_array_interface__")


def get_image_shape(
    shape: tuple[int, ...], dtype: np.dtype[Any], pixel_format: PixelFormat, name: str
) -> tuple[int, ...]:
    """Validate a buffer's `shape` and `dtype`, and return the shape of its grey or BGR image."""
    if pixel_format == "bgr":
        validate_layout(shape, dtype, name)
        return (*shape[:2], 3) if shape[2:] in ((3,), (4,)) else shape[:2]
    height, width = (*shape, 0, 0)[:2]
    if pixel_format == "nv12":
        is_valid = shape[2:] in ((), (1,)) and height % 3 == width % 2 == 0
        height = height // 3 * 2
    elif pixel_format == "yuyv":
        is_valid = shape[2:] == (2,) and width % 2 == 0
    else:
        is_valid = shape[2:] == (len(pixel_format),)
    if not (is_valid and height and width):
        raise InputError(
            f"{name} in format {pixel_format} must have the shape {_BUFFER_SHAPES[pixel_format]}; "
            f"got shape {shape}"
        )
    if pixel_format in ("nv12", "yuyv") and dtype not in (np.uint8, np.uint16):
        raise InputError(f"{name} in format {pixel_format} must hold uint8 or uint16; got {dtype}")
    validate_layout((height, width, 3), dtype, name)
    return height, width, 3


def is_on_device(frame: FrameView | None) -> bool:
    """Return whether slicing `frame` waits for a copy from the GPU."""
    return getattr(frame, "is_on_device", False)
