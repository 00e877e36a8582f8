import os
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest

from edge_tracker import Tracker
from edge_tracker.backends import gpu
from support.data import write_file

ON_CPU = ("--backend", "onnxruntime")
ROOT = Path(__file__).parents[2]


def run_cli(*arguments, module="edge_tracker", **options):
    """Run a command in a subprocess, as a user would."""
    command_line = [sys.executable, "-m", module, *map(str, arguments)]
    return subprocess.run(command_line, capture_output=True, text=True, check=False, **options)


def assert_cli_error(process, expected_message):
    assert process.returncode != 0
    assert len(process.stderr.splitlines()) == 1, process.stderr
    assert expected_message in process.stderr


def track_clip(clip, tracker=None):
    """Return the box for every frame after the first."""
    tracker = tracker or Tracker(backend="onnxruntime")
    tracker.init(*clip[0])
    return np.array([tracker.update(frame).box for frame, _ in clip[1:]])


def unpack_stored(version, directory):
    """Extract an old release's recipe, checkpoint, model directory and results."""
    with tarfile.open(ROOT / f"tests/stored/format-{version}.tar.xz") as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):
            write_file(directory / member.name, archive.extractfile(member).read())


def get_external_directory(variable, description):
    if not os.environ.get(variable):
        pytest.skip(f"set {variable} to {description}")
    return Path(os.environ[variable])


def correlate_in_float64(search, kernel, padding):
    padded = np.pad(search.astype(np.float64), [(0, 0), (0, 0), (padding,) * 2, (padding,) * 2])
    windows = np.lib.stride_tricks.sliding_window_view(padded, kernel.shape[2:], axis=(2, 3))
    return np.einsum("bcyxij,bcij->bcyx", windows, kernel.astype(np.float64))


def apply_gate_in_float64(guided, logits, blend):
    return guided.astype(np.float64) * (1 + np.tanh(logits.astype(np.float64) / 2)) / 2 * blend


def assert_rounded_from(actual, reference):
    """Allow the output's own rounding, and that of summing in FP32."""
    np.testing.assert_allclose(
        actual, reference, rtol=max(np.finfo(actual.dtype).eps, 1e-5), atol=3e-5
    )


# Channels, search size, kernel size and padding.
MODEL_CORRELATIONS = {
    "rnsf-edge": (32, 12, 7, 3),
    "siammff-edge": (32, 14, 7, 3),
    "rnsf-base": (32, 20, 7, 3),
    "siamfc": (256, 22, 6, 0),
    "siammff": (256, 29, 5, 0),
}

_TENSORRT_MARKS = [
    pytest.mark.gpu,
    pytest.mark.skipif(not gpu.find_tensorrt_module(), reason="needs TensorRT"),
]
BACKEND_OPTIONS = [
    pytest.param({"backend": "onnxruntime"}, id="onnxruntime"),
    pytest.param({"backend": "torch"}, id="torch", marks=pytest.mark.gpu),
    *(
        pytest.param(
            {"backend": "tensorrt", "precision": x}, id=f"tensorrt {x}", marks=_TENSORRT_MARKS
        )
        for x in ("fp32", "fp16", "int8")
    ),
]
