"""One-pass evaluation: initialise from the first label and never correct the tracker."""

import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import repeat
from typing import Literal, NamedTuple

import numpy as np
from tqdm import tqdm

from edge_tracker.core.alignment import IDENTITY_ALIGNMENT, Alignment
from edge_tracker.core.boxes import FloatArray, compute_bounding_box
from edge_tracker.core.errors import InputError
from edge_tracker.core.images import FramePair
from edge_tracker.datasets.box_tables import is_valid_box
from edge_tracker.datasets.clips import Clip
from edge_tracker.evaluation.cameras import has_thermal_boxes, transform_boxes
from edge_tracker.evaluation.clip_results import ClipResult
from edge_tracker.runtime.runtime import Runtime
from edge_tracker.runtime.sequences import LabelledFrame, track_sequence
from edge_tracker.video.prefetch import prefetch_frames

Camera = Literal["visible", "thermal", "both"]


class TrackingResults(NamedTuple):
    clips: dict[str, ClipResult]
    fps: float

    @property
    def boxes(self) -> dict[str, FloatArray]:
        return {name: result.boxes for name, result in self.clips.items()}


def track_clips(
    runtimes: Sequence[Runtime],
    clips: Sequence[Clip],
    *,
    camera: Camera = "visible",
    alignment: Alignment | None = None,
) -> TrackingResults:
    """Track one clip at a time on each runtime. A model that reads both cameras ignores `camera`.

    The boxes are in colour pixels, so score them against `convert_labels_to_colour`'s labels.
    """
    camera = "both" if runtimes[0].manifest.thermal else camera
    for clip in clips:
        if camera not in ("visible", clip.labels.camera) and clip.thermal_reader is None:
            raise InputError(f"{clip.labels.name} has one camera, and no thermal frames to pair")
    idle_runtimes, stop_event = list(runtimes), threading.Event()

    def track_on_idle_runtime(clip: Clip) -> ClipResult:
        runtime = idle_runtimes.pop()  # This is atomic, and there is one runtime per thread.
        try:
            return _track_clip(runtime, clip, camera, alignment or IDENTITY_ALIGNMENT, stop_event)
        except InputError as error:
            raise InputError(f"{clip.labels.name}: {error}") from None
        finally:
            idle_runtimes.append(runtime)

    with ThreadPoolExecutor(len(runtimes)) as pool:
        try:
            results = pool.map(track_on_idle_runtime, clips)
            progress = tqdm(results, total=len(clips), unit="clip", disable=None, leave=False)
            clip_results = dict(zip((clip.labels.name for clip in clips), progress, strict=True))
        finally:
            stop_event.set()
    frame_count = sum(runtime.timing.frames for runtime in runtimes)
    seconds = sum(sum(runtime.timing.seconds.values()) for runtime in runtimes)
    return TrackingResults(clip_results, frame_count / seconds if frame_count else 0.0)


def read_clip_frames(clip: Clip, camera: Camera, indices: range) -> Iterator[FramePair]:
    """Yield a tracker's `frame` and `thermal` arguments."""
    if camera == "both":
        return clip.read_frames(indices)
    is_thermal = camera == "thermal" and clip.thermal_reader
    frames = clip.read_thermal_frames(indices) if is_thermal else clip.reader.read(indices)
    return ((frame, None) for frame in frames)


def _track_clip(
    runtime: Runtime, clip: Clip, camera: Camera, alignment: Alignment, stop_event: threading.Event
) -> ClipResult:
    labels, ground_truth, homography = clip.labels, clip.labels.boxes, np.eye(3)
    if camera == "thermal" and clip.thermal_reader:
        sizes = (frame.shape[1::-1] for frame in next(clip.read_frames([0])) if frame is not None)
        homography = alignment.scale_homography(*sizes)
        ground_truth = labels.camera_boxes[1] if labels.camera_boxes else ground_truth
        if not has_thermal_boxes(labels):
            ground_truth = transform_boxes(ground_truth, homography)
    valid_rows = np.flatnonzero(is_valid_box(ground_truth))
    if not len(valid_rows):
        raise InputError(f"{labels.path} has no box with finite values and a positive size")
    first_box = ground_truth[valid_rows[0]].tolist()
    scored_indices = np.arange(len(clip.reader)) if labels.is_withheld else clip.frame_indices
    indices = range(clip.frame_indices[valid_rows[0]], scored_indices[-1] + 1)
    boxes, confidences = np.tile(first_box, (indices.stop, 1)), np.full(indices.stop, np.nan)
    confidences[indices.start] = 1
    elapsed = np.full(indices.stop, sum(runtime.timing.seconds.values()), float)
    with prefetch_frames(read_clip_frames(clip, camera, indices)) as frame_pairs:
        # Only the first label starts a track, as there is no restart interval.
        sequence = map(
            LabelledFrame, frame_pairs, repeat(first_box), map(clip.get_timestamp, indices)
        )
        for index, (_, result) in enumerate(track_sequence(runtime, sequence), indices.start + 1):
            if stop_event.is_set():
                break
            polygon = result.polygon
            boxes[index] = result.box if polygon is None else compute_bounding_box(polygon)
            confidences[index] = np.nan if result.state == "lost" else result.score
            elapsed[index] = sum(runtime.timing.seconds.values())
    seconds = np.diff(elapsed, prepend=elapsed[0])
    colour_boxes = transform_boxes(boxes[scored_indices], np.linalg.inv(homography))
    return ClipResult(colour_boxes, confidences[scored_indices], seconds[scored_indices])
