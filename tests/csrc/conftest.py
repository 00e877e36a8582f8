import os
import shutil
import subprocess
from functools import cache
from pathlib import Path

import pytest

from support.helpers import ROOT


@pytest.fixture(scope="session")
def run_on_cpu(tmp_path_factory):
    """Return a function that runs csrc/cpu_check under `sanitizers`, and returns its output."""
    headers = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "include")
    if not (shutil.which("g++") and (headers / "cuda_fp16.h").exists()):
        pytest.skip("needs g++ and the CUDA headers (CUDA_HOME)")

    @cache
    def compile_program(source, sanitizers):
        program = tmp_path_factory.mktemp("kernels") / "cpu_check"
        flags = ["-std=c++20", "-O1", "-g1", "-fno-strict-aliasing", "-fno-sanitize-recover=all"]
        sources = ["-isystem", headers, ROOT / "csrc/cpu_check" / source, "-o", program]
        subprocess.run(["g++", *flags, f"-fsanitize={sanitizers}", *sources], check=True)
        return program

    def run(source, sanitizers, payload, *arguments):
        command = [compile_program(source, sanitizers), *map(str, arguments)]
        process = subprocess.run(command, input=payload, capture_output=True, check=False)
        assert process.returncode == 0, process.stderr.decode()
        return process.stdout

    return run
