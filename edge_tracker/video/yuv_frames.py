"""Reads regions of a decoder's planar 4:2:0 frames."""

import threading
from functools import lru_cache

import av
import numpy as np
from av.video.plane import VideoPlane
from av.video.reformatter import ColorRange, VideoReformatter

from edge_tracker.core.frames import HostFrameView
from edge_tracker.core.images import Image

# Regions are aligned to this grid, so that they come in few sizes, each with its own converter.
_TILE_SIZE = 64


class LazyBgrFrame(HostFrameView):
    """Converts only the regions that are read, to the values that the whole frame would give."""

    def __init__(self, frame: av.VideoFrame) -> None:
        self.shape, self.dtype = (frame.height, frame.width, 3), np.dtype(np.uint8)
        self._frame, self._converted_count = frame, 0
        # The last converted region, with its left and top.
        self._region, self._left, self._top = np.empty((0, 0, 3), np.uint8), 0, 0

    def __getitem__(self, index: tuple[slice, slice], /) -> Image:
        rows, columns = (range(length)[x] for length, x in zip(self.shape, index, strict=False))
        if not rows or not columns:
            return np.empty((len(rows), len(columns), 3), np.uint8)
        height, width = self._region.shape[:2]
        if not (
            self._top <= rows.start
            and self._left <= columns.start
            and rows.stop <= self._top + height
            and columns.stop <= self._left + width
        ):
            self._convert_region(rows, columns)
        return self._region[
            rows.start - self._top : rows.stop - self._top : rows.step,
            columns.start - self._left : columns.stop - self._left : columns.step,
        ]

    def _convert_region(self, rows: range, columns: range) -> None:
        frame = self._frame
        top, left = (x.start // _TILE_SIZE * _TILE_SIZE for x in (rows, columns))
        bottom, right = (-(-x.stop // _TILE_SIZE) * _TILE_SIZE for x in (rows, columns))
        self._converted_count += (bottom - top) * (right - left)
        # With many targets or a large one, converting everything once is faster.
        if 2 * self._converted_count > frame.width * frame.height:
            left, top = 0, 0
        else:
            frame = copy_region(
                frame, left, top, min(right, frame.width), min(bottom, frame.height)
            )
        reformatter = _get_reformatter(frame.width, frame.height, threading.get_ident())
        plane = reformatter.reformat(frame, format="bgr24", threads=1).planes[0]
        self._region, self._left, self._top = view_plane(plane, channel_count=3), left, top


def is_planar_420(frame: av.VideoFrame) -> bool:
    """Whether `frame` is progressive 8-bit 4:2:0 of even size, which the other functions need."""
    is_even = not (frame.width % 2 or frame.height % 2)
    return frame.format.name in ("yuv420p", "yuvj420p") and is_even and not frame.interlaced_frame


def copy_region(
    frame: av.VideoFrame, left: int, top: int, right: int, bottom: int
) -> av.VideoFrame:
    """Return a new yuv420p frame. The coordinates must be even."""
    region = av.VideoFrame(right - left, bottom - top, "yuv420p")
    is_full_range = frame.format.name == "yuvj420p" or frame.color_range == ColorRange.JPEG
    region.colorspace = frame.colorspace
    region.color_range = ColorRange.JPEG if is_full_range else ColorRange.MPEG
    for plane, source, stride in zip(region.planes, frame.planes, (1, 2, 2), strict=True):
        rows, columns = (
            slice(top // stride, bottom // stride),
            slice(left // stride, right // stride),
        )
        view_plane(plane)[:] = view_plane(source)[rows, columns]
    return region


def view_plane(plane: VideoPlane, dtype: str = "u1", channel_count: int = 1) -> Image:
    """Return the pixels of `plane` without a copy."""
    rows = np.frombuffer(memoryview(plane), dtype).reshape(plane.height, -1)
    pixels = rows[:, : plane.width * channel_count]
    return pixels if channel_count == 1 else pixels.reshape(plane.height, -1, channel_count)


@lru_cache(maxsize=64)
def _get_reformatter(width: int, height: int, thread_id: int) -> VideoReformatter:
    """A reformatter rebuilds its tables when the size changes, and is not thread-safe."""
    return VideoReformatter()
