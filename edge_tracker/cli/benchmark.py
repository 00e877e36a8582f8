"""edge-tracker benchmark"""

import importlib.util
import json
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, get_args

import click
import cv2

from edge_tracker.api import create_runtime
from edge_tracker.backends import Backend, gpu, resolve_precision
from edge_tracker.backends.runner import MAX_BATCH_SIZE
from edge_tracker.cli.common import EXISTING_PATH, json_option, threads_option
from edge_tracker.cli.system_info import describe_machine
from edge_tracker.core.errors import BackendError, InputError, MissingExtraError
from edge_tracker.core.manifest import Precision
from edge_tracker.core.model_directory import ModelDirectory, find_bundled_models
from edge_tracker.evaluation import latency
from edge_tracker.evaluation.report import format_table

_SIZES = {"360p": (640, 360), "720p": (1280, 720), "1080p": (1920, 1080), "4k": (3840, 2160)}
_STAGES = ("update", "crop", "network", "state")


@click.command()
@click.option("--model", "models", multiple=True, help="The default is every bundled model.")
@click.option(
    "--backend",
    "backends",
    multiple=True,
    type=click.Choice(["tensorrt", "onnxruntime", "torch"]),
    help="The default is every available backend.",
)
@click.option(
    "--precision",
    "precisions",
    multiple=True,
    type=click.Choice(get_args(Precision)),
    help="For TensorRT, the default is all three, and for torch it is the model's. "
    "ONNX Runtime runs FP32.",
)
@click.option("--size", type=click.Choice(list(_SIZES)), default="360p", show_default=True)
@click.option("--targets", type=click.IntRange(1, 256), default=1, show_default=True)
@click.option("--masks", is_flag=True, help="Time masks too, where a model has them.")
@click.option("--frames", type=click.IntRange(min=1), default=500, show_default=True)
@click.option(
    "--nanotrack", type=EXISTING_PATH, help="Also time NanoTrack v2, from this directory."
)
@json_option
@threads_option
def benchmark(
    models: Sequence[str],
    backends: Sequence[Backend],
    precisions: Sequence[Precision],
    size: str,
    targets: int,
    masks: bool,
    frames: int,
    nanotrack: Path | None,
    print_json: bool,
    threads: int | None,
) -> None:
    """Time update() on this machine, by stage. Missing engines are built first."""
    settings = {"size": size, "targets": targets, "frames": frames, "threads": threads or 1}
    cv2.setNumThreads(threads or 1)
    directories = {name: ModelDirectory.open(name) for name in models or find_bundled_models()}
    clip = latency.create_benchmark_clip(_SIZES[size])
    configurations = [
        (name, model, backend, precision)
        for name, model in directories.items()
        for backend in backends or _list_available_backends()
        for precision in _list_precisions(model, backend, precisions)
    ]
    rows: list[dict[str, Any]] = []
    trackers, failures = [], []
    with ExitStack() as stack:
        for name, model, backend, precision in configurations:
            row: dict[str, Any] = {"model": name, "backend": backend, "precision": precision}
            has_masks = masks and model.manifest.mask_step > 0
            try:
                runtime = create_runtime(
                    model,
                    backend=backend,
                    precision=precision,
                    thread_count=threads or 1,
                    masks=has_masks,
                    max_batch_size=MAX_BATCH_SIZE,
                )
            except (BackendError, InputError, MissingExtraError) as error:
                failures.append({**row, "error": str(error)})
                continue
            stack.callback(runtime.close)
            trackers.append(latency.time_edge_tracker(runtime, clip, targets))
            rows.append({**row, "masks": has_masks})
        if not rows:
            raise InputError(failures[0]["error"])
        if nanotrack:
            trackers.append(latency.time_nanotrack(nanotrack, clip, targets))
            rows.append({"model": "NanoTrack v2", "backend": "opencv", "precision": "fp32"})
        for row, stages in zip(rows, latency.benchmark_interleaved(trackers, frames), strict=True):
            row["stages"] = stages
    report = {"machine": describe_machine(), **settings, "results": rows, "failures": failures}
    click.echo(json.dumps(report) if print_json else _format_report(report, settings))


def _list_available_backends() -> list[Backend]:
    is_available: dict[Backend, object] = {
        "tensorrt": gpu.get_gpu_name() and gpu.find_tensorrt_module(),
        "onnxruntime": True,
        "torch": importlib.util.find_spec("torch"),
    }
    return [backend for backend in is_available if is_available[backend]]


def _list_precisions(
    model: ModelDirectory, backend: Backend, requested: Sequence[Precision]
) -> Sequence[Precision]:
    if backend == "tensorrt":
        return requested or get_args(Precision)
    if backend == "torch" and requested and gpu.is_torch_usable():
        return requested
    return [resolve_precision(model, backend, None)]


def _format_report(report: dict[str, Any], settings: dict[str, Any]) -> str:
    table = [["", "stage", "median ms", "p99 ms", "FPS"]]
    for row in report["results"]:
        title = f"{row['model']}{' with masks' * row.get('masks', 0)}"
        title += f", {row['backend']}, {row['precision']}"
        for stage in filter(row["stages"].get, _STAGES):
            median, p99, fps = row["stages"][stage].values()
            table.append([title, stage, f"{median:.3f}", f"{p99:.3f}", f"{fps:.0f}"])
            title = ""
    properties = [f"{name}: {value}" for name, value in (report["machine"] | settings).items()]
    failures = ["{model}, {backend}, {precision}: {error}".format(**x) for x in report["failures"]]
    return "\n".join([*properties, "", format_table(table), *failures])
