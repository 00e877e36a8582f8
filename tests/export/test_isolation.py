import os
import select
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from edge_tracker import BackendError
from edge_tracker.core.errors import InputError
from edge_tracker.core.model_directory import ModelDirectory
from edge_tracker.export.isolation import run_in_subprocess
from support.helpers import ON_CPU

# Python imports this at start-up. It blocks the build's child, and reports its process ID.
BLOCK_CHILD = """
import os, sys, time
def block(event, arguments):
    if event == "pickle.find_class" and sys.argv[0] == "-c":
        with open(os.environ["PID_PIPE"], "w") as pipe:
            pipe.write(str(os.getpid()))
        time.sleep(120)
sys.addaudithook(block)
"""


def test_run_in_subprocess_ignores_modules_in_current_directory(tmp_path, monkeypatch):
    (tmp_path / "pickle.py").write_text("raise SystemExit('a user file ran')")
    monkeypatch.chdir(tmp_path)
    assert run_in_subprocess(os.getpid) != os.getpid()


def test_run_in_subprocess_reraises_user_error(tmp_path):
    with pytest.raises(InputError, match="neither a bundled model"):
        run_in_subprocess(ModelDirectory.open, tmp_path)


@pytest.mark.parametrize(
    ("function", "expected_message"), [(sys.exit, "text"), (int, "ValueError: invalid literal")]
)
def test_run_in_subprocess_reports_any_other_failure_as_crash(function, expected_message):
    with pytest.raises(BackendError, match=rf"crashed \(status 1\): {expected_message}"):
        run_in_subprocess(function, "text")


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGKILL])
def test_subprocess_exits_when_build_engine_is_killed(tmp_path, monkeypatch, signal_number):
    (tmp_path / "sitecustomize.py").write_text(BLOCK_CHILD)
    (tmp_path / "temporary").mkdir()
    os.mkfifo(tmp_path / "pid")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("PID_PIPE", str(tmp_path / "pid"))
    monkeypatch.setenv("TMPDIR", str(tmp_path / "temporary"))
    arguments = ["-m", "edge_tracker.build_engine", "--output", tmp_path / "built", *ON_CPU]
    reader = (tmp_path / "pid").open("r+b", buffering=0)
    with reader, subprocess.Popen([sys.executable, *arguments]) as process:
        assert select.select([reader], [], [], 60)[0]
        child_pid = int(reader.read(32))
        process.send_signal(signal_number)
    deadline = time.monotonic() + 30
    while is_running(child_pid) and time.monotonic() < deadline:
        time.sleep(0.02)
    assert not is_running(child_pid)
    assert process.returncode
    assert not (tmp_path / "built").exists()
    assert signal_number == signal.SIGKILL or not list((tmp_path / "temporary").iterdir())


def test_run_in_subprocess_times_out_if_call_hangs(monkeypatch):
    monkeypatch.setenv("EDGE_TRACKER_BUILD_TIMEOUT", "1")
    with pytest.raises(BackendError, match="timed out after 1 seconds"):
        run_in_subprocess(time.sleep, 120)


@pytest.mark.parametrize(
    "value", ["0", "-1", "an hour", "9" * 12, pytest.param("9" * 5000, id="5000 digits")]
)
def test_run_in_subprocess_rejects_invalid_timeout_variable(monkeypatch, value):
    monkeypatch.setenv("EDGE_TRACKER_BUILD_TIMEOUT", value)
    with pytest.raises(InputError, match="EDGE_TRACKER_BUILD_TIMEOUT"):
        run_in_subprocess(os.getpid)
