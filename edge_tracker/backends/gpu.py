"""Finds the GPU and the libraries that use it."""

import ctypes
import importlib
import importlib.util
import platform
import re
from functools import cache
from typing import Any

from edge_tracker.core.errors import BackendError

_MIN_TENSORRT_VERSION = (10, 3)
_TENSORRT_MODULES = ("tensorrt", "tensorrt_rtx")


@cache
def get_gpu_name() -> str | None:
    """Return the name of CUDA device 0, or None. The driver works even if TensorRT is broken."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    device, name = ctypes.c_int(), ctypes.create_string_buffer(256)
    status = driver.cuInit(0)
    if status in (34, 100):  # CUDA_ERROR_STUB_LIBRARY and CUDA_ERROR_NO_DEVICE.
        return None
    status = status or driver.cuDeviceGet(ctypes.byref(device), 0)
    status = status or driver.cuDeviceGetName(name, len(name), device)
    if status:
        raise BackendError(
            f"the CUDA driver failed with error {status}; check the driver and your access to "
            "the GPU (on a Jetson, the video and render groups), or choose the onnxruntime backend"
        )
    return name.value.decode()


def find_tensorrt_module() -> str | None:
    """Return the name of the installed TensorRT module, if any."""
    return next((name for name in _TENSORRT_MODULES if importlib.util.find_spec(name)), None)


def import_tensorrt() -> Any:
    module = _import_module(find_tensorrt_module() or "tensorrt")
    version = tuple(map(int, re.findall(r"\d+", module.__version__)[:2]))
    if module.__name__ == "tensorrt" and version < _MIN_TENSORRT_VERSION:
        raise BackendError(
            f"TensorRT {module.__version__} is too old; upgrade to 10.3 or later (JetPack 6.1)"
        )
    return module


def get_tensorrt_release() -> str:
    tensorrt = import_tensorrt()
    return f"{tensorrt.__name__} {tensorrt.__version__}"


def is_torch_usable() -> bool:
    """Return whether torch is installed and can use the GPU. It imports torch if there is one."""
    if not (get_gpu_name() and importlib.util.find_spec("torch")):
        return False
    return bool(importlib.import_module("torch").cuda.is_available())


def import_cuda_driver() -> Any:
    return _import_module("cuda.bindings.driver")


def import_pycuda() -> Any:
    return _import_module("pycuda.driver")


@cache
def get_tensorrt_logger(tensorrt: Any) -> Any:
    """Return one logger for the whole process, because TensorRT keeps the first that it gets."""
    # With no GPU, even a build that succeeds logs CUDA errors.
    logger = tensorrt.Logger
    return logger(logger.ERROR if get_gpu_name() else logger.INTERNAL_ERROR)


def _import_module(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except (ImportError, OSError) as error:
        fix = (
            "create the environment with `python3 -m venv --system-site-packages`, to include "
            "JetPack's TensorRT, and run `pip install '.[jetson]'`"
            if "tegra" in platform.release()
            else "run `pip install '.[gpu]'`"
        )
        if name.startswith("cuda."):
            fix = "run `pip install cuda-bindings`"
        if "libnvdla_compiler" in str(error):  # TensorRT links it; some JetPack 6 images omit it.
            fix = "run `sudo apt install nvidia-l4t-dla-compiler`"
        raise BackendError(
            f"{name} cannot be imported ({error}); {fix}, or choose the onnxruntime backend"
        ) from error
