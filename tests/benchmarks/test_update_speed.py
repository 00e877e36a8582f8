"""The latency of `update()` against NanoTrack's, on the same clip and with one thread each."""

from contextlib import closing

import cv2
import pytest

from edge_tracker import MultiTracker, Tracker
from edge_tracker.api import create_runtime
from edge_tracker.backends.runner import MAX_BATCH_SIZE
from edge_tracker.core.model_directory import ModelDirectory, find_bundled_models
from edge_tracker.evaluation import latency
from edge_tracker.video.scene import as_thermal, demo_scene
from support.helpers import BACKEND_OPTIONS, get_external_directory

ROUND_COUNT = 500
FRAME_SIZES = {"640x360": (640, 360), "4K": (3840, 2160)}


@pytest.fixture(scope="module", autouse=True)
def single_opencv_thread():
    original_count = cv2.getNumThreads()
    cv2.setNumThreads(1)
    yield
    cv2.setNumThreads(original_count)


@pytest.fixture(scope="module", params=[*FRAME_SIZES, "4K, target six times as wide"])
def named_clip(request):
    if request.param in FRAME_SIZES:
        return request.param, latency.create_benchmark_clip(FRAME_SIZES[request.param])
    frames, boxes = zip(*demo_scene(latency.CLIP_FRAME_COUNT), strict=True)
    frames = [cv2.resize(frame, None, fx=6, fy=6) for frame in frames]
    box = [6 * value for value in boxes[0]]
    return request.param, latency.BenchmarkClip(frames, list(map(as_thermal, frames)), box)


def time_updates(benchmark, clip_name, timed_tracker):
    """Time each update separately, so that the mean includes template updates."""
    benchmark.group = f"update(): {clip_name}"
    return benchmark.pedantic(timed_tracker.__next__, rounds=ROUND_COUNT, warmup_rounds=1)


@pytest.mark.parametrize("options", BACKEND_OPTIONS)
@pytest.mark.parametrize("model_name", find_bundled_models())
def test_edge_tracker_latency(benchmark, named_clip, model_name, options):
    (clip_name, clip), model = named_clip, ModelDirectory.open(model_name)
    runtime = create_runtime(model, thread_count=1, max_batch_size=MAX_BATCH_SIZE, **options)
    with closing(runtime):
        time_updates(benchmark, clip_name, latency.time_edge_tracker(runtime, clip, 1))
        assert runtime.timing.frames > ROUND_COUNT


def test_nanotrack_latency(benchmark, named_clip):
    directory = get_external_directory("EDGE_TRACKER_NANOTRACK", "NanoTrack v2's ONNX directory")
    clip_name, clip = named_clip
    timed_tracker = latency.time_nanotrack(directory, clip, 1)
    assert "update" in time_updates(benchmark, clip_name, timed_tracker)


@pytest.mark.parametrize("options", BACKEND_OPTIONS)
@pytest.mark.parametrize(("tracker_count", "target_count"), [(1, 1), (16, 1), (1, 16)])
def test_multi_target_latency(benchmark, clip, tracker_count, target_count, options):
    benchmark.group = "update(): trackers by targets"
    trackers = [MultiTracker(threads=1, **options) for _ in range(tracker_count)]
    for tracker in trackers * target_count:
        tracker.add(*clip[0])
    results = benchmark(lambda: [tracker.update(clip[1][0]) for tracker in trackers])
    assert len(results[0]) == target_count


@pytest.mark.parametrize("options", BACKEND_OPTIONS)
@pytest.mark.parametrize("state", ["tracking", "lost"])
def test_redetection_latency(benchmark, clip, state, options):
    benchmark.group = "update(): while lost"
    with Tracker(threads=1, **options) as tracker:
        tracker.init(*clip[0])
        frame = clip[1][0] * (state == "tracking")
        assert benchmark(tracker.update, frame).state == state
