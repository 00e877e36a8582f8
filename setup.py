"""Builds the CUDA extension through CMakeLists.txt, where there is an nvcc."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import setuptools
from setuptools import Extension, find_packages, setup
from setuptools.command.build_ext import build_ext


def find_nvcc() -> str | None:
    """CUDACXX names the compiler; set it to nothing to install without the kernels."""
    if "CUDACXX" in os.environ:
        return os.environ["CUDACXX"] or None
    # A Jetson has nvcc, but off PATH.
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin")
    return shutil.which("nvcc") or shutil.which("nvcc", path=toolkit)


class BuildWithCMake(build_ext):
    def build_extension(self, extension: Extension) -> None:
        import pybind11

        module = Path(self.get_ext_fullpath(extension.name)).resolve()
        settings = {
            "CMAKE_BUILD_TYPE": "Release",
            "CMAKE_CUDA_COMPILER": find_nvcc(),
            "CMAKE_LIBRARY_OUTPUT_DIRECTORY": module.parent,
            "Python_EXECUTABLE": sys.executable,
            "pybind11_DIR": pybind11.get_cmake_dir(),
        }
        options = [f"-D{name}={value}" for name, value in settings.items()]
        # pip's build environment is new each time, so nothing cached from the last one holds.
        subprocess.run(["cmake", "--fresh", "-S", ".", "-B", self.build_temp, *options], check=True)
        subprocess.run(["cmake", "--build", self.build_temp, "--parallel", "2"], check=True)


# Under --system-site-packages, pip 22.0 builds with the system's setuptools. One that ignores
# pyproject.toml's metadata would install a package named UNKNOWN and report success.
if int(setuptools.__version__.split(".")[0]) < 77:
    sys.exit(
        f"setuptools {setuptools.__version__} is too old to build edge-tracker; "
        "run `pip install --upgrade pip`, then install again"
    )

with_kernels = find_nvcc() is not None
setup(
    # Users have an export.py of their own, so these two are not top-level names once installed.
    # They are named here because a checkout may lack the symbolic links that tools follow.
    packages=sorted(
        {*find_packages(include=["edge_tracker*"]), "edge_tracker.export", "edge_tracker.calib"}
    ),
    package_dir={"edge_tracker.export": "export", "edge_tracker.calib": "calib"},
    package_data={
        "edge_tracker": ["py.typed", "weights/*/*"],
        "edge_tracker.training": ["recipes/*"],
    },
    include_package_data=False,
    ext_modules=[Extension("edge_tracker._kernels", sources=[])] if with_kernels else [],
    setup_requires=["cmake>=4.5", "pybind11>=3.1"] if with_kernels else [],
    # `./run` deletes this directory, so it is separate from other files under build/.
    options={"build": {"build_base": "build/setuptools"}},
    cmdclass={"build_ext": BuildWithCMake},
)
