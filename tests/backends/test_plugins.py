import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest

from support.helpers import run_cli


@pytest.mark.install
@pytest.mark.skipif(platform.machine() != "x86_64", reason="the lean wheels are for x86-64")
def test_plugins_register_and_launch_in_real_runtime(tmp_path):
    # TensorRT 10 has no bindings for Python 3.14, so `./run jetpack -m install` covers it.
    release = "11.4" if sys.version_info >= (3, 14) else "10.16"
    wheels = (f"tensorrt-lean-cu13-{part}=={release}.*" for part in ("libs", "bindings"))
    installed = run_cli("install", "--no-deps", "--target", tmp_path, *wheels, module="pip")
    assert installed.returncode == 0, installed.stderr
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    command = [sys.executable, Path(__file__).with_name("plugin_checks.py")]
    process = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert process.returncode == 0, process.stderr
    assert process.stdout.startswith(f"checked {release}")
