"""Options and error reporting that the commands have in common."""

import math
import os
import re
import sys
import traceback
from pathlib import Path
from typing import get_args

import click
import cv2

from edge_tracker.backends import Backend, BuildBackend
from edge_tracker.core.boxes import Box
from edge_tracker.core.errors import USER_ERRORS, InputError
from edge_tracker.core.manifest import Precision
from edge_tracker.core.model_directory import MANIFEST_FILE, ModelDirectory

EXISTING_PATH = click.Path(exists=True, path_type=Path)
FILE = click.Path(dir_okay=False, path_type=Path)
DIRECTORY = click.Path(file_okay=False, path_type=Path)

# Matches an address or a pipeline, even a mistyped one.
_SENSITIVE_ARGUMENT = re.compile(r"\w\w:/|:.*@|\?\w+=|(user-pw|pass\w*|pwd|token)=", re.IGNORECASE)

backend_option, build_backend_option = (
    click.option(
        "--backend",
        type=click.Choice(get_args(names)),
        default="auto",
        help="auto, the default, is TensorRT on a GPU, or torch there if TensorRT is missing, "
        "and ONNX Runtime otherwise.",
    )
    for names in (Backend, BuildBackend)
)
model_option = click.option(
    "--model",
    help="A bundled model's name or a model directory. The default is the bundled model for the "
    "backend and the cameras.",
)
precision_option = click.option(
    "--precision",
    type=click.Choice(get_args(Precision)),
    help="TensorRT defaults to the model's precision. ONNX Runtime emulates fp16 and int8, slowly.",
)
json_option = click.option(
    "--json", "print_json", is_flag=True, help="Print JSON instead of a table."
)
threads_option = click.option(
    "--threads", type=click.IntRange(min=1), help="The number of CPU threads for the network."
)
overwrite_option = click.option(
    "--overwrite",
    is_flag=True,
    help="Replace outputs that this command did not write, or that have changed since.",
)
alignment_option = click.option(
    "--alignment", type=FILE, help="The colour-to-thermal homography file from `align`."
)


def _validate_finite(
    _: click.Context, parameter: click.Parameter, value: float | None
) -> float | None:
    if value is not None and not math.isfinite(value):
        raise click.BadParameter(f"{value} is not a finite number", param=parameter)
    return value


thermal_offset_option = click.option(
    "--thermal-offset",
    type=float,
    default=0.0,
    callback=_validate_finite,
    metavar="SECONDS",
    help="Added to the thermal timestamps. It is positive if that recording started later.",
)
fps_option = click.option(
    "--fps",
    type=click.FloatRange(0.001, 1000),
    callback=_validate_finite,
    help="The frame rate of images, which have no timestamps. The default is 30.",
)


def parse_box(text: str) -> Box:
    try:
        x, y, width, height = map(float, text.split(","))
    except ValueError:
        raise InputError(f"--box takes four numbers, as in 262,94,16,26; got {text!r}") from None
    return x, y, width, height


def list_model_files(model: str) -> list[Path]:
    """Return the files that `model` is loaded from, which no output may replace."""
    directory = ModelDirectory.open(model)
    return [directory.path / name for name in (MANIFEST_FILE, *directory.manifest.files)]


def run_command(command: click.Command) -> None:
    # OpenCV would print its own message for each error that is reported here.
    if "OPENCV_LOG_LEVEL" not in os.environ:
        getattr(cv2.utils, "logging", cv2).setLogLevel(0)  # OpenCV moved it after 4.8.
    try:
        command.main(standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        sys.exit(error.format_message())
    except click.ClickException as error:
        _exit_with_error(error.format_message(), error.exit_code)
    except click.Abort:
        _exit_with_error("interrupted", 130)
    except USER_ERRORS as error:
        _exit_with_error(str(error), 1)
    except Exception:
        # A bug keeps its traceback, but a library's message may quote an address.
        click.echo(_redact_addresses(traceback.format_exc()), err=True, nl=False)
        sys.exit(1)


def _exit_with_error(message: str, exit_code: int) -> None:
    click.echo(f"error: {' '.join(_redact_addresses(message).splitlines())}", err=True)
    sys.exit(exit_code)


def _redact_addresses(message: str) -> str:
    """Replace each command-line argument that may hold a password."""
    for argument in sorted(sys.argv[1:], key=len, reverse=True):
        value = re.sub(r"^--[\w-]+=", "", argument)
        if _SENSITIVE_ARGUMENT.search(value):
            for variant in (value, repr(value)[1:-1], str(Path(value))):
                message = re.sub(re.escape(variant), "(an address)", message, flags=re.IGNORECASE)
    return message
