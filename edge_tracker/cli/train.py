"""edge-tracker train"""

import logging
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from edge_tracker.cli import common
from edge_tracker.core.errors import require_extra


class _EchoHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        click.echo(record.getMessage())


@click.command()
@click.argument("recipe")
@click.option(
    "--data",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    default=".",
    help="The directory that the recipe's paths are relative to.",
)
@click.option(
    "--output",
    type=common.DIRECTORY,
    required=True,
    help="The model directory to write. The checkpoint and training curves are saved next to it.",
)
@click.option("--from", "initial_model", help="The bundled model or model directory to start from.")
@click.option(
    "--validation",
    type=common.EXISTING_PATH,
    help="Held-out labelled clips. The weights with the best score on them are exported.",
)
@click.option(
    "--set",
    "overrides",
    multiple=True,
    metavar="KEY=VALUE",
    help="Override a recipe key, as in steps=500 or architecture.options.guidance=cat.",
)
@click.option(
    "--workers",
    type=click.IntRange(min=0),
    default=0,
    help="The number of data loader processes. Use several when training on a GPU.",
)
@click.option(
    "--time-limit",
    type=click.FloatRange(min=0, min_open=True),
    default=math.inf,
    metavar="MINUTES",
    help="Skip steps as needed, so that the schedule finishes within this training time.",
)
@common.alignment_option
@common.threads_option
@common.overwrite_option
def train(
    recipe: str,
    data: Path,
    output: Path,
    initial_model: str | None,
    validation: Path | None,
    overrides: Sequence[str],
    workers: int,
    time_limit: float,
    alignment: Path | None,
    threads: int | None,
    overwrite: bool,
) -> None:
    """Train with RECIPE, a bundled recipe's name or a TOML file. Run it again to resume."""
    with require_extra("train", "training"):
        from edge_tracker.training.recipe import parse_change, read_recipe
        from edge_tracker.training.train import train_model

    def convert_to_recipe_path(path: Path) -> str:
        return os.path.relpath(path.resolve(), data.resolve())

    changes: list[tuple[str, Any]] = [("start_from", initial_model)] if initial_model else []
    if validation:
        changes.append(("validation", [{"images": convert_to_recipe_path(validation)}]))
    config = read_recipe(recipe, [*changes, *map(parse_change, overrides)])
    if alignment:
        config = config.add_alignment(convert_to_recipe_path(alignment))
    if os.environ.get("RANK", "0") == "0":  # Every torchrun process reads the data.
        summary_log = logging.getLogger("edge_tracker.training.pair_sampler")
        summary_log.handlers = [_EchoHandler()]
        summary_log.setLevel(logging.INFO)
    model = train_model(
        config,
        data,
        output,
        worker_count=workers,
        thread_count=threads,
        overwrite=overwrite,
        time_limit_seconds=time_limit * 60,
    )
    if model is None:
        return
    if scores := model.manifest.provenance.get("validation"):
        before = "" if scores["before"] is None else f", from {scores['before']:.3f} at the start"
        click.echo(f"Validation success {scores['best']:.3f} at step {scores['step']}{before}")
        if scores["step"] == 0:
            click.echo("Training did not improve it, so the output has the initial model's weights")
    click.echo(f"Wrote the model directory {output}")
