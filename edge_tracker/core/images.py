"""Pixel formats: validation and conversion."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from edge_tracker.core.errors import InputError

Image = NDArray[Any]
# The primary frame, in whose pixels boxes are given, and the second camera's thermal frame.
FramePair = tuple[Image, Image | None]

MAX_FRAME_SIZE = 16384


def validate_layout(shape: tuple[int, ...], dtype: np.dtype[Any], name: str) -> None:
    """Raise InputError unless such an image can be cropped and converted to BGR."""
    if len(shape) < 2 or shape[2:] not in ((), (1,), (3,), (4,)) or 0 in shape:
        raise InputError(f"{name} must be a grey, BGR or BGRA image; got shape {shape}")
    if dtype.kind != "f" and dtype not in (np.uint8, np.uint16, np.int16):
        raise InputError(f"{name} must hold uint8, 16-bit or float pixels; got {dtype}")
    if max(shape) > MAX_FRAME_SIZE:
        raise InputError(
            f"{name} must be at most {MAX_FRAME_SIZE} pixels wide and high; got shape {shape}"
        )


def drop_alpha(image: Image) -> Image:
    """Return a view of a grey, BGR or BGRA image that has no alpha channel."""
    return image[..., :3] if image.ndim == 3 else image


def scale_to_uint8(values: Image, black_level: float, extent: float, nan_value: int = 0) -> Image:
    """Map the float32 `values` from `black_level` to `black_level + extent` onto 0 to 255."""
    scaled = np.nan_to_num((values - black_level) * np.float32(255 / extent), nan=nan_value)
    return scaled.clip(0, 255).round().astype(np.uint8)


def convert_to_uint8(image: Image) -> Image:
    """Stretch other types to their own range, as thermal cameras use little of their 16 bits."""
    if image.dtype == np.uint8:
        return image
    values = image.astype(np.float32)
    sample = drop_alpha(values[:: len(values) // 64 + 1])
    finite = sample[np.isfinite(sample)]
    # A few dead pixels must not set the range.
    low, high = np.percentile(finite, (0.05, 99.95)).tolist() if finite.size else (0, 0)
    return scale_to_uint8(values, low, high - low or 1)


def convert_to_bgr(image: Image) -> Image:
    if image.ndim == 2 or image.shape[2] == 1:
        return cv2.cvtColor(image, cv2.COLOR_GRAY2BGR)
    return image if image.shape[2] == 3 else cv2.cvtColor(image, cv2.COLOR_BGRA2BGR)


def convert_to_grey(image: Image) -> Image:
    if image.ndim == 2 or image.shape[2] == 1:
        return image.reshape(image.shape[:2])
    return cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)
