"""edge-tracker inspect"""

import json
from itertools import zip_longest
from pathlib import Path
from typing import Any

import click
import numpy as np

from edge_tracker.cli import common
from edge_tracker.core.errors import InputError
from edge_tracker.core.outputs import claim_outputs
from edge_tracker.datasets.annotations import AnnotatedTrack, create_clip_track
from edge_tracker.datasets.box_tables import is_valid_box
from edge_tracker.datasets.clip_labels import ClipLabels
from edge_tracker.datasets.clips import Clip, open_clips
from edge_tracker.datasets.contact_sheet import draw_contact_sheet
from edge_tracker.datasets.formats import TRACK_READERS
from edge_tracker.datasets.frame_readers import FrameReference
from edge_tracker.datasets.layouts import find_labels
from edge_tracker.datasets.summary import format_size, summarise_labels, summarise_tracks
from edge_tracker.evaluation.report import format_table
from edge_tracker.video.images import check_image_suffix, write_image


@click.command()
@click.argument("data", type=common.EXISTING_PATH)
@click.option(
    "--format",
    "data_format",
    type=click.Choice(["clips", *TRACK_READERS]),
    default="clips",
    help="As in a recipe's data source. The default, clips, is what `evaluate` reads.",
)
@click.option(
    "--labels", type=common.EXISTING_PATH, help="The labels, if they are not beside the frames."
)
@click.option(
    "--output",
    type=common.FILE,
    default="contact-sheet.jpg",
    show_default=True,
    help="The contact sheet to write.",
)
@common.overwrite_option
@common.json_option
def inspect(
    data: Path,
    data_format: str,
    labels: Path | None,
    output: Path,
    overwrite: bool,
    print_json: bool,
) -> None:
    """Show how the labels in DATA are understood, and draw them on a contact sheet."""
    check_image_suffix(output)
    records: list[dict[str, Any]] = []
    if data_format == "clips":
        targets = find_labels(data, label_directory=labels)
        has_frames = any(target.frames_path.exists() for target in targets)
        clips = open_clips(targets) if has_frames else []
        summary, tracks = summarise_labels(targets), list(map(create_clip_track, clips))
        records = [_describe_target(*pair) for pair in zip_longest(targets, clips)]
    elif labels is None and data_format != "mot":
        raise click.UsageError(f"--format {data_format} needs --labels")
    elif tracks := TRACK_READERS[data_format](data, labels or data):
        summary = summarise_tracks(tracks)
    else:
        raise InputError(f"{data} holds no labelled objects in the {data_format} format")
    if tracks:
        _check_outside_frames(output, tracks)
        with claim_outputs("inspect", [output], inputs=[data, labels], overwrite=overwrite):
            write_image(output, draw_contact_sheet(tracks))
    if print_json:
        sheet = str(output) if tracks else None
        click.echo(json.dumps({**summary._asdict(), "targets": records, "contact_sheet": sheet}))
        return
    if records:
        click.echo(_format_records(records))
    click.echo(summary.format_line())
    click.echo(f"Wrote the contact sheet {output}" if tracks else "There are no frames to draw")


def _describe_target(labels: ClipLabels, clip: Clip | None) -> dict[str, Any]:
    summary, rows = summarise_labels([labels]), np.flatnonzero(is_valid_box(labels.boxes))
    indices = clip.frame_indices if clip else labels.frame_indices
    if indices is None:
        indices = labels.skipped_count + np.arange(len(labels.boxes))
    return {
        "name": labels.name,
        "layout": labels.layout,
        "label_path": str(labels.path),
        "frames_path": str(labels.frames_path),
        "thermal_path": str(labels.thermal_path) if labels.thermal_path else None,
        "frame_count": len(clip.reader) if clip else None,
        "frame_range": indices[[0, -1]].tolist() if len(indices) else [],
        "box_count": summary.box_count,
        "absent_count": summary.absent_count,
        "first_box": labels.boxes[rows[0]].round(2).tolist() if len(rows) else [],
        "median_size": summary.median_size,
    }


def _format_records(records: list[dict[str, Any]]) -> str:
    header = "target,layout,labels,thermal,frames,labelled,boxes,absent,first box,median size"
    rows = [
        [
            record["name"],
            record["layout"],
            Path(record["label_path"]).name,
            Path(record["thermal_path"] or "-").name,
            str(record["frame_count"] or "-"),
            "-".join(map(str, record["frame_range"])),
            str(record["box_count"]),
            str(record["absent_count"]),
            ",".join(f"{value:g}" for value in record["first_box"]),
            format_size(record["median_size"]),
        ]
        for record in records
    ]
    return format_table([header.split(","), *rows])


def _check_outside_frames(output: Path, tracks: list[AnnotatedTrack]) -> None:
    annotations = [track.get_annotation(0) for track in tracks if len(track.boxes)]
    sources = {path for x in annotations for path in (x.image, x.thermal, x.mask) if path}
    directories = {x.reader.path if isinstance(x, FrameReference) else x.parent for x in sources}
    if output.resolve().parent in map(Path.resolve, directories):
        raise InputError(f"{output} would be read as one of the frames; choose another --output")
