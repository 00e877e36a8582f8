"""Measures the time that a tracker spends in each stage."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter


class StageTimer:
    """`seconds` holds each stage's total over `frames` frames. This is `Tracker.timing`."""

    def __init__(self) -> None:
        self.frames = 0
        self.seconds: dict[str, float] = defaultdict(float)
        self._start_time = perf_counter()

    def start(self) -> None:
        """Begin a stage. The time since the previous stage ended is not counted."""
        self._start_time = perf_counter()

    def end_stage(self, stage: str) -> None:
        """Add the elapsed time to `stage`, and begin the next."""
        now = perf_counter()
        self.seconds[stage] += now - self._start_time
        self._start_time = now

    @contextmanager
    def exclude(self) -> Iterator[None]:
        """Discard the stages that end in the block, for work that belongs to no frame."""
        seconds, self.seconds = self.seconds, defaultdict(float)
        try:
            yield
        finally:
            self.seconds = seconds

    def fps(self) -> float:
        return self.frames / sum(self.seconds.values()) if self.frames else 0.0
