"""The output of tracking."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from edge_tracker.core.boxes import Box
from edge_tracker.core.images import Image


@dataclass(frozen=True, slots=True)
class Result:
    """One target in one frame. While the target is lost, `box` is its last known position."""

    box: Box
    score: float
    state: Literal["tracking", "lost"]
    mask: Image | None = None
    polygon: NDArray[np.float32] | None = None
    # In pixels a second, without any `camera_motion` that was given.
    velocity: tuple[float, float] = (0.0, 0.0)
    lost_seconds: float = 0.0
    timestamp: float = 0.0
    class_id: int | None = None
    # The row of this frame's `detections` that matched or started the track.
    detection_index: int | None = None
    _extrapolated_box: Box | None = None

    @property
    def predicted_box(self) -> Box:
        """The same as `box` while tracking. While lost, it moves on, and may leave the frame."""
        return self._extrapolated_box or self.box

    @classmethod
    def from_initial_box(cls, box: Box, timestamp: float = 0.0) -> "Result":
        return cls(box, 1.0, "tracking", timestamp=timestamp)
