"""Builds with NVIDIA's parser and builder. `tensorrt-rtx` has both, and needs no GPU."""

import pytest

from edge_tracker import BackendError
from edge_tracker.backends import gpu
from edge_tracker.core.manifest import get_graph_file_name
from edge_tracker.core.model_directory import ModelDirectory, find_bundled_models
from edge_tracker.export.engine_builder import build_plan
from edge_tracker.export.engine_files import describe_device, load_stored_engines
from support.helpers import run_cli

pytest.importorskip("tensorrt_rtx")


def parse_graph(graph):
    """Return the inputs, outputs and convolution types that TensorRT's parser finds in `graph`."""
    tensorrt = gpu.import_tensorrt()
    logger = gpu.get_tensorrt_logger(tensorrt)
    builder = tensorrt.Builder(logger)
    flags = 1 << int(tensorrt.NetworkDefinitionCreationFlag.STRONGLY_TYPED)
    network = builder.create_network(flags)
    parser = tensorrt.OnnxParser(network, logger)
    assert parser.parse(graph)
    inputs, outputs = (
        {x.name: (x.dtype.name, x.shape[0]) for x in map(get_tensor, range(count))}
        for get_tensor, count in (
            (network.get_input, network.num_inputs),
            (network.get_output, network.num_outputs),
        )
    )
    layers = list(map(network.get_layer, range(network.num_layers)))
    dequantised = {x.get_output(0).name for x in layers if x.type.name == "DEQUANTIZE"}
    convolution_inputs = (x.get_input(0) for x in layers if x.type.name == "CONVOLUTION")
    types = {"INT8" if x.name in dequantised else x.dtype.name for x in convolution_inputs}
    return inputs, outputs, types


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
@pytest.mark.parametrize("model_name", find_bundled_models())
def test_build_engine_writes_engines_with_model_signature_and_precision(
    tmp_path, model_name, precision
):
    """Loading an engine needs a GPU, so the types are read from its parsed graph."""
    options = ("--precision", precision, "--backend", "tensorrt", "--output", tmp_path / "built")
    process = run_cli(model_name, *options, module="edge_tracker.build_engine")
    assert process.returncode == 0, process.stderr
    model = ModelDirectory.open(tmp_path / "built")
    plans = load_stored_engines(model, precision, describe_device()).plans
    assert plans.keys() == ModelDirectory.open(model_name).manifest.graphs.keys()
    for name, signature in model.manifest.graphs.items():
        inputs, outputs, types = parse_graph(model.read(get_graph_file_name(name, precision)))
        assert inputs == {x: ("UINT8" if x == "crop" else "FLOAT", -1) for x in signature.inputs}
        assert outputs == dict.fromkeys(signature.outputs, ("FLOAT", -1))
        assert all(tensor.encode() in plans[name] for tensor in (*inputs, *outputs))
        if precision == "int8" and name != "template":
            assert types >= {"INT8", "HALF"}
        else:
            assert types == {"FLOAT" if precision == "fp32" else "HALF"}


def test_build_plan_reports_parser_error_for_invalid_graph(tmp_path):
    with pytest.raises(BackendError, match=r"cannot parse the graph: .+"):
        build_plan(b"not a graph", tmp_path / "timings")
