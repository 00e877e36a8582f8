"""python -m edge_tracker.build_engine"""

import signal
import sys
from pathlib import Path
from typing import get_args

import click

from edge_tracker.backends import BuildBackend, get_default_model
from edge_tracker.calib.calibration import DEFAULT_METHOD, CalibrationMethod
from edge_tracker.calib.dataset import CalibrationData
from edge_tracker.cli import common
from edge_tracker.core.alignment import Alignment
from edge_tracker.core.manifest import Precision
from edge_tracker.core.model_directory import ModelDirectory
from edge_tracker.export.build import build_model


@click.command()
@click.argument("model", required=False)
@click.option(
    "--output", type=click.Path(path_type=Path), required=True, help="The model directory to write."
)
@click.option(
    "--precision", type=click.Choice(get_args(Precision)), default="fp16", show_default=True
)
@click.option(
    "--calib",
    type=common.EXISTING_PATH,
    help="Labelled clips, or a video with --box, to calibrate INT8 on. "
    "By default, the ranges stored in the model are used.",
)
@click.option("--box", metavar="X,Y,W,H", help="The target's box in --calib's first frame.")
@click.option(
    "--thermal", type=common.EXISTING_PATH, help="The thermal video to pair with --calib."
)
@common.alignment_option
@click.option(
    "--ranges",
    type=click.Choice(get_args(CalibrationMethod)),
    help=f"The calibration method for --calib. The default is {DEFAULT_METHOD}.",
)
@common.build_backend_option
@common.overwrite_option
def build_engine(
    model: str | None,
    output: Path,
    precision: Precision,
    calib: Path | None,
    box: str | None,
    thermal: Path | None,
    alignment: Path | None,
    ranges: CalibrationMethod | None,
    backend: BuildBackend,
    overwrite: bool,
) -> None:
    """Build and verify MODEL, a bundled model's name or a model directory, for this machine."""
    if calib and precision != "int8":
        raise click.UsageError(f"--calib needs --precision int8; got {precision}")
    if (box or ranges or alignment) and not calib:
        raise click.UsageError("--box, --ranges and --alignment need --calib")
    if thermal and not box:
        raise click.UsageError("--thermal needs --box")
    initial_box = common.parse_box(box) if box else None
    camera_alignment = Alignment.load(alignment) if alignment else None
    build = build_model(
        ModelDirectory.open(model or get_default_model(backend)),
        output,
        precision=precision,
        backend=backend,
        data=CalibrationData(calib, initial_box, thermal, camera_alignment) if calib else None,
        method=ranges or DEFAULT_METHOD,
        overwrite=overwrite,
    )
    click.echo(f"{build.summary}\nThe model directory is {output}")


if __name__ == "__main__":
    # SystemExit unwinds the stack, which kills the child process and deletes temporary files.
    signal.signal(signal.SIGTERM, lambda signal_number, _: sys.exit(128 + signal_number))
    common.run_command(build_engine)
