"""The options that a user may set on a tracker."""

import math
from dataclasses import dataclass
from numbers import Integral, Real

from edge_tracker.core.errors import InputError
from edge_tracker.tracking.search import MAX_SEARCH_REGIONS


@dataclass(frozen=True, kw_only=True)
class TrackerConfig:
    """Options for `Tracker` and `MultiTracker`. Durations are in seconds.

    Args:
        min_score: The score under which a target is lost. None uses the model's `lost_below`.
        template_update_interval: The time between template updates. `math.inf` keeps the first
            template alone. None uses the model's `refresh_every`.
        max_searches_per_frame: The budget of network searches for one target in one frame.
        global_redetection: Whether a lost target is searched for in the whole frame, or only on
            its predicted path.
        min_detection_score: The score that a detection needs to start a track.
        lost_timeout: The time after which a `MultiTracker` that is given detections removes a
            lost track.
    """

    min_score: float | None = None
    template_update_interval: float | None = None
    max_searches_per_frame: int = 2
    global_redetection: bool = True
    min_detection_score: float = 0.5
    lost_timeout: float = 2.0

    def __post_init__(self) -> None:
        if self.min_score is not None:
            self._validate_range("min_score", 0, 1)
        if self.template_update_interval is not None:
            self._validate_range("template_update_interval", 0, math.inf)
        self._validate_range("max_searches_per_frame", 2, MAX_SEARCH_REGIONS, is_integer=True)
        self._validate_range("min_detection_score", -math.inf, math.inf)
        self._validate_range("lost_timeout", 0, math.inf)
        if self.global_redetection not in (True, False):
            raise InputError(f"global_redetection must be a bool; got {self.global_redetection!r}")

    def _validate_range(
        self, name: str, low: float, high: float, *, is_integer: bool = False
    ) -> None:
        value = getattr(self, name)
        if not (
            isinstance(value, Integral if is_integer else Real) and low <= float(value) <= high
        ):
            kind = "an integer" if is_integer else "a number"
            raise InputError(f"{name} must be {kind} from {low} to {high}; got {value!r}")


DEFAULT_CONFIG = TrackerConfig()
