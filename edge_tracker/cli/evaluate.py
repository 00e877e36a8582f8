"""edge-tracker evaluate"""

import json
import os
from collections.abc import Sequence
from contextlib import ExitStack, closing
from itertools import chain, product
from pathlib import Path
from typing import get_args

import click

from edge_tracker.api import create_runtime
from edge_tracker.backends import Backend, get_default_model, resolve_backend, resolve_precision
from edge_tracker.cli import common
from edge_tracker.core.alignment import Alignment
from edge_tracker.core.errors import InputError, require_extra
from edge_tracker.core.manifest import Precision
from edge_tracker.core.model_directory import ModelDirectory
from edge_tracker.core.outputs import check_outputs, claim_outputs
from edge_tracker.datasets.attributes import find_attributes, read_attributes
from edge_tracker.datasets.clips import open_clips
from edge_tracker.datasets.layouts import find_labels
from edge_tracker.datasets.summary import summarise_labels
from edge_tracker.evaluation.cameras import convert_labels_to_colour
from edge_tracker.evaluation.one_pass import Camera, track_clips
from edge_tracker.evaluation.protocols import PROTOCOLS, select_protocol
from edge_tracker.evaluation.report import Report, deduplicate_names
from edge_tracker.evaluation.result_files import get_result_paths, write_results
from edge_tracker.evaluation.result_readers import read_results
from edge_tracker.evaluation.selection import select_targets

_INPUT_DIRECTORY = click.Path(exists=True, file_okay=False, path_type=Path)


