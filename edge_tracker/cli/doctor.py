"""edge-tracker doctor"""

import importlib
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import click
import cv2

from edge_tracker import kernels
from edge_tracker.api import create_runtime
from edge_tracker.backends import Backend, get_default_model, gpu, resolve_backend
from edge_tracker.cli import system_info
from edge_tracker.core.errors import USER_ERRORS, BackendError
from edge_tracker.core.model_directory import ModelDirectory
from edge_tracker.export.isolation import run_in_subprocess
from edge_tracker.runtime.sequences import compute_mean_iou, generate_demo_sequence, track_sequence
from edge_tracker.video import captures, jetson_decoder, scene
from edge_tracker.video.decoding import Recording
from edge_tracker.video.window import has_display
from edge_tracker.video.writers import VideoWriter

_MIN_JETSON_LINUX = (36, 4)
_TENSORRT_CHECKS = ("TensorRT", "pycuda")
_GPU_ONLY_CHECKS = (*_TENSORRT_CHECKS, "cuda-bindings", "tracking on the GPU")


class _MissingOptionalError(Exception):
    """A component that only some features need is missing. The message names the fix."""


@click.command()
def doctor() -> None:
    """Check this machine, and show how to fix each problem."""
    for name, value in system_info.describe_machine().items():
        click.echo(f"{name}: {value}")
    click.echo()
    checks: dict[str, Callable[[], str]] = {
        **({"JetPack": _check_jetpack} if system_info.get_jetson_linux_version() else {}),
        "GPU": _check_gpu,
        "TensorRT": gpu.get_tensorrt_release,
        "pycuda": lambda: gpu.import_pycuda().__name__,
        "cuda-bindings": lambda: gpu.import_cuda_driver().__name__,
        "CUDA kernels": _check_kernels,
        "GStreamer": _check_gstreamer,
        **({"video decoder": _check_hardware_decoder} if jetson_decoder.is_available() else {}),
        "display": _check_display,
        "video files": _check_video_files,
        "ONNX Runtime": _check_onnxruntime,
        "tracking on the CPU": lambda: run_in_subprocess(run_self_test, "onnxruntime"),
        "tracking on the GPU": lambda: run_in_subprocess(run_self_test, "auto"),
    }
    exit_code = 0
    for name, run_check in checks.items():
        try:
            if name in _GPU_ONLY_CHECKS and not gpu.get_gpu_name():
                raise _MissingOptionalError("not needed without a GPU")
            if name in _TENSORRT_CHECKS and resolve_backend("auto") == "torch":
                raise _MissingOptionalError("not used, as torch runs the GPU; TensorRT is faster")
            status, message = "ok", run_check()
        except _MissingOptionalError as error:
            status, message = "--", str(error)
        except USER_ERRORS as error:
            status, message, exit_code = "FAIL", str(error), 1
        click.echo(f"{status:4}  {name}: {message}")
    sys.exit(exit_code)


def run_self_test(backend: Backend) -> str:
    model = ModelDirectory.open(get_default_model(backend))
    with closing(create_runtime(model, backend=backend)) as runtime:
        sequence = generate_demo_sequence(model.manifest, frame_count=30)
        iou = compute_mean_iou(track_sequence(runtime, sequence))
    if iou < 0.5:
        raise BackendError(f"mean IoU {iou:.2f} is below 0.5; reinstall edge-tracker")
    return f"mean IoU {iou:.2f}, {runtime.timing.fps():.0f} FPS"


def import_onnxruntime() -> None:
    # The backend module disables telemetry before it imports the library.
    importlib.import_module("edge_tracker.backends.onnxruntime")


def _check_onnxruntime() -> str:
    try:
        run_in_subprocess(import_onnxruntime)
    except BackendError as error:
        fix = "run `pip uninstall onnxruntime`, then reinstall edge-tracker"
        if offline_cpus := system_info.get_offline_cpus():
            requirement = "==1.18.1" if sys.version_info < (3, 11) else ">=1.27"
            fix = (
                f"CPU cores {offline_cpus} are offline, and on Arm that aborts releases 1.19.2 to "
                f"1.24.3; run `pip install 'onnxruntime{requirement}'`"
            )
        raise BackendError(f"cannot be imported ({error}); {fix}") from error
    return "imports"


def _check_gstreamer() -> str:
    if not cv2.videoio_registry.hasBackend(cv2.CAP_GSTREAMER):
        raise _MissingOptionalError(
            "not in this OpenCV; CSI cameras and pipelines need it (see docs/jetson.md)"
        )
    if not list(captures.read_frames(captures.open_pipeline("videotestsrc num-buffers=1"))):
        raise BackendError(
            "a test pipeline returned no frame; run `sudo apt install gstreamer1.0-plugins-base`, "
            "or set OPENCV_LOG_LEVEL=WARNING to see OpenCV's error"
        )
    if not captures.supports_gstreamer_timeout():
        return "ran a test pipeline; reconnecting a stalled one needs OpenCV 4.7 or later"
    return "ran a test pipeline"


def _check_jetpack() -> str:
    if (system_info.get_jetson_linux_version() or _MIN_JETSON_LINUX) < _MIN_JETSON_LINUX:
        raise BackendError("too old; flash JetPack 6.1 or later")
    return "supported"


def _check_gpu() -> str:
    if name := gpu.get_gpu_name():
        return name
    if system_info.get_jetson_linux_version():
        raise BackendError("the driver reports no GPU; run `sudo apt install nvidia-jetpack`")
    raise _MissingOptionalError("none, so tracking runs on the CPU; a GPU needs NVIDIA's driver")


def _check_kernels() -> str:
    if not kernels.is_available():
        raise _MissingOptionalError(
            "not built, so a GPU runs without plugins or device frames; install the CUDA toolkit "
            "(on a Jetson, nvidia-jetpack), then reinstall edge-tracker"
        )
    run_in_subprocess(kernels.load_extension)
    return "built"


def _check_display() -> str:
    if not has_display():
        raise _MissingOptionalError(
            "none, and --show needs one; use a desktop or `ssh -X`, or use --video"
        )
    return "available"


@contextmanager
def _write_test_video() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as directory:
        with closing(VideoWriter(path := Path(directory, "test.mp4"), scene.FPS)) as writer:
            for frame, _ in scene.demo_scene(3):
                writer.write(frame)
        yield path


def _check_video_files() -> str:
    with _write_test_video() as path:
        frame_count = len(list(Recording.from_path(path).decode_frames()))
    return f"wrote and read {frame_count} frames of H.264"


def _check_hardware_decoder() -> str:
    with _write_test_video() as path:
        first, *_ = Recording.from_path(path).decode_frames()
        try:
            list(jetson_decoder.decode_file(path, first))
        except jetson_decoder.HardwareDecodingError as error:
            raise _MissingOptionalError(
                f"{error}, so video is decoded on the CPU; run `sudo apt install "
                "nvidia-l4t-gstreamer gstreamer1.0-plugins-good gstreamer1.0-plugins-bad`"
            ) from error
    return "the hardware's frames match FFmpeg's"
