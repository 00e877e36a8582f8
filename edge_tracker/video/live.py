"""Captures live sources in threads, reconnects them, and delivers their newest frames."""

import logging
import time
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass
from threading import Condition, Event, Thread

from edge_tracker.core.errors import InputError
from edge_tracker.video.frames import TimedFrame
from edge_tracker.video.pairing import SyncedFrames, get_max_skew
from edge_tracker.video.sources import VideoSource

_log = logging.getLogger(__name__)
_POLL_SECONDS = 0.1
_MIN_RETRY_SECONDS, _MAX_RETRY_SECONDS = 0.1, 2.0
# The thermal camera sets the rate if it is this much faster than the primary one.
_MIN_RATE_RATIO = 1.5
_INTERVAL_SMOOTHING, _MAX_INTERVAL_SECONDS = 0.1, 0.5


@dataclass
class CameraState:
    interval: float  # The mean time between frames, in seconds.
    frame: TimedFrame | None = None  # The newest.
    is_unread: bool = False
    error: Exception | None = None

    def add_frame(self, frame: TimedFrame) -> None:
        # A longer gap is an outage, which says nothing about the rate.
        if self.frame and (gap := frame.timestamp - self.frame.timestamp) < _MAX_INTERVAL_SECONDS:
            self.interval += _INTERVAL_SMOOTHING * (gap - self.interval)
        self.frame, self.is_unread = frame, True


def select_frames(cameras: Sequence[CameraState]) -> tuple[float, list[TimedFrame | None]] | None:
    """Return the next timestamp and each camera's frame, or None if there is nothing new.

    The primary camera sets the rate, unless it has stalled or is much slower than the thermal one.
    """
    newest_time = max((x.frame.timestamp for x in cameras if x.frame), default=0.0)
    frames = [
        x.frame if x.frame and newest_time - x.frame.timestamp <= get_max_skew(x.interval) else None
        for x in cameras
    ]
    is_slower = cameras[0].interval > _MIN_RATE_RATIO * cameras[-1].interval
    index = -1 if frames[-1] and (not frames[0] or is_slower) else 0
    if not (frame := frames[index]) or not cameras[index].is_unread:
        return None
    for camera in cameras:
        camera.is_unread = False
    return frame.timestamp, frames


def read_live_sources(
    sources: Sequence[VideoSource],
    stop_event: Event,
    *,
    reconnect_timeout: float,
    thermal_offset: float,
    needs_every_source: bool,
) -> Generator[SyncedFrames, None, None]:
    """Yield the newest frames, starting once every source has delivered one.

    A source that does not reconnect within `reconnect_timeout` is an error if it is the last one,
    or if `needs_every_source` is set.
    """
    condition, close_event = Condition(), Event()
    cameras = [CameraState(1 / source.fps) for source in sources]

    def capture_frames(
        source: VideoSource, camera: CameraState, offset: float, delay: float
    ) -> None:
        try:
            frames = _read_and_reconnect(source, close_event, reconnect_timeout)
            for frame in _delay_frames(frames, delay):
                frame.timestamp += offset
                with condition:
                    camera.add_frame(frame)
                    condition.notify()
        except Exception as error:
            camera.error = error
            if (
                isinstance(error, InputError)
                and not needs_every_source
                and not all(x.error for x in cameras)
            ):
                _log.warning("Continuing with one camera: %s.", error)

    # The camera with less latency waits for the other's frames of the same time.
    offsets, delays = (0, thermal_offset), (max(-thermal_offset, 0), max(thermal_offset, 0))
    threads = [
        Thread(target=capture_frames, args=arguments, daemon=True)
        for arguments in zip(sources, cameras, offsets, delays, strict=False)
    ]
    for thread in threads:
        thread.start()
    # Unlike the system clock, the monotonic clock never steps back.
    unix_offset, frame_index, last_time = time.time() - time.monotonic(), 0, -1.0
    try:
        while not stop_event.is_set():
            with condition:
                selection = condition.wait_for(lambda: select_frames(cameras), _POLL_SECONDS)
            is_starting = needs_every_source or not frame_index
            if selection and selection[0] > last_time and (all(selection[1]) or not is_starting):
                last_time, (primary, thermal, *_) = selection[0], [*selection[1], None]
                yield SyncedFrames(frame_index, last_time + unix_offset, primary, thermal)
                frame_index += 1
                continue
            errors = [camera.error for camera in cameras if camera.error]
            for error in errors:
                if is_starting or len(errors) == len(cameras) or not isinstance(error, InputError):
                    raise error
    finally:
        close_event.set()
        for thread in threads:
            thread.join(timeout=1)  # One that is blocked in a read exits when that times out.


def _delay_frames(frames: Iterator[TimedFrame], seconds: float) -> Iterator[TimedFrame]:
    queue: deque[TimedFrame] = deque()
    for frame in frames:
        queue.append(frame)
        due_time = frame.timestamp - seconds
        while queue and queue[0].timestamp <= due_time:
            yield queue.popleft()


def _read_and_reconnect(
    source: VideoSource, close_event: Event, timeout: float
) -> Iterator[TimedFrame]:
    assert source.reconnect
    frames, disconnect_time, delay = source.frames, None, _MIN_RETRY_SECONDS
    while True:
        for frame in frames:
            if close_event.is_set():
                return
            if disconnect_time:
                _log.warning("Reconnected to %s.", source.title)
                disconnect_time, delay = None, _MIN_RETRY_SECONDS
            yield frame
        if not disconnect_time and timeout and not close_event.is_set():
            _log.warning("Lost %s; reconnecting.", source.title)
        disconnect_time = disconnect_time or time.monotonic()
        if time.monotonic() - disconnect_time >= timeout:
            raise InputError(f"{source.title} disconnected and did not reconnect in {timeout:g} s")
        if close_event.wait(delay):
            return
        frames, delay = source.reconnect(), min(2 * delay, _MAX_RETRY_SECONDS)
