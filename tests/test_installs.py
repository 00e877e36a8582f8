"""Each way of installing, into a clean environment outside the checkout."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.helpers import ROOT

pytestmark = pytest.mark.install


def run_checked(*arguments, **options):
    process = subprocess.run(arguments, capture_output=True, text=True, check=False, **options)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


@pytest.fixture(scope="module")
def bin_directory(tmp_path_factory):
    venv = tmp_path_factory.mktemp("venv")
    run_checked(sys.executable, "-m", "venv", venv)
    run_checked(venv / "bin/pip", "install", "build")
    return venv / "bin"


@pytest.mark.parametrize(
    ("origin", "nvcc"), [("wheel", False), ("sdist", True), ("git", False), ("checkout", False)]
)
def test_demo_runs_after_each_install_method(bin_directory, tmp_path, monkeypatch, origin, nvcc):
    """An sdist could omit a CUDA source. `./run test` itself compiles them from a checkout."""
    if nvcc and not shutil.which("nvcc"):
        pytest.skip("needs nvcc")
    monkeypatch.delenv("PYTHONPATH", raising=False)
    # One architecture is enough here, and quicker.
    environment = {**os.environ, **({"CUDAARCHS": "87"} if nvcc else {"CUDACXX": ""})}
    checkout = tmp_path / "checkout"
    run_checked("git", "clone", ROOT, checkout)
    package = {"git": f"git+{checkout.as_uri()}", "checkout": checkout}.get(origin)
    if not package:
        run_checked(
            bin_directory / "pyproject-build",
            f"--{origin}",
            checkout,
            env=environment,
            cwd=tmp_path,
        )
        (package,) = (checkout / "dist").iterdir()
    run_checked(bin_directory / "pip", "uninstall", "--yes", "edge-tracker", cwd=tmp_path)
    run_checked(bin_directory / "pip", "install", package, env=environment, cwd=tmp_path)

    demo = ("demo", "--backend", "onnxruntime", "--output", tmp_path / "demo")
    if origin == "checkout":
        assert "success" in run_checked(
            bin_directory / "python", "-m", "edge_tracker", *demo, cwd=checkout
        )
    else:
        assert "success" in run_checked(bin_directory / "edge-tracker", *demo, cwd=tmp_path)
    program = (
        "from importlib.util import find_spec; from edge_tracker import kernels\n"
        "print(kernels.is_available(), [n for n in ('torch', 'export', 'calib') if find_spec(n)])"
    )
    assert (
        run_checked(bin_directory / "python", "-c", program, cwd=tmp_path).strip() == f"{nvcc} []"
    )


@pytest.fixture
def ubuntu_python(tmp_path):
    """A Python 3.10 installation with Ubuntu 22.04's setuptools and packaging."""
    program = "import os, sys; print(os.path.realpath(sys.executable), os.__file__, sep='\\n')"
    try:
        paths = run_checked(
            "python3.10", "-c", program, env={**os.environ, "PYENV_VERSION": "3.10"}
        )
    except (FileNotFoundError, AssertionError):
        pytest.skip("needs python3.10")
    executable, os_module = map(Path, paths.splitlines())
    library_directory = tmp_path / "usr/lib/python3.10"
    library_directory.mkdir(parents=True)
    for entry in os_module.parent.iterdir():
        if entry.name != "site-packages":
            (library_directory / entry.name).symlink_to(entry)
    target = ("--target", library_directory / "site-packages")
    run_checked(
        sys.executable, "-m", "pip", "install", *target, "setuptools==59.6.0", "packaging==21.3"
    )
    (tmp_path / "usr/bin").mkdir()
    return shutil.copy(executable, tmp_path / "usr/bin/python3")


def test_jetson_instructions_install_with_ubuntu_pip(ubuntu_python, tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    checkout = tmp_path / "checkout"
    run_checked("git", "clone", ROOT, checkout)
    script = re.search(r"```sh\n(.*?)```", (checkout / "docs/jetson.md").read_text(), re.DOTALL)[1]
    _apt_install, create_venv, *commands, _benchmark = script.splitlines()
    lines = [
        create_venv.replace("/usr/bin/python3", str(ubuntu_python)),
        "pip install pip==22.0.2 setuptools==59.6.0",  # What Ubuntu's ensurepip installs.
        # pycuda takes minutes to compile, and needs the CUDA toolkit.
        *(command.replace("[jetson]", "") for command in commands),
    ]
    # No compiler and no device, so that `doctor` passes without pycuda on a GPU machine too.
    variables = {"CUDACXX": "", "CUDA_VISIBLE_DEVICES": "", "PIP_COMPILE": "false"}
    output = run_checked(
        "bash", "-ec", "\n".join(lines), env={**os.environ, **variables}, cwd=checkout
    )
    assert "ok    tracking on the CPU" in output
    program = (
        "import edge_tracker, importlib.metadata as m; fields = m.metadata('edge-tracker')\n"
        "print(fields['Version'] == edge_tracker.__version__, fields['License-Expression'])"
    )
    output = run_checked(checkout / ".venv/bin/python", "-c", program, cwd=tmp_path)
    assert output.split() == ["True", "Apache-2.0"]
