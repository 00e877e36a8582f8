import shutil
import subprocess
import sys

import numpy as np
import pytest

from edge_tracker import Tracker, kernels
from edge_tracker.calib.samples import create_check_samples
from edge_tracker.core.model_directory import ModelDirectory, find_bundled_models
from edge_tracker.export import verification
from support.helpers import (
    MODEL_CORRELATIONS,
    ROOT,
    apply_gate_in_float64,
    assert_rounded_from,
    correlate_in_float64,
    track_clip,
)

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.gpu


def create_inputs(dtype, *shapes):
    rng = np.random.default_rng(0)
    arrays = [rng.normal(size=shape).astype(dtype) for shape in shapes]
    return arrays, [torch.from_numpy(array).cuda() for array in arrays]


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("batch_size", [1, 5])
@pytest.mark.parametrize("shape", [*MODEL_CORRELATIONS.values(), (3, 19, 4, 1)], ids=str)
def test_correlation_matches_float64_on_non_default_stream(shape, batch_size, dtype):
    from edge_tracker.models.correlation import correlate_cuda

    channel_count, search_size, kernel_size, padding = shape
    with torch.cuda.stream(torch.cuda.Stream()):
        arrays, tensors = create_inputs(
            dtype, *((batch_size, channel_count, n, n) for n in (search_size, kernel_size))
        )
        actual = correlate_cuda(*tensors, padding).cpu().numpy()
    assert_rounded_from(actual, correlate_in_float64(*arrays, padding))


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("offset", [0, 1])
def test_gate_matches_float64(dtype, offset):
    arrays, tensors = create_inputs(dtype, *[100_003] * 3)
    out = torch.empty_like(tensors[0])[offset:]
    kernels.gate(*(tensor[offset:] for tensor in tensors), out)
    assert_rounded_from(out.cpu().numpy(), apply_gate_in_float64(*arrays)[offset:])


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_torch_backend_replays_correlation_kernel(clip, monkeypatch, caplog, precision):
    calls, correlate = [], kernels.correlate
    monkeypatch.setattr(kernels, "correlate", lambda *a, **k: calls.append(correlate(*a, **k)))
    with Tracker("rnsf-edge", backend="torch", precision=precision) as tracker:
        captured_call_count = len(calls)
        np.testing.assert_allclose(track_clip(clip, tracker), track_clip(clip), atol=1)
    assert len(calls) == captured_call_count > 0
    assert not caplog.text


def test_torch_backend_reads_tensor_and_frees_its_memory(clip):
    def track_and_measure_memory():
        with Tracker("rnsf-edge", backend="torch") as tracker:
            boxes = track_clip([(torch.from_numpy(x).cuda(), box) for x, box in clip[:3]], tracker)
        np.testing.assert_allclose(boxes, track_clip(clip[:3]), atol=1)
        torch._C._cuda_clearCublasWorkspaces()  # torch keeps one for each stream.
        return torch.cuda.memory_allocated()

    assert track_and_measure_memory() >= track_and_measure_memory()


@pytest.mark.parametrize("model_name", find_bundled_models())
def test_engine_check_accepts_gpu_arithmetic(model_name):
    """cuDNN convolves in TF32, as TensorRT does."""
    from edge_tracker.backends.torch import open_network
    from edge_tracker.models.registry import load_network

    model = ModelDirectory.open(model_name)
    reference = verification.compute_reference(
        model.read_graphs(), create_check_samples(model.manifest)
    )
    errors = verification.measure_errors(
        open_network(load_network(model), device="cuda"), reference
    )
    assert max(errors.values()).error < verification.GPU_TOLERANCE


@pytest.mark.skipif(not shutil.which("compute-sanitizer"), reason="needs compute-sanitizer")
@pytest.mark.parametrize("tool", ["memcheck", "racecheck"])
def test_compute_sanitizer_reports_no_errors(tool, monkeypatch):
    monkeypatch.setenv("PYTORCH_NO_CUDA_MEMORY_CACHING", "1")  # torch's pool would hide an overrun.
    paths = __file__, ROOT / "tests/csrc/test_frame_kernels.py"
    selection = "matches_float64 or test_frame_kernels"
    tests = (sys.executable, "-m", "pytest", *paths, "-m", "gpu", "-k", selection)
    command = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "9", *tests]
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    assert process.returncode == 0, process.stdout[-2000:]
