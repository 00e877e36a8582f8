import numpy as np
import pytest

from edge_tracker import Tracker
from edge_tracker.backends import gpu, resolve_backend, resolve_precision
from edge_tracker.backends.onnxruntime import open_graphs
from edge_tracker.calib.samples import create_sample_inputs, create_scene_samples
from edge_tracker.core import signature
from edge_tracker.core.model_directory import ModelDirectory, find_bundled_models
from support.helpers import track_clip

torch = pytest.importorskip("torch")

from edge_tracker.backends.torch_graphs import convert_to_fp16, describe_tensors, run_graph
from edge_tracker.models.correlation import Gate
from edge_tracker.models.graphs import create_graph_modules
from edge_tracker.models.registry import load_network


def test_torch_backend_matches_onnx_runtime(clip):
    # Tracking amplifies rounding errors, so this stops just after the first template update.
    boxes = track_clip(clip[:13], Tracker("rnsf-edge", backend="torch"))
    np.testing.assert_allclose(boxes, track_clip(clip[:13]), atol=0.3)


@pytest.mark.parametrize("model_name", find_bundled_models())
def test_fp16_graphs_match_fp32_and_decode_in_fp32(model_name):
    """The CPU's autocast replaces the GPU's."""
    model = ModelDirectory.open(model_name)
    runners, network = open_graphs(model.read_graphs()), load_network(model)
    inputs = create_sample_inputs(runners, create_scene_samples(model.manifest, 1))
    network.reparameterise()
    convert_to_fp16(network)
    modules, operand_types = create_graph_modules(network), set()
    for gate in (x for x in network.modules() if isinstance(x, Gate)):
        gate.register_forward_pre_hook(lambda _, xs: operand_types.update(x.dtype for x in xs))
    graph_names = [signature.TEMPLATE_GRAPH, list(modules)[-1]]
    specs = describe_tensors(modules, graph_names, is_fp16=True)[graph_names[1]]
    graph, expected = modules[graph_names[1]], runners[graph_names[1]].run(inputs)
    with torch.inference_mode():
        result, *_ = run_graph(
            graph, [torch.tensor(inputs[x]) for x in graph.signature.inputs], True
        )
    assert result.dtype == torch.float32
    assert operand_types <= {torch.float16}  # The gate kernel takes one type.
    np.testing.assert_allclose(result, expected[signature.RESULT], atol=0.3)
    for name, array in {**inputs, **expected}.items():
        assert specs[name] == (array.shape[1:], array.dtype, name in inputs)


@pytest.mark.parametrize(
    ("gpu_name", "tensorrt_module", "has_cuda", "expected"),
    [
        (None, "tensorrt", False, ("onnxruntime", "fp32")),
        ("GPU", "tensorrt", True, ("tensorrt", "fp16")),
        ("GPU", None, True, ("torch", "fp16")),
        ("GPU", None, False, ("tensorrt", "fp16")),
    ],
)
def test_auto_backend_uses_torch_on_gpu_without_tensorrt(
    monkeypatch, bundled_model, gpu_name, tensorrt_module, has_cuda, expected
):
    monkeypatch.setattr(gpu, "get_gpu_name", lambda: gpu_name)
    monkeypatch.setattr(gpu, "find_tensorrt_module", lambda: tensorrt_module)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: has_cuda)
    backend = resolve_backend("auto")
    assert (backend, resolve_precision(bundled_model, backend, None)) == expected
