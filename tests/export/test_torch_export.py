import onnx
import pytest

pytest.importorskip("torch")

from edge_tracker.backends.onnxruntime import open_graphs
from edge_tracker.backends.torch import open_network
from edge_tracker.calib.samples import create_clip_samples, create_scene_samples
from edge_tracker.core.model_directory import ModelDirectory
from edge_tracker.datasets.clips import Clip
from edge_tracker.datasets.layouts import find_labels
from edge_tracker.export import verification
from edge_tracker.export.fp16 import convert_to_fp16
from edge_tracker.export.torch_export import export_model
from edge_tracker.models.registry import load_network

# Excluding Conv and Relu. Release 0.3.0's search graphs had 90 and 155.
MAX_NODE_COUNTS = {"rnsf-edge": 60, "siammff-edge": 93}


@pytest.fixture(scope="module", params=MAX_NODE_COUNTS)
def source(request):
    return ModelDirectory.open(request.param)


@pytest.fixture(scope="module")
def exported(source, tmp_path_factory):
    path, samples = tmp_path_factory.mktemp("export"), create_scene_samples(source.manifest, 2)
    return export_model(load_network(source), path, samples, source.manifest, parent=source)


def test_exported_search_graph_has_few_nodes(exported):
    nodes = onnx.load_from_string(exported.read_graphs()["search"]).graph.node
    node_count = sum(node.op_type not in ("Conv", "Relu") for node in nodes)
    assert node_count <= MAX_NODE_COUNTS[exported.manifest.architecture.name]


def test_export_model_reproduces_bundled_model(source, exported):
    graphs, samples = source.read_graphs(), create_scene_samples(source.manifest, 3)
    reference = verification.compute_reference(graphs, samples, open_graphs(graphs))
    errors = verification.measure_errors(open_graphs(exported.read_graphs()), reference)
    assert max(errors.values()).error < verification.EXPORT_TOLERANCE
    card = (exported.path / "README.md").read_text()
    assert f"started from the model `{source.path.name}`" in card
    assert not exported.manifest.files.keys() & exported.manifest.documents.keys()
    for graph in map(onnx.load_from_string, exported.read_graphs().values()):
        assert [opset.version for opset in graph.opset_import] == [17]
        for tensor in (*graph.graph.input, *graph.graph.output):
            batch, *dimensions = tensor.type.tensor_type.shape.dim
            assert batch.dim_param == "batch"
            assert all(dimension.dim_value for dimension in dimensions)


def test_fp32_and_fp16_graphs_match_torch_on_real_crops(bundled_model, otb):
    torch_runners = open_network(load_network(bundled_model), device="cpu")
    fp32_runners = open_graphs(bundled_model.read_graphs())
    fp16_runners = open_graphs(
        {name: convert_to_fp16(graph) for name, graph in bundled_model.read_graphs().items()}
    )
    for clip in map(Clip.open, find_labels(otb)[:25]):
        frames = ((frame, None) for frame in clip.reader.read(clip.frame_indices[:4]))
        samples = create_clip_samples(
            zip(frames, clip.labels.boxes.tolist(), strict=False), bundled_model.manifest
        )
        reference = verification.compute_reference(
            bundled_model.read_graphs(), samples, torch_runners
        )
        for runners, tolerance in (
            (fp32_runners, verification.EXPORT_TOLERANCE),
            (fp16_runners, verification.GPU_TOLERANCE),
        ):
            assert max(verification.measure_errors(runners, reference).values()).error < tolerance
