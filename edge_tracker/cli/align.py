"""edge-tracker align"""

import itertools
import math
from pathlib import Path

import click

from edge_tracker.cli.common import FILE, overwrite_option, thermal_offset_option
from edge_tracker.core.errors import InputError
from edge_tracker.core.outputs import check_outputs, claim_outputs, is_stream
from edge_tracker.datasets.point_files import read_point_pairs
from edge_tracker.video.drawing import draw_alignment
from edge_tracker.video.images import check_image_suffix, write_image
from edge_tracker.video.registration import align_frames, align_points
from edge_tracker.video.synced_capture import SyncedCapture

_PAIR_COUNT, _MAX_FRAME_COUNT, _LIVE_FRAME_COUNT = 8, 600, 60


@click.command()
@click.argument("colour")
@click.argument("thermal")
@click.option(
    "--points",
    type=FILE,
    help="A file of matching points. Its columns are x, y, thermal_x and thermal_y, unless a "
    "header gives another order. By default, edges in the frames are matched.",
)
@click.option("--output", type=FILE, default="alignment.json", show_default=True)
@click.option("--preview", type=FILE, help="Write an image of the thermal edges over colour.")
@thermal_offset_option
@overwrite_option
def align(
    colour: str,
    thermal: str,
    points: Path | None,
    output: Path,
    preview: Path | None,
    thermal_offset: float,
    overwrite: bool,
) -> None:
    """Estimate the homography from COLOUR to THERMAL, each an image or a source for `track`."""
    if preview:
        check_image_suffix(preview)
    point_pairs = read_point_pairs(points) if points else None
    capture = SyncedCapture(colour, thermal, thermal_offset=thermal_offset)
    check_outputs("align", [output, preview], inputs=[*capture.files, points], overwrite=overwrite)
    frame_count = 1 if points else min(capture.frame_count or _LIVE_FRAME_COUNT, _MAX_FRAME_COUNT)
    with capture.open_frames(reconnect_timeout=0) as frames:
        sample = itertools.islice(frames, 0, frame_count, math.ceil(frame_count / _PAIR_COUNT))
        pairs = [(first, second) for first, second in sample if second is not None]
    if not pairs:
        raise InputError(
            f"the two sources have no simultaneous frames at offset {thermal_offset} s"
        )
    if point_pairs is None:
        fit = align_frames(pairs)
    else:
        fit = align_points(point_pairs, *(frame.shape[1::-1] for frame in pairs[0]))
    with claim_outputs("align", [output, preview], overwrite=overwrite):
        if preview:
            write_image(preview, draw_alignment(*pairs[0], fit.alignment))
        fit.alignment.save(output)
    summary = f"{fit.match_count} matches, RMS error {fit.rms_error:.2f} thermal pixels"
    click.echo(f"Wrote {output}: {summary}", err=is_stream(output))
