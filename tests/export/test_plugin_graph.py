import random

import onnx
import pytest

from edge_tracker.backends import plugins
from edge_tracker.backends.onnxruntime import open_graphs
from edge_tracker.calib.samples import create_scene_samples
from edge_tracker.core.files import compute_sha256
from edge_tracker.core.model_directory import ModelDirectory
from edge_tracker.export import verification
from edge_tracker.export.fp16 import convert_to_fp16
from edge_tracker.export.plugin_graph import insert_plugins
from support.helpers import unpack_stored
from support.plugins import expand_plugins

# The bundled models by name, and the stored ones by format.
HAS_GATES = {"rnsf-edge": False, "siammff-edge": True, 1: False, 2: True, 3: False}


@pytest.fixture(scope="module", params=HAS_GATES)
def model_id(request):
    return request.param


@pytest.fixture(scope="module")
def model(model_id, tmp_path_factory):
    if isinstance(model_id, str):
        return ModelDirectory.open(model_id)
    directory = tmp_path_factory.mktemp("stored")
    unpack_stored(model_id, directory)
    return ModelDirectory.open(directory / "model")


def scramble_names(graph):
    """Shuffle the names of the nodes, and with them those of their intermediate tensors."""
    model = onnx.load_from_string(graph)
    nodes, output_names = model.graph.node, {output.name for output in model.graph.output}
    node_names = random.Random(0).sample([node.name for node in nodes], len(nodes))
    for node, name in zip(nodes, node_names, strict=True):
        node.name = name
    tensors = [tensor for node in nodes for tensor in node.output if tensor not in output_names]
    new_names = dict(zip(tensors, random.Random(1).sample(tensors, len(tensors)), strict=True))
    for node in nodes:
        node.input[:] = [new_names.get(tensor, tensor) for tensor in node.input]
        node.output[:] = [new_names.get(tensor, tensor) for tensor in node.output]
    del model.graph.value_info[:]
    return model.SerializeToString()


def remove_names(graph):
    """Return the model with no node names, and with its tensors numbered in order of use."""
    model, indices = onnx.load_from_string(graph), {}

    def get_index(tensor):
        return str(indices.setdefault(tensor, len(indices)))

    for node in model.graph.node:
        node.name = ""
        node.input[:], node.output[:] = map(get_index, node.input), map(get_index, node.output)
    for tensor in (*model.graph.initializer, *model.graph.input, *model.graph.output):
        tensor.name = get_index(tensor.name)
    return model.SerializeToString()


def test_insert_plugins_preserves_outputs(model, model_id):
    graphs, samples = model.read_graphs(), create_scene_samples(model.manifest)
    plugin_graphs = {name: insert_plugins(graph) or graph for name, graph in graphs.items()}
    op_types = [node.op_type for node in onnx.load_from_string(plugin_graphs["search"]).graph.node]
    assert op_types.count(plugins.CORRELATION) == 1
    assert (plugins.GATE in op_types) == HAS_GATES[model_id]
    assert op_types.count("Sigmoid") == 1  # The decoder's.
    assert "Pad" not in op_types
    runners = open_graphs({name: expand_plugins(graph) for name, graph in plugin_graphs.items()})
    reference = verification.compute_reference(graphs, samples, open_graphs(graphs))
    assert max(verification.measure_errors(runners, reference).values()).error < 1e-3


def test_fp16_and_plugin_conversions_ignore_node_names(model):
    def convert(graph):
        fp16_graph = convert_to_fp16(graph)
        results = [fp16_graph, insert_plugins(graph), insert_plugins(fp16_graph)]
        return [result and compute_sha256(remove_names(result)) for result in results]

    for graph in model.read_graphs().values():
        assert convert(scramble_names(graph)) == convert(graph)
