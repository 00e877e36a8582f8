import os
import subprocess
import sys

import pytest

from edge_tracker.backends.onnxruntime import open_graphs
from support.helpers import ROOT, unpack_stored

# The fake TensorRT keeps its own reference to ONNX Runtime. Any later import fails.
TRACK_WITHOUT_ONNX_RUNTIME = """
import sys
import pytest
from support.fake_gpu import install_fake_gpu
install_fake_gpu(pytest.MonkeyPatch())
assert "edge_tracker.backends.onnxruntime" not in sys.modules
sys.modules["onnxruntime"] = None

from edge_tracker import Tracker
from edge_tracker.build_engine import build_engine
build_engine(["model", "--output", "built"], standalone_mode=False)
Tracker("built", masks=sys.argv[1] == "2").close()
"""


def run_python(*arguments, **options):
    command = [sys.executable, *arguments]
    process = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert process.returncode == 0, process.stderr
    return process.stdout


@pytest.mark.parametrize("version", ["1", "2"])
@pytest.mark.slow
def test_fp16_engines_build_and_run_without_onnx_runtime(tmp_path, monkeypatch, version):
    unpack_stored(version, tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests"), prepend=os.pathsep)
    assert "(kept)" in run_python("-c", TRACK_WITHOUT_ONNX_RUNTIME, version, cwd=tmp_path)


@pytest.mark.parametrize(
    "program",
    [
        "import edge_tracker; edge_tracker.Tracker(backend='onnxruntime')",
        "import edge_tracker.calib.quantiser",
    ],
)
def test_onnx_runtime_writes_no_telemetry_file(tmp_path, program):
    # ONNX Runtime may also turn telemetry off when it detects CI.
    inherited = {name: os.environ[name] for name in ("PATH", "PYTHONPATH") if name in os.environ}
    directories = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "TMPDIR"), str(tmp_path))
    run_python("-c", program, env=inherited | directories)
    assert not list(tmp_path.iterdir())


def test_runner_disables_thread_spinning(bundled_model):
    runner = open_graphs(bundled_model.read_graphs(), thread_count=2)["search"]
    options = runner._session.get_session_options()
    assert options.get_session_config_entry("session.intra_op.allow_spinning") == "0"
