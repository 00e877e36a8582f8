"""Writes an annotated H.264 video and mask images."""

import re
from collections import deque
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
from av.video.reformatter import ColorRange

from edge_tracker.core.errors import InputError
from edge_tracker.core.images import Image
from edge_tracker.core.result import Result
from edge_tracker.video.containers import get_file_url
from edge_tracker.video.drawing import draw_results, draw_results_on_yuv
from edge_tracker.video.frames import TimedFrame
from edge_tracker.video.yuv_frames import copy_region, view_plane

_CONTAINER_FORMATS = {".mp4": "mp4", ".mov": "mov", ".mkv": "matroska", ".avi": "avi"}
# A constant quantiser skips the frame analysis that rate control needs, and a wide dead
# zone codes less sensor noise.
_ENCODER_OPTIONS = {"preset": "ultrafast", "qp": "28", "x264-params": "deadzone-inter=32"}
_TIME_BASE = Fraction(1, 90_000)
_BT601_COLOUR_SPACE = 6  # FFmpeg's AVCOL_SPC_SMPTE170M, which OpenCV's conversion produces.
_MAX_PENDING_FRAMES = 4


class Recorder:
    """Writes the video and the masks in a thread. No file changes before the first frame."""

    def __init__(self, video_path: Path | None, mask_directory: Path | None, fps: float) -> None:
        self._writer = VideoWriter(video_path, fps) if video_path else None
        self._mask_directory, self._is_started = mask_directory, False
        self._executor = ThreadPoolExecutor(1)
        self._futures: deque[Future[None]] = deque()

    def submit(self, frame: TimedFrame, results: Mapping[int, Result], caption: str) -> None:
        self._futures.append(self._executor.submit(self._write, frame, results, caption))
        # An output that cannot be created fails on the first frame, before any row is written.
        if len(self._futures) > _MAX_PENDING_FRAMES or not self._is_started:
            self._futures.popleft().result()
            self._is_started = True

    def close(self) -> None:
        self._executor.shutdown()
        if self._writer:
            self._writer.close()
        for future in self._futures:
            future.result()

    def _write(self, frame: TimedFrame, results: Mapping[int, Result], caption: str) -> None:
        if self._writer:
            self._writer.write_results(frame, results, caption)
        if not self._mask_directory:
            return
        if not self._is_started:
            _delete_masks(self._mask_directory)
        for target, result in results.items():
            if result.mask is not None:
                path = self._mask_directory / str(target) / f"{frame.frame_index:06}.png"
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(cv2.imencode(".png", result.mask * np.uint8(255))[1].tobytes())


class VideoWriter:
    """Writes 8-bit 4:2:0 H.264, which browsers play. Frames are resized to the first one's size."""

    def __init__(self, path: Path, fps: float) -> None:
        if path.suffix.lower() not in _CONTAINER_FORMATS:
            raise InputError(f"{path} needs one of the suffixes {', '.join(_CONTAINER_FORMATS)}")
        self._path, self._fps = path, Fraction(fps).limit_denominator(1001)
        self._format = _CONTAINER_FORMATS[path.suffix.lower()]
        self._stack, self._frame_count = ExitStack(), 0
        self._stream: av.VideoStream | None = None
        self._start_time, self._last_pts = 0.0, -1

    def write(self, image: Image, timestamp: float | None = None) -> None:
        """Write a BGR image. Without `timestamp`, frames are evenly spaced."""
        height, width = image.shape[:2]
        if height % 2 or width % 2:  # 4:2:0 needs even dimensions.
            image = cv2.copyMakeBorder(image, 0, height % 2, 0, width % 2, cv2.BORDER_REPLICATE)
        planes: Image = cv2.cvtColor(image, cv2.COLOR_BGR2YUV_I420)
        frame = av.VideoFrame.from_numpy_buffer(planes, "yuv420p")
        frame.colorspace, frame.color_range = _BT601_COLOUR_SPACE, ColorRange.MPEG
        nominal_time = float(self._frame_count / self._fps)
        self._encode_frame(frame, nominal_time if timestamp is None else timestamp)

    def write_results(self, frame: TimedFrame, results: Mapping[int, Result], caption: str) -> None:
        if frame.yuv_frame is None:
            self.write(draw_results(frame.get_image(), results, caption), frame.timestamp)
            return
        # Drawing on the decoder's planes saves a conversion. It still refers to them, so copy.
        copy = copy_region(frame.yuv_frame, 0, 0, frame.yuv_frame.width, frame.yuv_frame.height)
        draw_results_on_yuv(list(map(view_plane, copy.planes)), results, caption)
        self._encode_frame(copy, frame.timestamp)

    def close(self) -> None:
        with self._report_errors(), self._stack:
            if stream := self._stream:
                self._stream = None
                self._container.mux(stream.encode(None))

    def _encode_frame(self, frame: av.VideoFrame, timestamp: float) -> None:
        with self._report_errors():
            if self._stream is None:
                self._stream, self._start_time = self._open_stream(frame), timestamp
            if self._format == "avi":  # It has a constant frame rate.
                frame.pts, frame.time_base = self._frame_count, 1 / self._fps
            else:
                pts = round((timestamp - self._start_time) / _TIME_BASE)
                frame.pts = self._last_pts = max(pts, self._last_pts + 1)
                frame.time_base = _TIME_BASE
            self._container.mux(self._stream.encode(frame))
        self._frame_count += 1

    def _open_stream(self, frame: av.VideoFrame) -> av.VideoStream:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        url = get_file_url(self._path)
        self._container = self._stack.enter_context(av.open(url, "w", format=self._format))
        stream = self._container.add_stream("libx264", self._fps, _ENCODER_OPTIONS)
        assert isinstance(stream, av.VideoStream)
        encoder = stream.codec_context
        encoder.width, encoder.height, encoder.pix_fmt = frame.width, frame.height, "yuv420p"
        encoder.colorspace, encoder.color_range = frame.colorspace, frame.color_range
        encoder.time_base = 1 / self._fps if self._format == "avi" else _TIME_BASE
        encoder.thread_type = "FRAME"
        # Create the file now, as the encoder's first packet comes several frames later.
        self._container.start_encoding()
        return stream

    @contextmanager
    def _report_errors(self) -> Iterator[None]:
        try:
            yield
        except (OSError, av.FFmpegError) as error:
            raise OSError(f"{self._path} was not written in full: {error.strerror}") from error


def _delete_masks(directory: Path) -> None:
    """Delete a previous run's masks, as this run may not replace all of them."""
    for path in list(directory.glob("*/*.png")):
        if re.fullmatch(r"[0-9]+/[0-9]{6,}\.png", path.relative_to(directory).as_posix()):
            path.unlink()
