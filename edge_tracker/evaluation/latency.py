"""Times `update()`, frame by frame, on the demo scene."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple

import cv2
import numpy as np

from edge_tracker.core.boxes import Box
from edge_tracker.core.errors import InputError
from edge_tracker.core.images import Image
from edge_tracker.runtime.runtime import Runtime
from edge_tracker.video.scene import as_thermal, demo_scene

CLIP_FRAME_COUNT = 40
# Forwards and then backwards, so that the clip repeats without a jump.
_FRAME_ORDER = [*range(1, CLIP_FRAME_COUNT - 1), *reversed(range(CLIP_FRAME_COUNT))]
_BLOCK_SIZE = 20

# Each iteration tracks one frame, and yields the seconds by stage.
TimedTracker = Iterator[dict[str, float]]


class BenchmarkClip(NamedTuple):
    frames: list[Image]
    thermal_frames: list[Image]
    box: Box


def create_benchmark_clip(size: tuple[int, int]) -> BenchmarkClip:
    """Tile the demo scene to fill a frame of `size`, without scaling the target."""
    frames, boxes = zip(*demo_scene(CLIP_FRAME_COUNT), strict=True)
    height, width = frames[0].shape[:2]
    padding = (0, max(size[1] - height, 0), 0, max(size[0] - width, 0))
    tiled_frames = [cv2.copyMakeBorder(frame, *padding, cv2.BORDER_WRAP) for frame in frames]
    return BenchmarkClip(tiled_frames, list(map(as_thermal, tiled_frames)), boxes[0])


def time_edge_tracker(runtime: Runtime, clip: BenchmarkClip, target_count: int) -> TimedTracker:
    thermal_frames = clip.thermal_frames if runtime.manifest.thermal else itertools.repeat(None)
    frame_pairs = list(zip(clip.frames, thermal_frames, strict=False))
    contexts = [runtime.create_track(frame_pairs[0], clip.box) for _ in range(target_count)]
    for index in itertools.cycle(_FRAME_ORDER):
        runtime.timing.seconds.clear()
        start_time = perf_counter()
        runtime.update(contexts, frame_pairs[index])
        yield {"update": perf_counter() - start_time, **runtime.timing.seconds}


def create_nanotrack(directory: Path) -> Any:
    """Load OpenCV's NanoTrack from the directory of its v2 ONNX files."""
    module: Any = cv2
    parameters = module.TrackerNano_Params()
    for attribute, network in (("backbone", "backbone"), ("neckhead", "head")):
        if not (path := directory / f"nanotrack_{network}_sim.onnx").is_file():
            raise InputError(f"{directory} is not a NanoTrack v2 directory: it has no {path.name}")
        setattr(parameters, attribute, str(path))
    return module.TrackerNano_create(parameters)


def time_nanotrack(directory: Path, clip: BenchmarkClip, target_count: int) -> TimedTracker:
    trackers = [create_nanotrack(directory) for _ in range(target_count)]
    for tracker in trackers:
        tracker.init(clip.frames[0], tuple(map(round, clip.box)))
    for index in itertools.cycle(_FRAME_ORDER):
        start_time = perf_counter()
        for tracker in trackers:
            tracker.update(clip.frames[index])
        yield {"update": perf_counter() - start_time}


def benchmark_interleaved(trackers: list[TimedTracker], frame_count: int) -> list[dict[str, Any]]:
    """Return each tracker's statistics by stage. Blocks alternate, as a machine's speed drifts."""
    timings: list[list[dict[str, float]]] = [[] for _ in trackers]
    for start in range(0, frame_count, _BLOCK_SIZE):
        for tracker, samples in zip(trackers, timings, strict=True):
            next(tracker)  # Warm the CPU caches, which the previous tracker has evicted.
            samples.extend(itertools.islice(tracker, min(_BLOCK_SIZE, frame_count - start)))
    return [{stage: _summarise_stage(rows, stage) for stage in rows[0]} for rows in timings]


def _summarise_stage(samples: list[dict[str, float]], stage: str) -> dict[str, float]:
    seconds = [sample[stage] for sample in samples]
    median, p99 = np.percentile(seconds, (50, 99)).tolist()
    return {"median_ms": 1000 * median, "p99_ms": 1000 * p99, "fps": len(seconds) / sum(seconds)}