@click.command()
@click.argument("dataset", type=common.EXISTING_PATH)
@click.option(
    "--model",
    "models",
    multiple=True,
    help="A bundled name or a model directory; may be repeated. The default is the backend's; "
    "with --alignment and no --camera thermal, it reads two cameras.",
)
@click.option(
    "--results",
    multiple=True,
    type=_INPUT_DIRECTORY,
    help="A directory of one tracker's result files; may be repeated. Needs no frames.",
)
@click.option("--protocol", type=click.Choice(list(PROTOCOLS)), help="The default is the layout's.")
@click.option("--masks", is_flag=True, help="Score the bounding box of each mask.")
@click.option(
    "--camera",
    type=click.Choice(["visible", "thermal"]),
    help="The input of a one-camera model on an RGB-thermal clip. The default is visible; "
    "on Anti-UAV, thermal.",
)
@common.alignment_option
@click.option("--labels", type=_INPUT_DIRECTORY, help="Videos' label files, if not beside them.")
@click.option(
    "--attributes", type=common.EXISTING_PATH, help="The attribute lists, if not in DATASET."
)
@click.option("--save", type=common.DIRECTORY, help="Write result files for the official toolkit.")
@click.option("--matlab", is_flag=True, help="With --save, write the OTB toolkit's .mat files too.")
@click.option("--plots", type=common.DIRECTORY, help="Write success and precision plots.")
@click.option(
    "--jobs",
    type=click.IntRange(1, 64),
    default=lambda: min(max((os.cpu_count() or 1) // 2, 1), 8),
    help="Clips to track in parallel. The default is half the CPU count, up to 8.",
)
@common.overwrite_option
@common.json_option
@common.backend_option
@click.option(
    "--precision",
    "precisions",
    multiple=True,
    type=click.Choice(get_args(Precision)),
    help="Run every model in this precision; may be repeated. TensorRT defaults to the model's "
    "precision. ONNX Runtime emulates fp16 and int8, slowly.",
)
@common.threads_option
def evaluate(
    dataset: Path,
    models: Sequence[str],
    results: Sequence[Path],
    protocol: str | None,
    masks: bool,
    camera: Camera | None,
    alignment: Path | None,
    labels: Path | None,
    attributes: Path | None,
    save: Path | None,
    matlab: bool,
    plots: Path | None,
    jobs: int,
    overwrite: bool,
    print_json: bool,
    backend: Backend,
    precisions: Sequence[Precision],
    threads: int | None,
) -> None:
    """Score models or result files on DATASET: one labelled clip, or a directory of clips."""
    # Tracking can take hours, so every dependency, input and output is checked first.
    if plots:
        with require_extra("plots", "--plots"):
            from edge_tracker.evaluation.plots import get_plot_paths, write_plot
    if matlab and not save:
        raise click.UsageError("--matlab needs --save")
    if not models and not results:
        models = [get_default_model(backend, has_thermal=bool(alignment) and camera != "thermal")]
    camera_alignment = Alignment.load(alignment) if alignment else None
    targets = select_targets(find_labels(dataset, label_directory=labels), camera)
    summary, is_withheld = summarise_labels(targets), targets[0].is_withheld
    if is_withheld and (results or plots or not save):
        raise InputError(
            f"{dataset} labels only each clip's first frame, so it cannot be scored; "
            "pass --save, without --results or --plots, to write result files to submit"
        )
    if alignment and not any(target.thermal_path for target in targets):
        raise InputError(f"--alignment needs thermal frames, and no clip in {dataset} has them")
    protocol = protocol or select_protocol(targets).name
    attribute_path = attributes or find_attributes(dataset)
    colour_labels = [convert_labels_to_colour(target, camera_alignment) for target in targets]
    clips_by_attribute = read_attributes(attribute_path) if attribute_path else {}
    report = Report(colour_labels, clips_by_attribute, PROTOCOLS[protocol])
    if attributes and not report.attributes:
        raise InputError(f"--attributes {attributes} names none of the clips in {dataset}")
    requested_precisions: list[Precision | None] = [*dict.fromkeys(precisions)] or [None]
    runs = list(product(models, requested_precisions))
    names = [Path(x).resolve().name + f"-{dtype}" * (len(runs) > len(models)) for x, dtype in runs]
    names = deduplicate_names([*names, *(directory.resolve().name for directory in results)])
    stored_results = [read_results(directory, targets) for directory in results]
    clips = open_clips(targets) if models else []

    options = {"matlab": matlab, "confidences": report.has_absence}
    output_paths = [
        get_result_paths(save, name, protocol, report.clip_names, **options) if save else {}
        for name in names[: len(runs)]
    ]
    input_directories = {path.resolve() for path in (*results, *(x.path.parent for x in targets))}
    for path in chain(*output_paths):
        if path.suffix == ".txt" and path.parent.resolve() in input_directories:
            raise InputError(f"{path.parent} is an input, and --save would write into it")
    groups = [("all", report.clip_names), *report.attributes.items()]
    plot_paths = get_plot_paths(plots, (group for group, _ in groups)) if plots else []
    label_paths = [alignment, attribute_path, *(target.path for target in targets)]
    inputs = chain(label_paths, *map(common.list_model_files, models))
    check_outputs("evaluate", chain(plot_paths, *output_paths), inputs=inputs, overwrite=overwrite)

    if not print_json:
        click.echo(summary.format_line())
    for name, (model_name, precision), paths in zip(names, runs, output_paths, strict=False):
        model, backend, runtimes = ModelDirectory.open(model_name), resolve_backend(backend), []
        with ExitStack() as stack:
            for _ in range(min(jobs, len(clips))):
                runtime = create_runtime(
                    model,
                    backend=backend,
                    precision=precision,
                    thread_count=threads,
                    masks=masks,
                    alignment=camera_alignment if model.manifest.thermal else None,
                )
                runtimes.append(stack.enter_context(closing(runtime)))
            run = track_clips(
                runtimes, clips, camera=camera or "visible", alignment=camera_alignment
            )
        with claim_outputs("evaluate", paths, overwrite=overwrite):
            write_results(paths, run, protocol)
        if not is_withheld:
            dtype = resolve_precision(model, backend, precision)
            repetitions = {clip_name: [result] for clip_name, result in run.clips.items()}
            report.add_tracker(
                name, repetitions, fps=run.fps, backend=backend, network_precision=dtype
            )
    for name, repetitions in zip(names[len(runs) :], stored_results, strict=True):
        report.add_tracker(name, repetitions)
    if print_json:
        scores = {"protocol": protocol} if is_withheld else report.convert_to_dict()
        click.echo(json.dumps({**scores, "data": summary._asdict()}))
    else:
        click.echo(f"Wrote result files under {save}" if is_withheld else report.format_text())
    with claim_outputs("evaluate", plot_paths, overwrite=overwrite):
        for path, (group, clip_names) in zip(plot_paths, groups, strict=False):
            write_plot(path, report, group, clip_names)
