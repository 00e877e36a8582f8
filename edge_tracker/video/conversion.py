"""Converts a decoder's frames to upright images of the same bit depth."""

from functools import partial

import av
import cv2
import numpy as np
from av.video.reformatter import VideoReformatter

from edge_tracker.core.images import Image
from edge_tracker.video.frames import TimedFrame
from edge_tracker.video.yuv_frames import LazyBgrFrame, is_planar_420, view_plane

_GREY_DEPTHS = (9, 10, 12, 14)
# A smaller frame is faster to convert whole, in the thread that decodes it.
_MIN_LAZY_PIXEL_COUNT = 800 * 600


class FrameConverter:
    """Converts the frames of one stream, from one thread at a time."""

    def __init__(self, first_frame: av.VideoFrame) -> None:
        self._reformatter = VideoReformatter()
        side_data = first_frame.side_data.get("DISPLAYMATRIX")
        # The display matrix maps x, y to a * x + c * y, b * x + d * y.
        a, b, _, c, d = (
            np.frombuffer(bytes(side_data), np.int32)[:5] if side_data else (1, 0, 0, 0, 1)
        )
        self._is_transposed = abs(int(b)) > abs(int(a))
        signs = (c, b) if self._is_transposed else (a, d)
        self._flip_code = {(True, False): 1, (False, True): 0, (True, True): -1}.get(
            (bool(signs[0] < 0), bool(signs[1] < 0))
        )

    def create_frame(self, frame: av.VideoFrame, frame_index: int, timestamp: float) -> TimedFrame:
        timed_frame = TimedFrame(frame_index, timestamp, partial(self._convert_frame, frame))
        is_upright = not self._is_transposed and self._flip_code is None
        if is_upright and is_planar_420(frame):
            timed_frame.yuv_frame = frame
            if frame.width * frame.height >= _MIN_LAZY_PIXEL_COUNT:
                timed_frame.lazy_view = LazyBgrFrame(frame)
        return timed_frame

    def _convert_frame(self, frame: av.VideoFrame) -> Image:
        pixel_format, dtype, channel_count = _select_format(frame.format)
        plane = self._reformatter.reformat(frame, format=pixel_format, threads=1).planes[0]
        image = view_plane(plane, dtype, channel_count)
        image = cv2.transpose(image) if self._is_transposed else image
        return image if self._flip_code is None else cv2.flip(image, self._flip_code)


def _select_format(source: av.VideoFormat) -> tuple[str, str, int]:
    """Return the FFmpeg pixel format, dtype and channel count that keep the depth of `source`."""
    components = [component for component in source.components if not component.is_alpha]
    bit_depth = 16 if source.is_bayer and "16" in source.name else components[0].bits
    if bit_depth <= 8:
        return "bgr24", "u1", 3
    if len(components) > 1:
        return "bgr48le", "<u2", 3
    if source.name.startswith("grayf"):
        return "grayf32le", "<f4", 1
    # The same depth keeps a radiometric camera's values, which 16 bits would rescale.
    return f"gray{bit_depth if bit_depth in _GREY_DEPTHS else 16}le", "<u2", 1
