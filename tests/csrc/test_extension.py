"""The compiled module's argument checks, which all precede any use of a GPU."""

import os
import shutil
from types import SimpleNamespace

import numpy as np
import pytest

from edge_tracker import kernels
from edge_tracker.backends import gpu

needs_extension = pytest.mark.skipif(not kernels.is_available(), reason="installed without nvcc")


def create_array(index, *shape, typestr="<f4", read_only=False, **fields):
    interface = {"shape": shape, "typestr": typestr, "data": (index << 24, read_only), "version": 3}
    return SimpleNamespace(__cuda_array_interface__=interface | fields)


def create_correlation_arguments(**changes):
    arrays = {"search": create_array(1, 2, 8, 16, 16), "kernel": create_array(2, 2, 8, 7, 7)}
    return arrays | {"out": create_array(3, 2, 8, 16, 16), "padding": 3} | changes


@pytest.mark.skipif(not shutil.which("nvcc") or "CUDACXX" in os.environ, reason="no nvcc in use")
def test_extension_is_built_if_nvcc_is_installed():
    assert kernels.is_available()


@needs_extension
@pytest.mark.parametrize(
    ("changes", "expected_message"),
    [
        ({"search": np.zeros((2, 8, 16, 16))}, "search has no __cuda_array_interface__"),
        ({"search": create_array(1, 2, 8, 16, 16, typestr="<f8")}, "float32 or float16"),
        ({"search": create_array(1, 2, 8, 16, 16, typestr="<f2")}, "same type"),
        ({"search": create_array(1, 2, 8, 16, 16, strides=(8192, 4, 512, 32))}, "contiguous"),
        ({"search": create_array(1, 8, 16, 16)}, "four axes"),
        ({"kernel": create_array(2, 1, 8, 7, 7)}, "batch and channels"),
        ({"kernel": create_array(2, 2, 8, 23, 7)}, "larger than"),
        ({"padding": -1}, "padding must be 0 to 4096; got -1"),
        ({"padding": 0}, r"shape \(2, 8, 10, 10\); got shape \(2, 8, 16, 16\)"),
        ({"out": create_array(1, 2, 8, 16, 16)}, "share memory"),
        ({"out": create_array(3, 2, 8, 16, 16, read_only=True)}, "read-only"),
        (
            {"search": create_array(1, 2, 8, 200, 200), "out": create_array(3, 2, 8, 200, 200)},
            "48 KB",
        ),
    ],
)
def test_correlate_rejects_invalid_argument(changes, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        kernels.correlate(**create_correlation_arguments(**changes))


@needs_extension
def test_gate_rejects_unequal_shapes():
    with pytest.raises(ValueError, match="blend must have the shape of out"):
        kernels.gate(create_array(1, 4), create_array(2, 4), create_array(3, 5), create_array(4, 4))


@needs_extension
@pytest.mark.skipif(bool(gpu.get_gpu_name()), reason="a GPU must not access the fake addresses")
def test_valid_arguments_raise_cuda_error_without_gpu():
    contiguous = create_array(1, 2, 8, 16, 16, strides=(8192, 1024, 64, 4))
    with pytest.raises(RuntimeError, match="cudaError"):
        kernels.correlate(**create_correlation_arguments(search=contiguous))
    with pytest.raises(RuntimeError, match="cudaError"):
        kernels.gate(create_array(1, 4), create_array(2, 4), create_array(3, 4), create_array(1, 4))
    with pytest.raises(RuntimeError, match="cudaError"):
        kernels.crop(1 << 24, 2 << 24, (1, 16, 16, 3), stream=0)
    with pytest.raises(RuntimeError, match="cudaError"):
        kernels.sample(bytes(48), range(2), range(2), 1 << 24, stream=0)
    with pytest.raises(RuntimeError, match="cudaError"):
        kernels.blend(1 << 24, 2 << 24, 3 << 24, 4, 0.5, stream=0)
