"""Frames from a video file, image files, a camera, a stream or a GStreamer pipeline."""

import logging
import os
import re
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import cv2

from edge_tracker.core.errors import InputError
from edge_tracker.video import captures, containers, jetson_decoder
from edge_tracker.video.decoding import Recording, read_live_frames
from edge_tracker.video.frames import DEFAULT_FPS, TimedFrame, validate_fps
from edge_tracker.video.images import ImageSequence, is_image

_log = logging.getLogger(__name__)
_Frames = Iterator[TimedFrame]


class VideoSource(NamedTuple):
    title: str  # For messages. It is never an address, which may hold a password.
    frames: _Frames
    fps: float = DEFAULT_FPS
    frame_count: int = 0  # The expected count, or 0 if it is unknown.
    files: Sequence[Path] = ()
    # Only a live source has it. It returns no frames if the connection fails.
    reconnect: Callable[[], _Frames] | None = None
    # Images have no timestamps of their own, so theirs follow from `fps`.
    is_images: bool = False


def open_source(name: str, *, title_prefix: str = "the", fps: float = DEFAULT_FPS) -> VideoSource:
    """Open any source.

    `title_prefix` distinguishes two streams or pipelines in messages. `fps` applies to images.
    """
    path = Path(name)
    if name.lower().startswith("csi://"):
        opener = partial(captures.open_pipeline, captures.create_csi_pipeline(name))
        title = f"CSI camera {name.partition('://')[2]}"
        return _wrap_capture(title, captures.open_with_timeout(opener), opener)
    if re.match(r"\w+://", name):
        return _open_address(f"{title_prefix} stream", name)
    if re.match(r"\s*\w+(\s.*)?!", name) and not os.path.exists(name):  # noqa: PTH110 (any length)
        is_finite = re.match(r"\s*(multi)?filesrc\b|.*(num-buffers=|uri=file:)", name)
        opener = partial(captures.open_pipeline, name)
        # Reconnection runs in a background thread, so only the first attempt needs the timeout.
        capture = captures.open_with_timeout(opener)
        return _wrap_capture(f"{title_prefix} pipeline", capture, None if is_finite else opener)
    if path.is_dir() or (path.is_file() and is_image(path)):
        images = ImageSequence(path)
        frames = (TimedFrame(i, i / fps, partial(images.read_frame, i)) for i in range(len(images)))
        return VideoSource(name, frames, fps, len(images), images.list_files(), is_images=True)
    if path.is_file():
        return _wrap_recording(Recording.from_path(path))._replace(files=[path])
    if match := re.fullmatch(r"(?:/dev/video)?([0-9]{1,4})", name):
        opener = partial(captures.open_camera, int(match[1]))
        return _wrap_capture(f"camera {name}", opener(), opener)
    if path.exists():
        raise InputError(f"{name} is a pipe or a device; use a file, or a tcp:// or udp:// stream")
    raise InputError(f"{name} does not exist")


def _open_address(title: str, url: str) -> VideoSource:
    def reconnect() -> _Frames:
        try:
            return read_live_frames(opener())
        except InputError:
            return iter(())

    captures.check_utf8(url)
    opener = partial(containers.open_stream, url, title)
    container = opener()
    # A web server may serve a complete file, of which no frame should be dropped.
    if url.lower().startswith("http") and container.duration:
        container.close()
        return _wrap_recording(Recording(title, opener))
    stream = containers.get_video_stream(container)
    fps = containers.get_fps(stream)
    has_gstreamer = cv2.videoio_registry.hasBackend(cv2.CAP_GSTREAMER)
    if url.lower().startswith("rtsp:") and has_gstreamer and jetson_decoder.can_decode(stream):
        container.close()  # A camera may allow only one session.
        open_hardware = partial(captures.open_pipeline, jetson_decoder.create_rtsp_pipeline(url))
        if (capture := captures.open_with_timeout(open_hardware)).grab():
            return _wrap_capture(title, capture, open_hardware)._replace(fps=fps)
        capture.release()
        _log.warning("Decoding %s on the CPU: the GStreamer pipeline failed.", title)
        container = opener()
    return VideoSource(title, read_live_frames(container), fps, reconnect=reconnect)


def _wrap_recording(recording: Recording) -> VideoSource:
    frames = recording.read_frames()
    return VideoSource(recording.title, frames, recording.fps, recording.frame_count)


def _wrap_capture(
    title: str, capture: cv2.VideoCapture, reopen: Callable[[], cv2.VideoCapture] | None
) -> VideoSource:
    """Wrap `capture` as a live source, or as a recording if `reopen` is None."""

    def read_frames(capture: cv2.VideoCapture) -> _Frames:
        frame_index = -1
        for frame_index, image in enumerate(captures.read_frames(capture)):
            timestamp = time.monotonic() if reopen else frame_index / fps
            yield TimedFrame.from_image(frame_index, timestamp, image)
        if frame_index < 0 and not reopen:
            raise InputError(f"{title} has no frame that can be decoded")

    if not capture.isOpened():
        raise InputError(f"{title} cannot be opened")
    fps = validate_fps(capture.get(cv2.CAP_PROP_FPS))
    if reopen:
        return VideoSource(
            title, read_frames(capture), fps, reconnect=lambda: read_frames(reopen())
        )
    frame_count = max(int(capture.get(cv2.CAP_PROP_FRAME_COUNT)), 0)
    return VideoSource(title, read_frames(capture), fps, frame_count)
