"""`benchmark` and `doctor`. Absolute timings are never asserted."""

import json
import sys

import pytest
from click.testing import CliRunner

from edge_tracker import BackendError
from edge_tracker.backends import gpu
from edge_tracker.cli import commands, system_info
from edge_tracker.cli.doctor import doctor
from support.data import write_file
from support.helpers import ON_CPU, assert_cli_error, run_cli


def test_benchmark_reports_each_stage_as_table_or_json():
    options = ("benchmark", "--frames", 5, "--targets", 2, "--masks", *ON_CPU)
    report = json.loads(run_cli(*options, "--json").stdout)
    assert {"cpu", "onnxruntime", "opencv"} <= set(report["machine"])
    assert [(x["model"], x["masks"]) for x in report["results"]] == [
        ("rnsf-base", False),
        ("rnsf-edge", False),
        ("siammff-edge", True),
    ]
    for stages in (row["stages"] for row in report["results"]):
        assert set(stages) == {"update", "crop", "network", "state"}
        assert (
            0
            < stages["network"]["median_ms"]
            < stages["update"]["median_ms"]
            <= stages["update"]["p99_ms"]
        )
    assert "siammff-edge with masks, onnxruntime, fp32" in run_cli(*options).stdout
    assert_cli_error(run_cli(*options, "--nanotrack", "."), "nanotrack_backbone_sim.onnx")


@pytest.mark.slow
def test_benchmark_continues_when_one_precision_fails(fake_gpu, monkeypatch):
    monkeypatch.setattr("edge_tracker.export.verification.GPU_TOLERANCE", 1e-4)
    arguments = [
        "benchmark",
        "--model",
        "rnsf-edge",
        "--backend",
        "tensorrt",
        "--frames",
        "2",
        "--json",
    ]
    result = CliRunner().invoke(
        commands, [*arguments, "--precision", "fp32", "--precision", "fp16"]
    )
    report = json.loads(result.stdout)
    assert report["machine"]["gpu"] == fake_gpu.name
    assert [[x["precision"] for x in report[key]] for key in ("results", "failures")] == [
        ["fp32"],
        ["fp16"],
    ]


def test_doctor_passes_self_test_on_cpu():
    process = run_cli("doctor")
    assert process.returncode == 0, process.stdout
    assert "ok    tracking on the CPU" in process.stdout


@pytest.mark.parametrize(
    ("release", "expected_status"),
    [("36 (release), REVISION: 4.3", "ok  "), ("35 (release), REVISION: 6.0", "FAIL")],
)
def test_doctor_names_each_fix_on_jetson(fake_gpu, tmp_path, monkeypatch, release, expected_status):
    write_file(
        tmp_path / "nvpmodel", "#!/bin/sh\necho 'NV Power Mode: MAXN_SUPER'\necho 2\n"
    ).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(
        system_info, "_BOARD_PATH", write_file(tmp_path / "model", "NVIDIA Jetson Orin Nano\0")
    )
    monkeypatch.setattr(
        system_info,
        "_JETSON_RELEASE_PATH",
        write_file(tmp_path / "release", f"# R{release}, GCID: 1"),
    )
    monkeypatch.setitem(sys.modules, "pycuda.driver", None)
    result = CliRunner().invoke(doctor)
    lines = result.stdout.splitlines()
    assert {"board: NVIDIA Jetson Orin Nano", "power_mode: MAXN_SUPER"} <= set(lines)
    assert any(line.startswith(f"{expected_status}  JetPack") for line in lines)
    assert any(line.startswith("FAIL  pycuda") and "pip install" in line for line in lines)
    assert result.exit_code == 1


def test_doctor_names_cause_when_onnxruntime_aborts_at_import(tmp_path, monkeypatch):
    write_file(tmp_path / "onnxruntime.py", "import os\nos.abort()\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)  # Contains the core dump, where those are enabled.
    monkeypatch.setattr(
        system_info, "_OFFLINE_CPUS_PATH", write_file(tmp_path / "offline", "8-11\n")
    )
    result = CliRunner().invoke(doctor)
    (line,) = (line for line in result.stdout.splitlines() if "ONNX Runtime:" in line)
    assert line.startswith("FAIL")
    assert all(text in line for text in ("Abort", "8-11 are offline", "pip install 'onnxruntime"))
    assert "tracking on the GPU" in result.stdout
    assert result.exit_code == 1


def test_tensorrt_import_error_names_missing_dla_package(tmp_path, monkeypatch):
    write_file(tmp_path / "tensorrt.py", "raise ImportError('libnvdla_compiler.so: cannot open')\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "tensorrt", raising=False)
    with pytest.raises(BackendError, match="apt install nvidia-l4t-dla-compiler"):
        gpu.import_tensorrt()
