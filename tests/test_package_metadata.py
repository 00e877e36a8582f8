"""The requirements that pip derives from pyproject.toml on each platform."""

import pytest
from packaging.requirements import Requirement

from support.helpers import ROOT

tomllib = pytest.importorskip("tomllib")


@pytest.mark.parametrize(
    ("kernel_release", "python_version", "expected"),
    [
        ("5.15.148-tegra", "3.10", ["1.18.1"]),
        ("6.8.12-tegra", "3.12", ["1.27.0", "1.32.0"]),
        ("6.8.0-generic", "3.10", ["1.18.1", "1.19.2", "1.23.2", "1.24.3", "1.27.0", "1.32.0"]),
    ],
)
def test_jetson_excludes_onnxruntime_releases_that_abort(kernel_release, python_version, expected):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    environment = {"platform_release": kernel_release, "python_version": python_version}
    versions = ["1.18.1", "1.19.2", "1.23.2", "1.24.3", "1.27.0", "1.32.0"]
    for requirement in map(Requirement, project["dependencies"]):
        is_active = not requirement.marker or requirement.marker.evaluate(environment)
        if requirement.name == "onnxruntime" and is_active:
            versions = list(requirement.specifier.filter(versions))
    assert versions == expected
