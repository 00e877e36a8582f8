"""How `./run` selects an interpreter and maintains `.venv`, with fake interpreters on PATH."""

import shutil
import subprocess

import pytest

from support.data import write_file
from support.helpers import ROOT, assert_cli_error

# Answers the version probe, and creates an environment whose pip only logs its arguments.
FAKE_PYTHON = """#!/bin/sh
if [ "$1" = -I ]; then
  {condition} && [ "${{4:-{version}}}" = {version} ] && echo "$0"
  exit
fi
[ "$3" = --system-site-packages ] && system=true && shift || system=false
mkdir -p "$3/bin" && ln -s "$0" "$3/bin/python" && ln -s "$PWD/pip" "$3/bin/pip"
echo "include-system-site-packages = $system" > "$3/pyvenv.cfg"
"""


@pytest.fixture
def checkout(tmp_path):
    for name in ("run", ".python-version"):
        shutil.copy(ROOT / name, tmp_path)
    write_file(tmp_path / "pip", '#!/bin/sh\necho "$@" >> pip.log\n').chmod(0o755)
    set_kernel_release(tmp_path, "6.8.0-generic")
    for name in ("bash", "dirname", "grep", "ln", "ls", "mkdir", "rm", "seq", "tr"):
        (tmp_path / "bin" / name).symlink_to(shutil.which(name))
    return tmp_path


def set_kernel_release(checkout, release):
    write_file(checkout / "bin/uname", f"#!/bin/sh\necho {release}\n").chmod(0o755)


def add_interpreter(checkout, version, *, path=None, condition="true"):
    script = FAKE_PYTHON.format(version=version, condition=condition)
    executable = write_file(checkout / (path or f"bin/python{version}"), script)
    executable.chmod(0o755)
    return executable


def run_install(checkout, *extras, **variables):
    environment = {"PATH": f"{checkout}/shims:{checkout}/bin", **variables}
    arguments = [checkout / "run", "install", *extras]
    return subprocess.run(arguments, env=environment, capture_output=True, text=True)


def get_selected_interpreter(checkout, *extras, **variables):
    process = run_install(checkout, *extras, **variables)
    assert process.returncode == 0, process.stderr
    return (checkout / ".venv/bin/python").readlink()


@pytest.mark.parametrize("versions", [["3.14", "3.13"], ["3.12", "3.10"], ["3.10", "3.9"]])
def test_run_selects_newest_supported_interpreter(checkout, versions):
    add_interpreter(checkout, "3.15")
    add_interpreter(checkout, "3.15", path="bin/python3")
    expected, _ = (add_interpreter(checkout, version) for version in versions)
    assert get_selected_interpreter(checkout) == expected


def test_run_selects_python3_when_it_has_no_versioned_name(checkout):
    expected = add_interpreter(checkout, "3.12", path="bin/python3")
    assert get_selected_interpreter(checkout) == expected


def test_run_skips_broken_shim_and_activates_inactive_shim(checkout):
    add_interpreter(checkout, "3.14", path="shims/python3.14", condition="false")
    condition = '[ "$PYENV_VERSION" = 3.13 ]'
    shim = add_interpreter(checkout, "3.13", path="shims/python3.13", condition=condition)
    assert get_selected_interpreter(checkout) == shim
    shadowed_interpreter = add_interpreter(checkout, "3.14")
    assert get_selected_interpreter(checkout) == shadowed_interpreter
    assert get_selected_interpreter(checkout, PYTHON="python3.13") == shim


def test_run_names_required_python_when_none_is_supported(checkout):
    add_interpreter(checkout, "3.15", path="bin/python3")
    assert_cli_error(run_install(checkout), "install Python 3.14")
    assert_cli_error(run_install(checkout, PYTHON="python9"), "python9 does not run")
    assert not (checkout / ".venv").exists()


def test_run_rebuilds_venv_only_when_interpreter_changes(checkout):
    add_interpreter(checkout, "3.14")
    override = add_interpreter(checkout, "3.15")
    assert get_selected_interpreter(checkout, PYTHON=override) == override
    marker, user_file = (
        write_file(checkout / ".venv/marker"),
        write_file(checkout / "build/model.json"),
    )
    get_selected_interpreter(checkout, PYTHON=override)
    assert marker.exists()
    assert get_selected_interpreter(checkout).name == "python3.14"
    assert not marker.exists()
    assert user_file.exists()


@pytest.mark.parametrize("name", [".venv", ".venv/notes.txt"])
def test_run_preserves_path_that_is_not_a_venv(checkout, name):
    add_interpreter(checkout, "3.14")
    user_file = write_file(checkout / name, "notes")
    assert_cli_error(run_install(checkout), "not a virtual environment")
    assert user_file.read_text() == "notes"


def test_run_exposes_system_packages_and_upgrades_pip_on_jetson(checkout):
    interpreter = add_interpreter(checkout, "3.10")
    get_selected_interpreter(checkout)
    set_kernel_release(checkout, "5.15.148-tegra")
    get_selected_interpreter(checkout, "train", PYTHON=interpreter)
    assert "= true" in (checkout / ".venv/pyvenv.cfg").read_text()
    *_, upgrade, install = (checkout / "pip.log").read_text().splitlines()
    assert "pip>=" in upgrade
    assert install.endswith(".[jetson,train]")
