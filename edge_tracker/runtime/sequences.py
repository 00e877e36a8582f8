"""Runs one track through a labelled sequence, for evaluation, calibration and self-tests."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from edge_tracker.core.boxes import Box, compute_iou
from edge_tracker.core.errors import InputError
from edge_tracker.core.images import FramePair
from edge_tracker.core.manifest import Manifest
from edge_tracker.core.result import Result
from edge_tracker.runtime.clock import Clock
from edge_tracker.runtime.runtime import Runtime
from edge_tracker.video.scene import as_thermal, demo_scene


class LabelledFrame(NamedTuple):
    frames: FramePair
    label: Box | None = None
    timestamp: float | None = None


def track_sequence(
    runtime: Runtime, sequence: Iterable[LabelledFrame], restart_interval: float = math.inf
) -> Iterator[tuple[LabelledFrame, Result]]:
    """Start at the first label, and yield each later frame with its result.

    The track starts again at the first label that comes `restart_interval` frames or more later.
    """
    context, age, clock = None, 0, Clock()
    for item in sequence:
        if context:
            step = clock.create_step(item.timestamp, None)
            clock.advance(step)
            yield item, runtime.update([context], item.frames, step)[0]
            age += 1
        if item.label and (not context or age >= restart_interval):
            context, age = runtime.create_track(item.frames, item.label), 0
            clock.start(item.timestamp)


def compute_mean_iou(results: Iterable[tuple[LabelledFrame, Result]]) -> float:
    """Average over the labelled frames. This is the area under the success curve."""
    pairs = [(item.label, result.box) for item, result in results if item.label]
    if not pairs:
        raise InputError("the data needs a target that is labelled in two frames or more")
    return float(compute_iou(*zip(*pairs, strict=True)).mean())


def generate_demo_sequence(manifest: Manifest, frame_count: int) -> Iterator[LabelledFrame]:
    """Yield the demo scene through the cameras that the model reads."""
    for frame, box in demo_scene(frame_count):
        yield LabelledFrame((frame, as_thermal(frame) if manifest.thermal else None), box)
