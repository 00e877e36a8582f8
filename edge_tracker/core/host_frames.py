"""Host frames in other formats than BGR. They convert only the pixels that are read."""

from abc import abstractmethod

import cv2
import numpy as np

from edge_tracker.core.crops import CropTransform, crop_image, find_region
from edge_tracker.core.errors import InputError
from edge_tracker.core.frames import (
    FrameLike,
    FrameView,
    HostFrameView,
    get_image_shape,
    is_device_array,
    unpack_frame,
)
from edge_tracker.core.images import Image, validate_layout
from edge_tracker.core.network_crops import UNIT_GAIN, CameraWindow, Gain, render_window, resample
from edge_tracker.core.yuv import NEUTRAL_CHROMA, convert_yuv_to_bgr

# Above this many frame pixels to a crop pixel, converting after resampling is the faster order.
_MAX_CONVERTED_SCALE = 3.0
# Added to a position before its chroma is selected, so that rounding errors decide no tie.
_CHROMA_BIAS = 0.013


def open_host_frame(frame: FrameLike, name: str = "frame") -> FrameView:
    """Validate the user's argument `name`, without copying its pixels."""
    if isinstance(frame, HostFrameView):
        validate_layout(frame.shape, frame.dtype, name)
        return frame
    buffer, pixel_format = unpack_frame(frame)
    if not isinstance(buffer, np.ndarray):
        buffer = _convert_to_array(buffer, name)
    if pixel_format == "bgr":
        validate_layout(buffer.shape, buffer.dtype, name)
        return buffer
    shape = get_image_shape(buffer.shape, buffer.dtype, pixel_format, name)
    if pixel_format == "nv12":
        return _Nv12Frame(buffer[..., 0] if buffer.ndim == 3 else buffer, shape)
    return _YuyvFrame(buffer, shape) if pixel_format == "yuyv" else _RgbFrame(buffer, shape)


def has_nearest_chroma(transform: CropTransform, gain: Gain) -> bool:
    """Return whether a crop of an 8-bit NV12 frame resamples only the luma."""
    _, _, (xx, xy), (yx, yy) = transform
    return min(xx, yy) > _MAX_CONVERTED_SCALE and xy == yx == 0 and gain == UNIT_GAIN


def _convert_to_array(buffer: FrameLike, name: str) -> Image:
    if is_device_array(buffer):
        raise InputError(
            f"{name} is on the GPU, which needs the tensorrt backend, or the torch backend on a "
            "GPU; select one of those, or copy it to the host"
        )
    if not hasattr(buffer, "__dlpack__"):
        raise InputError(
            f"{name} must be a numpy array, a Frame or an array on the GPU; "
            f"got {type(buffer).__name__}"
        )
    try:
        return np.from_dlpack(buffer)
    except (BufferError, RuntimeError) as error:
        raise InputError(f"{name} cannot be read through DLPack: {error}") from error


class _ConvertedFrame(HostFrameView):
    def __init__(self, buffer: Image, shape: tuple[int, ...]) -> None:
        self._buffer, self.shape, self.dtype = buffer, shape, buffer.dtype


class _RgbFrame(_ConvertedFrame):
    def __getitem__(self, index: tuple[slice, slice]) -> Image:
        return self._buffer[index][..., 2::-1]

    def render_window(self, transform: CropTransform, gain: Gain, size: int) -> Image:
        crop = render_window(CameraWindow(self._buffer, transform, gain), size)
        return cv2.cvtColor(crop, cv2.COLOR_RGB2BGR)


class _YuvFrame(_ConvertedFrame):
    def __getitem__(self, index: tuple[slice, slice]) -> Image:
        rows, columns = (range(length)[x] for length, x in zip(self.shape, index, strict=False))
        if not rows or not columns:
            return np.empty((len(rows), len(columns), 3), self.dtype)
        if self.dtype == np.uint8 and rows.step == columns.step == 1:
            top, left = rows.start & ~1, columns.start & ~1
            region = self._convert_region(top, rows.stop + 1 & ~1, left, columns.stop + 1 & ~1)
            return region[
                rows.start - top : rows.stop - top, columns.start - left : columns.stop - left
            ]
        luma, chroma_rows = self._get_planes(index, np.array(rows))
        pair_columns = np.array(columns) & ~1
        u, v = (chroma_rows.take(pair_columns + offset, 1) for offset in (0, 1))
        return convert_yuv_to_bgr(luma, u, v)

    @abstractmethod
    def _convert_region(self, top: int, bottom: int, left: int, right: int) -> Image:
        """Return the BGR pixels of an 8-bit region whose bounds are even."""

    @abstractmethod
    def _get_planes(self, index: tuple[slice, slice], rows: Image) -> tuple[Image, Image]:
        """Return the luma at `index`, and the interleaved chroma of the whole `rows`."""


class _YuyvFrame(_YuvFrame):
    def _convert_region(self, top: int, bottom: int, left: int, right: int) -> Image:
        return cv2.cvtColor(self._buffer[top:bottom, left:right], cv2.COLOR_YUV2BGR_YUYV)

    def _get_planes(self, index: tuple[slice, slice], rows: Image) -> tuple[Image, Image]:
        return self._buffer[index][..., 0], self._buffer[index[0], :, 1]


class _Nv12Frame(_YuvFrame):
    def __init__(self, buffer: Image, shape: tuple[int, ...]) -> None:
        super().__init__(buffer, shape)
        self._luma, self._chroma = buffer[: shape[0]], buffer[shape[0] :]

    def render_window(self, transform: CropTransform, gain: Gain, size: int) -> Image:
        if self.dtype != np.uint8 or not has_nearest_chroma(transform, gain):
            return resample(CameraWindow(self, transform, gain), size)
        # The padding value's luma is the padding value itself.
        luma = crop_image(self._luma, transform, size)
        return convert_yuv_to_bgr(luma, self._sample_chroma(transform, size))

    def _sample_chroma(self, transform: CropTransform, size: int) -> Image:
        """Return the interleaved U and V that are nearest to each pixel of a crop."""
        left, top, right, bottom = (x // 2 for x in find_region(transform, size))
        region = self._chroma[top : bottom + 1, 2 * left : 2 * right + 2]
        if not region.size:
            return np.full((size, size, 2), NEUTRAL_CHROMA, np.uint8)
        (x, y, (x_scale, _), (_, y_scale)), start = transform, (1 - size) / 2
        crop_to_region = [
            [x_scale / 2, 0, (x + start * x_scale + _CHROMA_BIAS) / 2 - left - 0.5],
            [0, y_scale / 2, (y + start * y_scale + _CHROMA_BIAS) / 2 - top - 0.5],
        ]
        return cv2.warpAffine(
            region.reshape(len(region), -1, 2),
            np.array(crop_to_region),
            (size, size),
            flags=cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP,
            borderValue=(NEUTRAL_CHROMA,) * 2,
        )

    def _convert_region(self, top: int, bottom: int, left: int, right: int) -> Image:
        luma, chroma = self._luma[top:bottom, left:right], self._chroma[top // 2 : bottom // 2]
        return cv2.cvtColor(np.concatenate([luma, chroma[:, left:right]]), cv2.COLOR_YUV2BGR_NV12)

    def _get_planes(self, index: tuple[slice, slice], rows: Image) -> tuple[Image, Image]:
        return self._luma[index], self._chroma[rows // 2]
