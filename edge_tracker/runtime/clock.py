"""Converts the user's timestamps and camera motion into the step from one frame to the next."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from edge_tracker.core.errors import InputError
from edge_tracker.tracking.motion import Homography
from edge_tracker.tracking.search import DEFAULT_FRAME_INTERVAL

# A longer gap between frames tells a track nothing more.
_MAX_STEP_SECONDS = 1e6


class FrameStep(NamedTuple):
    timestamp: float = 0.0
    # The time since the previous frame.
    seconds: float = DEFAULT_FRAME_INTERVAL
    camera_motion: Homography | None = None
    has_given_timestamp: bool = False


class Clock:
    """A frame without a timestamp comes 1/30 s after the previous one."""

    def __init__(self) -> None:
        self._time: float | None = None
        self._last_given_timestamp: float | None = None

    def start(self, timestamp: float | None) -> None:
        """Note the frame on which a track starts. Only `advance` moves a running clock."""
        step = self.create_step(timestamp, None)
        if self._time is None or (step.has_given_timestamp and self._last_given_timestamp is None):
            self.advance(step)

    def create_step(self, timestamp: float | None, camera_motion: ArrayLike | None) -> FrameStep:
        """Validate the arguments, and leave the clock unchanged."""
        homography = None if camera_motion is None else _parse_camera_motion(camera_motion)
        time, previous = self._time, self._last_given_timestamp
        if timestamp is None:
            time = 0.0 if time is None else time + DEFAULT_FRAME_INTERVAL
            return FrameStep(time, DEFAULT_FRAME_INTERVAL, homography)
        try:
            is_finite = math.isfinite(timestamp)
        except (TypeError, OverflowError):
            is_finite = False
        if not is_finite:
            raise InputError(f"timestamp must be a finite number of seconds; got {timestamp!r}")
        if time is None or previous is None:
            return FrameStep(float(timestamp), DEFAULT_FRAME_INTERVAL, homography, True)
        if timestamp < previous:
            raise InputError(f"timestamp {timestamp} is earlier than the previous one, {previous}")
        seconds = min(max(float(timestamp) - time, 0.0), _MAX_STEP_SECONDS)
        return FrameStep(float(timestamp), seconds, homography, True)

    def advance(self, step: FrameStep) -> None:
        self._time = step.timestamp
        if step.has_given_timestamp:
            self._last_given_timestamp = step.timestamp


def _parse_camera_motion(values: ArrayLike) -> Homography:
    expected = "camera_motion must be a 2x3 or 3x3 matrix"
    try:
        matrix = np.asarray(values, np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{expected}; {error}") from None
    if matrix.shape not in ((2, 3), (3, 3)):
        raise InputError(f"{expected}; got shape {matrix.shape}")
    homography = Homography(*map(tuple, matrix.tolist()))
    (a, b, c), (d, e, f), (g, h, i) = homography
    determinant = a * (e * i - f * h) - b * (d * i - f * g) + c * (d * h - e * g)
    if not determinant or not math.isfinite(determinant):
        raise InputError(f"camera_motion must be finite and invertible; got {matrix.tolist()}")
    return homography
