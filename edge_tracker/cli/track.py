"""edge-tracker track"""

import itertools
import logging
import math
import os
import re
import signal
import sys
from collections.abc import Generator, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext
from pathlib import Path
from threading import Event, RLock
from typing import IO, Any, TypeVar, get_args

import click

from edge_tracker.api import MAX_TARGETS, MultiTracker
from edge_tracker.backends import get_default_model
from edge_tracker.cli import common
from edge_tracker.cli.common import DIRECTORY, FILE
from edge_tracker.cli.pipeline import InitialBox, Pipeline
from edge_tracker.core.alignment import Alignment
from edge_tracker.core.boxes import FloatArray
from edge_tracker.core.errors import InputError
from edge_tracker.core.model_directory import ModelDirectory
from edge_tracker.core.outputs import check_outputs, claim_outputs, is_stream
from edge_tracker.tracking.config import DEFAULT_CONFIG, TrackerConfig
from edge_tracker.video.rows import ResultFormat, find_mot_indices, format_header, format_row
from edge_tracker.video.synced_capture import SyncedCapture
from edge_tracker.video.window import PreviewWindow
from edge_tracker.video.writers import Recorder

_log = logging.getLogger(__name__)
_CLASS_COLUMN = 5
_Step = TypeVar("_Step")


@click.command()
@click.argument("source")
@click.option(
    "--box",
    "box_texts",
    multiple=True,
    metavar="[FRAME:]X,Y,W,H",
    help="A target's box in pixels, in FRAME or in the first frame. Repeat it for more targets.",
)
@click.option(
    "--detections",
    "detections_path",
    type=FILE,
    help="A detector's boxes, as a MOT det.txt or a box file. They start and correct tracks.",
)
@click.option(
    "--start-frame",
    "start_index",
    type=click.IntRange(min=0),
    default=0,
    help="The first frame to track, counted from 0.",
)
@click.option(
    "--end-frame", "end_index", type=click.IntRange(min=0), help="The last frame to track."
)
@common.fps_option
@click.option("--thermal", metavar="SOURCE", help="The thermal source to pair with SOURCE.")
@common.thermal_offset_option
@common.alignment_option
@common.model_option
@click.option("--output", type=FILE, help="The results file. The default is standard output.")
@click.option(
    "--format",
    "result_format",
    type=click.Choice(get_args(ResultFormat)),
    help="The default is jsonl if --output ends in .jsonl, and csv otherwise.",
)
@click.option("--video", type=FILE, help="Write a video with the results drawn on it.")
@click.option("--masks", is_flag=True, help="Compute masks, for --video and the jsonl format.")
@click.option(
    "--mask-folder", "mask_directory", type=DIRECTORY, help="Write masks here, as TARGET/FRAME.png."
)
@click.option("--show", is_flag=True, help="Open a window, and select targets with the mouse.")
@click.option(
    "--give-up-after",
    "reconnect_timeout",
    type=click.FloatRange(min=0),
    default=math.inf,
    metavar="SECONDS",
    help="The timeout for reconnecting to a live source. By default there is none.",
)
@click.option(
    "--min-score",
    type=click.FloatRange(0, 1),
    help="The score under which a target is lost. The default is the model's.",
)
@click.option(
    "--min-detection-score",
    default=DEFAULT_CONFIG.min_detection_score,
    show_default=True,
    help="The score that a detection needs to start a track.",
)
@click.option(
    "--lost-timeout",
    type=click.FloatRange(min=0),
    default=DEFAULT_CONFIG.lost_timeout,
    show_default=True,
    metavar="SECONDS",
    help="With --detections, the time after which a lost track is removed.",
)
@common.overwrite_option
@common.backend_option
@common.precision_option
@common.threads_option
def track(
    source: str,
    box_texts: Sequence[str],
    detections_path: Path | None,
    start_index: int,
    end_index: int | None,
    fps: float | None,
    thermal: str | None,
    thermal_offset: float,
    alignment: Path | None,
    model: str | None,
    output: Path | None,
    result_format: ResultFormat | None,
    video: Path | None,
    mask_directory: Path | None,
    show: bool,
    reconnect_timeout: float,
    min_score: float | None,
    min_detection_score: float,
    lost_timeout: float,
    overwrite: bool,
    **tracker_options: Any,  # The remaining options are MultiTracker's keyword arguments.
) -> None:
    """Track targets in SOURCE.

    SOURCE is a video file, an image directory, a camera index, csi://INDEX, a stream's address or
    a GStreamer pipeline.
    """
    if not (box_texts or detections_path or show):
        raise click.UsageError("pass --box, --detections, or --show to draw a box")
    if len(box_texts) > MAX_TARGETS:
        raise InputError(f"--box allows at most {MAX_TARGETS} targets; got {len(box_texts)}")
    last_index = math.inf if end_index is None else end_index
    if last_index < start_index:
        raise InputError(f"--end-frame {end_index} is before --start-frame {start_index}")
    boxes = [_parse_initial_box(text, start_index, last_index) for text in box_texts]
    model = model or get_default_model(tracker_options["backend"], has_thermal=bool(thermal))
    if not thermal and ModelDirectory.open(model).manifest.thermal:
        raise InputError(f"{model} needs a thermal frame; pass --thermal, or another --model")
    inputs = [*common.list_model_files(model), alignment, detections_path]
    detections = {}
    if detections_path:
        detections = _load_detections(detections_path, source, last_index, min_detection_score)
    has_class = any(rows.shape[1] > _CLASS_COLUMN for rows in detections.values())
    tracker_options["config"] = TrackerConfig(
        min_score=min_score, min_detection_score=min_detection_score, lost_timeout=lost_timeout
    )
    is_jsonl_file = output and output.suffix.lower() == ".jsonl"
    result_format = result_format or ("jsonl" if is_jsonl_file else "csv")
    tracker_options["masks"] |= bool(mask_directory)
    capture = SyncedCapture(source, thermal, thermal_offset=thermal_offset, fps=fps)
    mot_indices = find_mot_indices(capture.images) if result_format == "mot" else None
    outputs = [output, video, mask_directory]
    check_outputs("track", outputs, inputs=[*capture.files, *inputs], overwrite=overwrite)
    tracker_options["alignment"] = Alignment.load(alignment) if alignment else None
    with MultiTracker(model, **tracker_options) as tracker, ExitStack() as stack:
        pipeline = Pipeline(
            tracker, stop_event := Event(), tracker_options["alignment"], bool(thermal), detections
        )
        if show:
            display_fps = None if capture.is_live else capture.fps
            pipeline.window = PreviewWindow(
                display_fps, is_paused=not (boxes or detections or capture.is_live)
            )
            stack.callback(pipeline.window.close)
        # A signal only sets the event, so that the outputs end on a complete frame.
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            previous_handler = signal.signal(signal_number, lambda *_: stop_event.set())
            stack.callback(signal.signal, signal_number, previous_handler)
        stack.enter_context(claim_outputs("track", outputs, overwrite=overwrite))
        if video or mask_directory:
            pipeline.recorder = Recorder(video, mask_directory, capture.fps)
            stack.callback(pipeline.recorder.close)
        synced_frames = capture.open_synced_frames(
            stop_event,
            reconnect_timeout,
            start_index=start_index,
            end_index=last_index,
        )
        steps = pipeline.run(stack.enter_context(synced_frames), boxes)
        # Validate the boxes on the first frame before truncating a previous run's output.
        if (first_step := next(steps, None)) is None:
            if stop_event.is_set():
                raise click.Abort
            raise InputError(f"--start-frame {start_index} is past the last frame that can be read")
        file = stack.enter_context(_open_results(output))
        file.write(format_header(result_format, has_class=has_class))
        steps = itertools.chain([first_step], steps)
        if sys.stderr.isatty() and (output or not sys.stdout.isatty()):
            frame_count = max(min(capture.frame_count or math.inf, last_index + 1) - start_index, 0)
            steps = stack.enter_context(closing(_show_progress(steps, frame_count)))
        for frames, results in steps:
            frame_index = mot_indices[frames.frame_index] if mot_indices else frames.frame_index
            file.writelines(
                format_row(result_format, frame_index, *x, has_class=has_class)
                for x in results.items()
            )
            file.flush()
    click.echo(pipeline.format_summary(), err=True)
    if stop_event.is_set() and not capture.is_live:
        raise click.Abort


