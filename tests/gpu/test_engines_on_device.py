import numpy as np
import pytest

from edge_tracker import MultiTracker, Tracker
from edge_tracker.backends import gpu, plugins
from edge_tracker.backends.cuda_device import CudaDevice
from edge_tracker.core.model_directory import ModelDirectory, find_bundled_models
from edge_tracker.export.build import build_model
from edge_tracker.export.engine_selection import evaluate_variant
from edge_tracker.export.graph_variants import compute_criteria, prepare_build
from edge_tracker.export.isolation import run_in_subprocess
from support.helpers import track_clip

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not gpu.find_tensorrt_module(), reason="needs TensorRT"),
]


@pytest.fixture(scope="module", params=["fp32", "fp16"])
def built_path(request, bundled_model, tmp_path_factory):
    output = tmp_path_factory.mktemp("engines") / "model"
    return build_model(
        bundled_model, output, precision=request.param, backend="tensorrt"
    ).model.path


@pytest.mark.parametrize("use_cuda_graphs", [True, False])
def test_tensorrt_tracker_matches_onnx_runtime(
    built_path, clip, monkeypatch, caplog, use_cuda_graphs
):
    if not use_cuda_graphs:
        monkeypatch.setattr(CudaDevice, "_capture", lambda device, enqueue: enqueue)
    with Tracker(built_path, backend="tensorrt") as tracker:
        np.testing.assert_allclose(track_clip(clip, tracker), track_clip(clip), atol=1)
    assert not caplog.text


def test_padded_batch_matches_single_target(built_path, clip):
    with MultiTracker(built_path, backend="tensorrt") as tracker:
        for _ in range(5):
            tracker.add(*clip[0])
        for result in tracker.update(clip[1][0]).values():
            np.testing.assert_allclose(result.box, track_clip(clip[:2])[0], atol=0.5)


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
@pytest.mark.parametrize("model_name", find_bundled_models())
def test_every_variant_matches_reference(model_name, precision):
    """A build would skip a failing variant, and still succeed."""
    model = ModelDirectory.open(model_name)
    inputs = run_in_subprocess(prepare_build, model, precision)
    criteria = run_in_subprocess(compute_criteria, model, precision, inputs.variants[0])
    for variant in inputs.variants:
        if plugins.is_supported(gpu.import_tensorrt()) or not variant.uses_plugins:
            _, metrics = run_in_subprocess(evaluate_variant, variant, criteria)
            assert metrics.error <= max(criteria.tolerances.values())
