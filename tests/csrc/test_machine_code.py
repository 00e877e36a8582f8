"""The machine code that nvcc generates for an Orin."""

import importlib.metadata
import re
import shutil
import subprocess

import pytest

from support.helpers import ROOT


def run_command(*command):
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    return process.stdout + process.stderr


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    """Return ptxas's report, and each kernel's SASS by its mangled name."""
    wheel = next(iter(importlib.metadata.distributions(name="nvidia-cuda-nvdisasm")), None)
    if not shutil.which("nvcc") or not wheel:
        pytest.skip("needs nvcc and nvdisasm")
    nvdisasm = next(file.locate() for file in wheel.files if file.name == "nvdisasm")
    cubin = tmp_path_factory.mktemp("sass") / "kernels.cubin"
    flags = ("-O3", "-std=c++17", "-arch=sm_87", "-cubin", "-Xptxas", "-v")
    report = run_command("nvcc", *flags, ROOT / "csrc/launch.cu", "-o", cubin)
    _, *sections = re.split(
        r"^\.text\.(\w+):$", run_command(nvdisasm, "-c", cubin), flags=re.MULTILINE
    )
    return report, dict(zip(sections[::2], sections[1::2], strict=True))


def test_kernels_use_no_spills_or_local_memory(compiled):
    report, kernels = compiled
    expected_line = "0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads"
    assert report.count(f" {expected_line}") == len(kernels) >= 10
    assert not any(re.search(r"\b(LDL|STL)\b", code) for code in kernels.values())


def test_network_kernels_load_128_bits_and_convert_fp16_in_pairs(compiled):
    for name, code in compiled[1].items():
        assert "LDG.E.128" in code or not re.search("correlation|gate", name), name
        if "__half" in name:
            assert re.search(r"HADD2\.F32.*H1_H1", code), name
            assert "F2FP" in code, name
