"""Describes a network's input crop, and renders it on the host."""

from typing import NamedTuple

import cv2
import numpy as np

from edge_tracker.core.crops import PADDING_VALUE, CropTransform, crop_image
from edge_tracker.core.frames import FrameView
from edge_tracker.core.images import Image, convert_to_bgr, convert_to_grey, scale_to_uint8


class Gain(NamedTuple):
    """Maps `black_level` to 0 and `black_level + extent` to 255. A negative extent inverts."""

    black_level: float
    extent: float

    @property
    def padding_value(self) -> float:
        return self.black_level + self.extent * PADDING_VALUE / 255


UNIT_GAIN = Gain(0.0, 255.0)


class CameraWindow(NamedTuple):
    """One camera's part of a crop. `transform` is in the pixels of `frame`."""

    frame: FrameView
    transform: CropTransform
    gain: Gain = UNIT_GAIN


# A window, or the constant value (0 to 255) that replaces an absent camera.
CameraSource = CameraWindow | int


def render_crop(size: int, colour: CameraSource, thermal: CameraSource | None = None) -> Image:
    """Return a uint8 batch of one: BGR, and then thermal unless `thermal` is None."""
    crop = convert_to_bgr(render_window(colour, size))
    if thermal is not None:
        crop = cv2.cvtColor(crop, cv2.COLOR_BGR2BGRA)
        crop[..., 3] = convert_to_grey(render_window(thermal, size))
    return crop[None]


def render_window(source: CameraSource, size: int) -> Image:
    """Return one camera's uint8 crop, which is grey, BGR or BGRA."""
    if isinstance(source, int):
        return np.full((size, size), source, np.uint8)
    # A view may have a cheaper way than converting every pixel under the crop.
    if render := getattr(source.frame, "render_window", None):
        return render(source.transform, source.gain, size)
    return resample(source, size)


def resample(window: CameraWindow, size: int) -> Image:
    """Return a uint8 crop from a slice of the window's frame."""
    frame, transform, gain = window
    if gain == UNIT_GAIN and frame.dtype == np.uint8:
        return crop_image(frame, transform, size)
    values = crop_image(frame, transform, size, padding_value=gain.padding_value, as_float=True)
    return scale_to_uint8(values, *gain, PADDING_VALUE)
