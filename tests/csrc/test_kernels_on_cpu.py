"""Runs the kernels on CPU threads under the sanitizers, and compares them with float64."""

import numpy as np
import pytest

from support.helpers import (
    MODEL_CORRELATIONS,
    apply_gate_in_float64,
    assert_rounded_from,
    correlate_in_float64,
)

pytestmark = [pytest.mark.parametrize("dtype", ["float32", "float16"])]


@pytest.fixture(scope="module", params=["address,undefined", "thread"])
def run_kernel(request, run_on_cpu):
    def run(arrays, *arguments):
        dtype, payload = arrays[0].dtype, b"".join(array.tobytes() for array in arrays)
        output = run_on_cpu("main.cpp", request.param, payload, dtype.name, *arguments)
        return np.frombuffer(output, dtype)

    return run


def check_correlation(run_kernel, dtype, plane_count, plane_size, kernel_size, padding, offset):
    rng = np.random.default_rng(0)
    search, kernel = (
        rng.normal(size=(1, plane_count, *s)).astype(dtype) for s in (plane_size, kernel_size)
    )
    actual = run_kernel(
        [search, kernel], offset, "correlate", plane_count, *plane_size, *kernel_size, padding
    )
    assert_rounded_from(actual, correlate_in_float64(search, kernel, padding).ravel())


@pytest.mark.parametrize("offset", [0, 1])
@pytest.mark.parametrize("model", MODEL_CORRELATIONS)
def test_correlation_matches_float64_at_model_shapes(run_kernel, dtype, model, offset):
    _, search_size, kernel_size, padding = MODEL_CORRELATIONS[model]
    # Eleven planes fill several blocks and leave the last one partly empty.
    check_correlation(
        run_kernel,
        dtype,
        11,
        (search_size, search_size),
        (kernel_size, kernel_size),
        padding,
        offset,
    )


def test_correlation_matches_float64_at_other_shapes(run_kernel, dtype):
    rng = np.random.default_rng(1)
    cases = [(300, (1, 1), (1, 1), 0), (3, (7, 7), (7, 7), 0), (2, (100, 100), (3, 3), 1)]
    cases.append((5, (16, 16), (7, 7), 3))  # A width that uses vector stores.
    for _ in range(12):
        kernel_size, padding = rng.integers(1, 10, 2), int(rng.integers(4))
        plane_size = np.maximum(kernel_size - 2 * padding, 1) + rng.integers(0, 20, 2)
        cases.append((int(rng.integers(1, 9)), plane_size, kernel_size, padding))
    for case in cases:
        check_correlation(run_kernel, dtype, *case, offset=0)


@pytest.mark.parametrize(("offset", "in_place"), [(0, 0), (0, 1), (1, 0)])
@pytest.mark.parametrize("element_count", [3, 2048, 5003])
def test_gate_matches_float64(run_kernel, dtype, element_count, offset, in_place):
    arrays = list(np.random.default_rng(2).normal(0, 3, (3, element_count)).astype(dtype))
    arrays[1][:2] = -200, 200
    assert_rounded_from(
        run_kernel(arrays, offset, "gate", element_count, in_place), apply_gate_in_float64(*arrays)
    )
