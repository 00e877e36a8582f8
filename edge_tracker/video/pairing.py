"""Pairs two cameras' frames by time."""

import logging
from collections.abc import Iterator
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from edge_tracker.core.frames import FrameLike
from edge_tracker.video.frames import TimedFrame

_log = logging.getLogger(__name__)
_MIN_SKEW_LIMIT_SECONDS, _MAX_SKEW_LIMIT_SECONDS = 0.1, 0.25
# Of two frames that are equally near within timestamps' rounding, the earlier one is paired.
_TIE_SECONDS = 0.001

_Time = TypeVar("_Time", float, NDArray[np.float64])


class SyncedFrames(NamedTuple):
    """The cameras' frames for one time. A camera that has no frame near that time has None."""

    frame_index: int
    timestamp: float
    primary: TimedFrame | None
    thermal: TimedFrame | None

    def get_views(self) -> tuple[FrameLike | None, FrameLike | None]:
        primary, thermal = (x.get_view() if x else None for x in (self.primary, self.thermal))
        return primary, thermal


def get_max_skew(interval: float) -> float:
    """Return how far in time a frame may be from its pair, for a camera's frame `interval`."""
    return min(max(1.5 * interval, _MIN_SKEW_LIMIT_SECONDS), _MAX_SKEW_LIMIT_SECONDS)


def get_boundary(earlier_time: _Time, later_time: _Time) -> _Time:
    """Return the time after which the later of two frames is the one to pair."""
    return (earlier_time + later_time) / 2 + _TIE_SECONDS


def pair_recordings(
    frames: Iterator[TimedFrame],
    thermal_frames: Iterator[TimedFrame],
    *,
    thermal_title: str,
    thermal_fps: float,
    thermal_offset: float,
    index_interval: float | None,
) -> Iterator[SyncedFrames]:
    """Yield each of `frames` with the thermal frame that is nearest in time.

    `thermal_offset` is added to the thermal times. With `index_interval`, a frame's time is that
    multiple of its index instead of its timestamp.
    """

    def get_time(frame: TimedFrame) -> float:
        return frame.frame_index * index_interval if index_interval else frame.timestamp

    nearest, following = next(thermal_frames), next(thermal_frames, None)
    max_skew, frame_count, unpaired_count = get_max_skew(1 / thermal_fps), 0, 0
    try:
        for frame in frames:
            time = get_time(frame) - thermal_offset
            while following and time > get_boundary(get_time(nearest), get_time(following)):
                nearest, following = following, next(thermal_frames, None)
            thermal = nearest if abs(get_time(nearest) - time) <= max_skew else None
            frame_count, unpaired_count = frame_count + 1, unpaired_count + (thermal is None)
            yield SyncedFrames(frame.frame_index, frame.timestamp, frame, thermal)
    finally:
        if unpaired_count:
            message = "%s has no frame within %.2f s of %d of the %d frames that were read."
            _log.warning(message, thermal_title, max_skew, unpaired_count, frame_count)
