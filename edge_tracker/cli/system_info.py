"""Describes the hardware and the installed packages, for `benchmark` and `doctor`."""

import os
import platform
import re
import shutil
import subprocess
from contextlib import suppress
from importlib import metadata
from pathlib import Path

import cv2
import numpy as np

from edge_tracker.backends import gpu
from edge_tracker.core.errors import BackendError

_BOARD_PATH = Path("/proc/device-tree/model")
_JETSON_RELEASE_PATH = Path("/etc/nv_tegra_release")
_OFFLINE_CPUS_PATH = Path("/sys/devices/system/cpu/offline")
# Keyed by the Jetson Linux release that each JetPack includes.
_JETPACK_VERSIONS = {(36, 2): "6.0", (36, 3): "6.0", (36, 4): "6.1 or 6.2"}
_JETPACK_MAJOR_VERSIONS = {32: "4", 34: "5", 35: "5", 36: "6", 38: "7", 39: "7"}


def describe_machine() -> dict[str, str]:
    """Return the properties that apply to this machine."""
    properties = {"board": _read_text(_BOARD_PATH).strip("\0\n ")}
    if release := get_jetson_linux_version():
        name = _JETPACK_VERSIONS.get(release) or _JETPACK_MAJOR_VERSIONS.get(release[0], "unknown")
        properties["jetpack"] = f"{name} (Jetson Linux {release[0]}.{release[1]})"
    properties["power_mode"] = _query_power_mode()
    properties["offline_cpus"] = get_offline_cpus() if release else ""
    cpu = re.search(r"model name\s*: (.+)", _read_text(Path("/proc/cpuinfo")))
    properties["cpu"] = f"{cpu[1] if cpu else platform.machine()}, {os.cpu_count()} threads"
    with suppress(BackendError):  # `doctor` reports the cause.
        properties["gpu"] = gpu.get_gpu_name() or ""
        properties["tensorrt"] = gpu.get_tensorrt_release() if gpu.find_tensorrt_module() else ""
    properties["python"] = platform.python_version()
    properties |= {"numpy": np.__version__, "opencv": cv2.__version__}
    for package in ("av", "onnxruntime", "cuda-bindings", "pycuda", "torch", "edge-tracker"):
        with suppress(metadata.PackageNotFoundError):
            properties[package] = metadata.version(package)
    return {name: value for name, value in properties.items() if value}


def get_jetson_linux_version() -> tuple[int, int] | None:
    match = re.search(r"R(\d+) .*?REVISION: (\d+)", _read_text(_JETSON_RELEASE_PATH))
    return (int(match[1]), int(match[2])) if match else None


def get_offline_cpus() -> str:
    """Return the kernel's list of offline cores, such as "8-11". It is empty if all are online."""
    return _read_text(_OFFLINE_CPUS_PATH).strip()


def _query_power_mode() -> str:
    tool = shutil.which("nvpmodel") or shutil.which("nvpmodel", path="/usr/sbin")
    stdout = subprocess.run([tool, "-q"], capture_output=True).stdout if tool else b""
    match = re.search(r"Power Mode: *(.+)", stdout.decode(errors="replace"))
    return match[1].strip() if match else ""


def _read_text(path: Path) -> str:
    return path.read_text(errors="replace") if path.is_file() else ""
