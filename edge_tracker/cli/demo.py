"""edge-tracker demo"""

from contextlib import closing
from pathlib import Path

import click

from edge_tracker.api import create_runtime
from edge_tracker.backends import BuildBackend, get_default_model, resolve_backend
from edge_tracker.cli import common
from edge_tracker.core.model_directory import MANIFEST_FILE, ModelDirectory
from edge_tracker.core.outputs import claim_outputs
from edge_tracker.core.result import Result
from edge_tracker.runtime.sequences import compute_mean_iou, generate_demo_sequence, track_sequence
from edge_tracker.video import scene
from edge_tracker.video.drawing import draw_results
from edge_tracker.video.images import write_image
from edge_tracker.video.writers import VideoWriter

_FRAME_COUNT = 300


@click.command(context_settings={"show_default": True})
@common.model_option
@click.option(
    "--output", type=common.DIRECTORY, default="edge-tracker-demo", help="The directory to write."
)
@common.build_backend_option
@common.overwrite_option
def demo(model: str | None, output: Path, backend: BuildBackend, overwrite: bool) -> None:
    """Build a model, track a synthetic scene and write a video. Nothing is downloaded."""
    # It imports onnx, which would slow the start-up of every command.
    from edge_tracker.export.build import build_model

    model = model or get_default_model(backend)
    build_path, video, image = (output / name for name in ("model", "demo.mp4", "demo.jpg"))
    # The manifest identifies the model, and a build preserves a user's extra files.
    outputs, inputs = [build_path / MANIFEST_FILE, video, image], common.list_model_files(model)
    with claim_outputs("demo", outputs, inputs=inputs, overwrite=overwrite):
        # The torch backend has nothing to build, so its graphs are checked on the CPU.
        build_backend = "onnxruntime" if resolve_backend(backend) == "torch" else backend
        build = build_model(
            ModelDirectory.open(model), build_path, backend=build_backend, overwrite=True
        )
        click.echo(build.summary)
        sequence = list(generate_demo_sequence(build.model.manifest, _FRAME_COUNT))
        with closing(create_runtime(build.model, backend=backend)) as runtime:
            steps = list(track_sequence(runtime, sequence))
        success, fps = compute_mean_iou(steps), runtime.timing.fps()
        caption = f"success {success:.2f}, {fps:.0f} FPS on {resolve_backend(backend)}"
        assert sequence[0].label
        steps.insert(0, (sequence[0], Result.from_initial_box(sequence[0].label)))
        with closing(VideoWriter(video, scene.FPS)) as writer:
            for index, (item, result) in enumerate(steps):
                writer.write(canvas := draw_results(item.frames[0], {0: result}, caption))
                if index == _FRAME_COUNT // 2:
                    write_image(image, canvas)
    click.echo(f"Tracked {_FRAME_COUNT} frames: {caption}. The video is {video}")