def _parse_initial_box(text: str, start_index: int, end_index: float) -> InitialBox:
    frame_text, separator, box_text = text.rpartition(":")
    if not separator:
        return InitialBox(None, common.parse_box(box_text))
    if not re.fullmatch(r"\s*[0-9]{1,10}\s*", frame_text):
        raise InputError(
            f"--box takes a frame index before ':', as in 40:262,94,16,26; got {text!r}"
        )
    if not start_index <= int(frame_text) <= end_index:
        raise InputError(f"--box {text} is outside the range of --start-frame and --end-frame")
    return InitialBox(int(frame_text), common.parse_box(box_text))


def _load_detections(
    path: Path, source: str, last_index: float, min_score: float
) -> dict[int, FloatArray]:
    # Deferred, for start-up time.
    from edge_tracker.datasets.box_files import read_detections
    from edge_tracker.datasets.frame_sources import FrameSource

    frame_source = FrameSource(Path(source), path) if os.path.isdir(source) else None  # noqa: PTH112 (any length)
    detections = read_detections(path, frame_source)
    detections = {index: rows for index, rows in detections.items() if index <= last_index}
    if all(rows.shape[1] > 4 and rows[:, 4].max() < min_score for rows in detections.values()):
        message = "%s starts no track, as no detection reaches --min-detection-score %g."
        _log.warning(message, path, min_score)
    return detections


def _show_progress(steps: Iterator[_Step], frame_count: float) -> Generator[_Step, None, None]:
    from tqdm import tqdm  # Deferred, for start-up time.

    tqdm.set_lock(RLock())  # Its default lock starts multiprocessing's helper process.
    with tqdm(steps, total=frame_count, unit="frame") as progress:
        yield from progress


def _open_results(output: Path | None) -> AbstractContextManager[IO[str]]:
    if not output:
        return nullcontext(sys.stdout)
    output.parent.mkdir(parents=True, exist_ok=True)
    # Truncating /dev/stdout would empty a file that the shell opened with >>.
    return output.open("a" if is_stream(output) else "w", encoding="utf-8")
