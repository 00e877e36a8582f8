"""The latency of `update()` for each kind of frame, and on a GPU against eager PyTorch."""

import itertools
from contextlib import closing
from functools import cache

import cv2
import pytest

from edge_tracker import Frame
from edge_tracker.api import create_runtime
from edge_tracker.backends.runner import MAX_BATCH_SIZE
from edge_tracker.core.model_directory import CPU_MODEL, ModelDirectory, find_bundled_models
from edge_tracker.runtime.runtime import Runtime
from edge_tracker.video.scene import as_thermal, demo_scene
from support.frames import encode_frame
from support.helpers import BACKEND_OPTIONS

VGA, UHD = (640, 480), (3840, 2160)
ROUND_COUNT = 300
each_gpu_backend = pytest.mark.parametrize("options", BACKEND_OPTIONS[1:])


@pytest.fixture(scope="module")
def open_runtime():
    """Share each runtime, as capturing its CUDA graphs takes seconds."""
    thread_count, runtimes = cv2.getNumThreads(), {}
    cv2.setNumThreads(1)

    def open_once(model_name, options):
        key = (model_name, *options.values())
        if key not in runtimes:
            model = ModelDirectory.open(model_name)
            runtimes[key] = create_runtime(model, max_batch_size=MAX_BATCH_SIZE, **options)
        return runtimes[key]

    yield open_once
    cv2.setNumThreads(thread_count)
    for runtime in runtimes.values():
        runtime.close()


@cache
def create_clip(size, zoom=1):
    """Return the demo scene's first frames, enlarged by `zoom` and then tiled to fill `size`."""
    frames, boxes = zip(*demo_scene(6), strict=True)
    frames = [cv2.resize(frame, None, fx=zoom, fy=zoom) for frame in frames]
    padding = 0, size[1] - frames[0].shape[0], 0, size[0] - frames[0].shape[1]
    frames = [cv2.copyMakeBorder(frame, *padding, cv2.BORDER_WRAP) for frame in frames]
    return frames, [zoom * value for value in boxes[0]]


def upload(array):
    return pytest.importorskip("torch").from_numpy(array).cuda()


def time_updates(benchmark, runtime, clip, convert=lambda frame: frame, target_count=1):
    """The mean includes template updates. The clip plays forwards and backwards."""
    frames, box = clip
    is_thermal = runtime.manifest.thermal
    pairs = [(convert(x), convert(as_thermal(x)) if is_thermal else None) for x in frames]
    contexts = [runtime.create_track(pairs[0], box) for _ in range(target_count)]
    cycle = itertools.cycle(pairs + pairs[::-1])
    results = benchmark.pedantic(
        lambda: runtime.update(contexts, next(cycle)), rounds=ROUND_COUNT, warmup_rounds=20
    )
    assert [result.state for result in results] == ["tracking"] * target_count


@pytest.mark.parametrize(
    ("pixel_format", "size", "zoom"),
    [("bgr", VGA, 1), *itertools.product(("bgr", "nv12", "yuyv", "rgba"), [UHD], (1, 6))],
    ids=str,
)
def test_host_frame_latency(benchmark, open_runtime, pixel_format, size, zoom):
    benchmark.group = "update(): host frames by format, size and the target's zoom"
    runtime = open_runtime(CPU_MODEL, {"backend": "onnxruntime"})
    clip = create_clip(size, zoom)
    time_updates(
        benchmark, runtime, clip, lambda x: Frame(encode_frame(x, pixel_format), pixel_format)
    )


@each_gpu_backend
@pytest.mark.parametrize(
    ("pixel_format", "size", "zoom"),
    [("bgr", VGA, 1), *itertools.product(("bgr", "nv12"), [UHD], (1, 6))],
    ids=str,
)
def test_device_frame_latency(benchmark, open_runtime, options, pixel_format, size, zoom):
    benchmark.group = f"update(): device frames by format, size and the target's zoom, {options}"

    def convert(frame):
        return Frame(upload(encode_frame(frame, pixel_format)), pixel_format)

    time_updates(benchmark, open_runtime(CPU_MODEL, options), create_clip(size, zoom), convert)


@each_gpu_backend
@pytest.mark.parametrize("target_count", [1, 16])
@pytest.mark.parametrize("location", ["host", "device"])
def test_target_count_latency(benchmark, open_runtime, options, location, target_count):
    benchmark.group = f"update(): targets in a {location} frame, {options}"
    convert = upload if location == "device" else lambda frame: frame
    runtime = open_runtime(CPU_MODEL, options)
    time_updates(benchmark, runtime, create_clip(VGA), convert, target_count)


@each_gpu_backend
@pytest.mark.parametrize("model_name", find_bundled_models())
def test_gpu_backend_latency(benchmark, open_runtime, model_name, options):
    benchmark.group = f"update(): {model_name} against eager PyTorch"
    time_updates(benchmark, open_runtime(model_name, options), create_clip(VGA))


@pytest.mark.gpu
@pytest.mark.parametrize("model_name", find_bundled_models())
def test_eager_pytorch_latency(benchmark, model_name):
    pytest.importorskip("torch")
    from edge_tracker.backends.torch import open_network
    from edge_tracker.models.registry import load_network

    benchmark.group = f"update(): {model_name} against eager PyTorch"
    model = ModelDirectory.open(model_name)
    with closing(Runtime(model.manifest, open_network(load_network(model)))) as runtime:
        time_updates(benchmark, runtime, create_clip(VGA))
