"""The sequences on which INT8 is calibrated and scored."""

import itertools
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from edge_tracker.backends.runner import Runner, Runners
from edge_tracker.core.alignment import Alignment
from edge_tracker.core.boxes import Box
from edge_tracker.core.errors import InputError
from edge_tracker.core.manifest import Manifest
from edge_tracker.core.model_directory import ModelDirectory
from edge_tracker.core.signature import SEARCH_GRAPH, Arrays, slice_batch
from edge_tracker.datasets.box_tables import is_valid_box
from edge_tracker.datasets.clips import Clip
from edge_tracker.datasets.layouts import find_labels
from edge_tracker.evaluation.one_pass import Camera, read_clip_frames
from edge_tracker.runtime import sequences
from edge_tracker.runtime.runtime import Runtime
from edge_tracker.runtime.sequences import LabelledFrame, track_sequence
from edge_tracker.video.synced_capture import SyncedCapture

_MAX_CLIP_COUNT, _MAX_FRAMES_PER_CLIP = 24, 300
_MAX_SINGLE_CLIP_FRAMES, _SCENE_FRAME_COUNT = 600, 120
_CALIBRATION_SAMPLE_COUNT = 256
# Reinitialise from ground truth this often, so that one failure cannot dominate the mean IoU.
RESTART_FRAMES = 40

SequenceFactory = Callable[[], Iterator[LabelledFrame]]


@dataclass(frozen=True)
class CalibrationData:
    """A labelled data set, or a video and its target's first box."""

    path: Path
    box: Box | None = None
    thermal: Path | None = None
    alignment: Alignment | None = None


class TrackingRun(NamedTuple):
    # Restarts make this higher than the one-pass success score that `evaluate` reports.
    mean_iou: float
    search_inputs: list[Arrays]


class InputRecorder:
    """Wraps a runner, and keeps a uniform random sample of its inputs (reservoir sampling)."""

    def __init__(self, runner: Runner) -> None:
        self.samples: list[Arrays] = []
        self._runner, self._call_count, self._random = runner, 0, random.Random(0)

    def run(self, inputs: Arrays) -> Arrays:
        self._call_count += 1
        is_full = len(self.samples) == _CALIBRATION_SAMPLE_COUNT
        index = self._random.randrange(self._call_count) if is_full else len(self.samples)
        if index < _CALIBRATION_SAMPLE_COUNT:
            self.samples[index : index + 1] = [slice_batch(inputs, 0)]
        return self._runner.run(inputs)

    def close(self) -> None:
        self._runner.close()


def open_sequences(
    data: CalibrationData | None, model: ModelDirectory, fp32_runners: Runners
) -> list[SequenceFactory]:
    """Without `data`, use the demo scene. A video with one box is labelled by the FP32 model."""
    if data is None:
        return [partial(sequences.generate_demo_sequence, model.manifest, _SCENE_FRAME_COUNT)]
    if data.box:
        runtime = Runtime(model.manifest, fp32_runners, alignment=data.alignment)
        return [partial(_label_video, data, runtime)]
    labels = find_labels(data.path)
    clips = map(Clip.open, labels[:: -(-len(labels) // _MAX_CLIP_COUNT)])
    camera: Camera = "both" if model.manifest.thermal else "visible"
    max_frame_count = _MAX_FRAMES_PER_CLIP if len(labels) > 1 else _MAX_SINGLE_CLIP_FRAMES
    return [partial(_read_clip, clip, camera, max_frame_count) for clip in clips]


def run_tracker(
    manifest: Manifest,
    runners: Runners,
    factories: Sequence[SequenceFactory],
    alignment: Alignment | None = None,
) -> TrackingRun:
    recorder = InputRecorder(runners[SEARCH_GRAPH])
    runtime = Runtime(manifest, {**runners, SEARCH_GRAPH: recorder}, alignment=alignment)
    runs = (track_sequence(runtime, read(), RESTART_FRAMES) for read in factories)
    return TrackingRun(sequences.compute_mean_iou(itertools.chain(*runs)), recorder.samples)


def _read_clip(clip: Clip, camera: Camera, max_frame_count: int) -> Iterator[LabelledFrame]:
    is_labelled = is_valid_box(clip.labels.boxes)
    boxes = map(tuple, clip.labels.boxes[is_labelled].tolist())
    labels = dict(zip(clip.frame_indices[is_labelled].tolist(), boxes, strict=True))
    indices = range(min(labels, default=0), max(labels, default=-1) + 1)[:max_frame_count]
    for index, frames in zip(indices, read_clip_frames(clip, camera, indices), strict=True):
        box, (height, width) = labels.get(index), frames[0].shape[:2]
        is_in_frame = box and -box[2] < box[0] < width and -box[3] < box[1] < height
        yield LabelledFrame(frames, box if is_in_frame else None)


def _label_video(data: CalibrationData, runtime: Runtime) -> Iterator[LabelledFrame]:
    capture = SyncedCapture(str(data.path), str(data.thermal) if data.thermal else None)
    if capture.is_live:
        raise InputError(f"--calib must be a recording, as it is read twice; {data.path} is live")
    with capture.open_frames() as frame_pairs:
        first_item = LabelledFrame(next(frame_pairs), data.box)
        yield first_item
        later_items = map(LabelledFrame, itertools.islice(frame_pairs, _MAX_SINGLE_CLIP_FRAMES))
        for item, result in track_sequence(runtime, itertools.chain([first_item], later_items)):
            yield LabelledFrame(item.frames, result.box if result.state == "tracking" else None)
