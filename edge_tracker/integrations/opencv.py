"""An adapter to the `cv2.Tracker` interface, so that existing code changes only one line."""

from collections.abc import Sequence
from typing import Any

from edge_tracker.api import Tracker
from edge_tracker.core.images import Image


class CvTracker:
    """Takes `Tracker`'s arguments. The methods and their arguments have OpenCV's names."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        self._tracker = Tracker(*arguments, **options)
        self._score = 0.0

    def init(self, image: Image, boundingBox: Sequence[float]) -> None:  # noqa: N803
        self._tracker.init(image, boundingBox)
        self._score = 1.0

    def update(self, image: Image) -> tuple[bool, tuple[int, int, int, int]]:
        """Return whether the target is being tracked, and its box in whole pixels."""
        result = self._tracker.update(image)
        self._score = result.score
        x, y, width, height = map(round, result.box)
        return result.state == "tracking", (x, y, width, height)

    def getTrackingScore(self) -> float:  # noqa: N802
        return self._score
