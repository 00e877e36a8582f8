"""A TraX server for the VOT toolkit: python -m edge_tracker.integrations.vot"""

from collections.abc import Sequence
from pathlib import Path
from typing import get_args

import click
import numpy as np

from edge_tracker.api import MultiTracker
from edge_tracker.backends import get_default_model
from edge_tracker.core.errors import require_extra
from edge_tracker.core.manifest import Precision
from edge_tracker.core.model_directory import ModelDirectory
from edge_tracker.core.result import Result
from edge_tracker.video.images import read_image

with require_extra("vot", "the TraX server"):
    import trax


def serve_requests(tracker: MultiTracker, channels: Sequence[str], *, masks: bool = False) -> None:
    """Answer a TraX client until it quits. `channels` are the tracker's frame and thermal frame."""
    targets: list[int] = []
    # The client converts an initial polygon or mask to the one region format that is declared.
    with trax.Server(
        [trax.Region.RECTANGLE], [trax.Image.PATH], channels, "edge-tracker", multiobject=True
    ) as server:
        while (request := server.wait()).type != trax.TraxStatus.QUIT:
            frame, *thermal = (read_image(Path(request.image[name].path())) for name in channels)
            if request.type == trax.TraxStatus.INITIALIZE:
                while targets:
                    tracker.remove(targets.pop())
            results = tracker.update(frame, *thermal) if targets else {}
            objects = [_convert_result(results[target], masks) for target in targets]
            for region, _ in request.objects or ():
                targets.append(tracker.add(frame, region.bounds(), *thermal))
                objects.append((region, {"confidence": 1.0}))
            server.status(objects)


def _convert_result(result: Result, masks: bool) -> tuple[trax.Region, dict[str, float]]:
    properties = {"confidence": result.score if result.state == "tracking" else 0.0}
    if not masks:
        return trax.Rectangle.create(*result.box), properties
    # An empty mask reports that the target is absent.
    mask = np.zeros((1, 1)) if result.mask is None else result.mask
    return trax.Mask.create(mask.astype(np.uint8)), properties


@click.command()
@click.option("--model", help="A bundled model or a model directory.")
@click.option("--precision", type=click.Choice(get_args(Precision)))
@click.option("--masks", is_flag=True, help="Report masks instead of boxes; needs a mask head.")
@click.option(
    "--channel",
    type=click.Choice(["color", "ir"]),
    default="color",
    help="The channel that a one-camera model reads. A two-camera model reads both.",
)
def run_server(model: str | None, precision: Precision | None, masks: bool, channel: str) -> None:
    """Serve the VOT toolkit, which starts this command from its trackers.ini."""
    model = model or get_default_model("auto")
    channels = ["color", "ir"] if ModelDirectory.open(model).manifest.thermal else [channel]
    with MultiTracker(model, precision=precision, masks=masks) as tracker:
        serve_requests(tracker, channels, masks=masks)


if __name__ == "__main__":
    run_server()
