"""A frame with its position in its source."""

from collections.abc import Callable
from dataclasses import dataclass

import av

from edge_tracker.core.frames import HostFrameView
from edge_tracker.core.images import Image

DEFAULT_FPS = 30.0


@dataclass
class TimedFrame:
    frame_index: int
    # Seconds from a recording's first frame, or a live frame's capture time as Unix time.
    timestamp: float
    # Decoding an image or converting a video frame is deferred, so a skipped frame costs neither.
    load_image: Callable[[], Image]
    # The decoder's output, if it is upright 8-bit 4:2:0, which an H.264 encoder takes as it is.
    yuv_frame: av.VideoFrame | None = None
    lazy_view: HostFrameView | None = None
    _image: Image | None = None

    @classmethod
    def from_image(cls, frame_index: int, timestamp: float, image: Image) -> "TimedFrame":
        return cls(frame_index, timestamp, lambda: image)

    def get_image(self) -> Image:
        if self._image is None:
            self._image = self.load_image()
        return self._image

    def get_view(self) -> HostFrameView | Image:
        """Return the pixels for a tracker, which reads only small regions of them."""
        return self.lazy_view or self.get_image()


def validate_fps(fps: float) -> float:
    """Return `fps`, or `DEFAULT_FPS` if a header or a driver gave an implausible value."""
    return fps if 0 < fps <= 1000 else DEFAULT_FPS
