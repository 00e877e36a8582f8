"""Verification of engine outputs against the FP32 graphs."""

from types import SimpleNamespace

import numpy as np
import onnx
import pytest

from edge_tracker import BackendError
from edge_tracker.backends.onnxruntime import open_graphs
from edge_tracker.backends.tensorrt import SerializedEngines
from edge_tracker.calib.samples import SampleBatch
from edge_tracker.core.model_directory import ModelDirectory
from edge_tracker.export import verification
from edge_tracker.export.engine_builder import build_plan
from edge_tracker.export.engine_selection import check_engines
from edge_tracker.export.graph_variants import compute_criteria, prepare_build
from edge_tracker.export.numpy_runner import NumpyRunner

CORRUPTIONS = {
    "template": lambda row: row * 0.7,
    "result": lambda row: row + np.array([0, 2, 0, 0, 0]),
    "maps": lambda row: row + 1,
    "mask": lambda row: 1 - row,
    "place": lambda row: row + 8,
}


@pytest.fixture(scope="module")
def model():
    return ModelDirectory.open("siammff-edge")


@pytest.fixture(scope="module")
def criteria(model):
    return compute_criteria(model, "fp32", prepare_build(model, "fp32").variants[0])


@pytest.fixture(scope="module")
def run_graph(model):
    """Run the FP32 graphs once for each input, as every test sends the same ones."""
    runners, results = open_graphs(model.read_graphs()), {}

    def run(graph, inputs):
        key = graph, *(hash(array.tobytes()) for array in inputs.values())
        if key not in results:
            results[key] = runners[graph].run(inputs)
        return {name: array.copy() for name, array in results[key].items()}

    return run


def measure_modified_graph(run_graph, criteria, graph, modify):
    """Return the errors above tolerance when `modify` edits each output of `graph` in place."""

    def run(name, inputs):
        outputs = run_graph(name, inputs)
        if name == graph:
            modify(outputs)
        return outputs

    runners = {
        name: SimpleNamespace(run=lambda inputs, name=name: run(name, inputs))
        for name in ("template", graph)
    }
    errors = verification.measure_errors(runners, criteria.reference)
    return {name: x for name, x in errors.items() if x.error > criteria.tolerances[name]}


@pytest.mark.parametrize(
    ("graph", "output", "batch_size", "row_index"),
    [
        ("template", "template", 1, 0),
        ("search", "result", 16, 15),
        ("search", "maps", 2, 1),
        ("segment", "result", 1, 0),
        ("segment", "maps", 16, 9),
        ("segment", "mask", 8, 5),
        ("segment", "place", 4, 2),
    ],
)
@pytest.mark.slow
def test_check_engines_rejects_engine_with_one_corrupt_row(
    fake_gpu, model, criteria, tmp_path, graph, output, batch_size, row_index
):
    def corrupt(name, array):
        if name == output and len(array) == batch_size:
            array[row_index] = CORRUPTIONS[name](array[row_index])
        return array

    fake_gpu.tensorrt.transform_output = corrupt
    graphs = {name: model.read_graphs()[name] for name in ("template", graph)}
    engines = SerializedEngines(
        {name: build_plan(graphs[name], tmp_path / "timings") for name in graphs}
    )
    criteria = criteria._replace(reference=criteria.reference._replace(graphs=graphs))
    location = f"in row {row_index} at batch size {batch_size},"
    message = rf"{output} of the {graph} graph has error \S+ {location}"
    with pytest.raises(BackendError, match=message):
        check_engines(engines, criteria)


@pytest.mark.parametrize("output", ["result", "maps", "mask", "place"])
@pytest.mark.parametrize("fault", ["first row repeated", "last row unwritten", "NaN"])
def test_measure_errors_detects_indexing_fault_in_largest_batch(run_graph, criteria, output, fault):
    def corrupt(outputs):
        array = outputs[output]
        if len(array) == 16 and fault == "first row repeated":
            array[:] = array[0]
        elif len(array) == 16:
            array[-1] = np.nan if fault == "NaN" else 0

    assert output in measure_modified_graph(run_graph, criteria, "segment", corrupt)


def test_measure_errors_accepts_correct_engine(run_graph, criteria):
    assert not measure_modified_graph(run_graph, criteria, "segment", lambda outputs: None)


@pytest.mark.parametrize(("logit_gap", "is_accepted"), [(0.001, True), (1, False)])
def test_measure_errors_accepts_either_cell_of_near_tie(logit_gap, is_accepted):
    """The engine decodes the runner-up cell, whose `result`, `place` and `mask` all differ."""
    source = """<ir_version: 8, opset_import: ["" : 17]>
    segment (float[N, 3] crop) => (float[N, 5] result, float[N, 3] maps,
                                   float[N, 2] mask, float[N, 2] place)
    <float[3] bias = {0, %f, 0}, float[3, 2] centres = {-40, 0, 40, 0, 0, 0},
     float[3, 5] boxes = {-40, 0, 9, 9, 1, 40, 0, 20, 20, 1, 0, 0, 9, 9, 0}> {
        maps = Identity(crop)
        ranks = Add(maps, bias)
        peak = ArgMax<axis = 1, keepdims = 0>(ranks)
        result = Gather(boxes, peak)
        place = Gather(centres, peak)
        mask = Sigmoid(place)
    }"""
    original, flipped = (onnx.parser.parse_model(source % bias) for bias in (0, 2 * logit_gap))
    template_runner = SimpleNamespace(run=lambda inputs: {"template": np.ones((1, 1, 1, 1))})
    logits = np.array([[3, 3 - logit_gap, -5]], np.float32)
    reference = verification.compute_reference(
        {"segment": original.SerializeToString()},
        SampleBatch(logits, np.ones((1, 2)), logits),
        {"template": template_runner, "segment": NumpyRunner(original)},
    )
    runners = {"template": template_runner, "segment": NumpyRunner(flipped)}
    largest = max(verification.measure_errors(runners, reference).values())
    assert (largest.error < verification.GPU_TOLERANCE) == is_accepted


@pytest.mark.parametrize("precision", ["fp16", "int8"])
@pytest.mark.slow
def test_criteria_accept_simulated_engines_of_lower_precision(
    model, criteria, monkeypatch, precision
):
    standard, *others = prepare_build(model, precision).variants
    if precision == "int8":
        pytest.importorskip("onnxruntime", "1.24")  # Earlier releases miscompute FP16 Q/DQ.
        reference = criteria.reference  # Computing it again would take seconds.
        monkeypatch.setattr(verification, "compute_reference", lambda *_: reference)
        criteria = compute_criteria(model, precision, standard)
    # The INT8 tolerances come from the standard graphs, so the other variant is the one to test.
    graphs = others[0].graphs if precision == "int8" else standard.graphs
    errors = verification.measure_errors(
        open_graphs(graphs, disable_optimisation=True), criteria.reference
    )
    assert errors.keys() == CORRUPTIONS.keys()
    assert all(errors[name].error < criteria.tolerances[name] < 0.9 for name in errors)
    assert criteria.tolerances["result"] < 0.1


@pytest.mark.parametrize(
    "node",
    [
        "MaxPool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 0, 1, 1]>(x)",
        "AveragePool<kernel_shape = [2, 3], pads = [1, 1, 1, 1]>(x)",
        "AveragePool<kernel_shape = [2, 2], pads = [1, 1, 1, 1], count_include_pad = 1>(x)",
        "GatherElements<axis = 3>(x, indices)",
    ],
)
def test_numpy_runner_operators_match_onnx_runtime(node):
    model = onnx.parser.parse_model(
        f"""<ir_version: 8, opset_import: ["" : 17]>
        graph (float[1, 1, 3, 70] x) => (float[N, C, H, W] y)
        <int64[1, 1, 3, 1] indices = {{69, 0, 40}}> {{ y = {node} }}"""
    )
    assert_matches_onnx_runtime(model, 1e-6, x=(1, 1, 3, 70))


@pytest.mark.parametrize(
    ("node", "weight_shape"),
    [
        ("Conv(x, w)", (6, 4, 1, 1)),
        ("Conv<strides = [2, 1], pads = [1, 0, 2, 1]>(x, w, b)", (6, 4, 3, 2)),
        ("Conv<group = 2, dilations = [1, 2]>(x, w, b)", (6, 2, 3, 3)),
        ("Conv<group = 4, pads = [2, 2, 2, 2]>(x, w)", (4, 1, 5, 5)),
    ],
)
def test_numpy_runner_convolution_matches_onnx_runtime(node, weight_shape):
    model = onnx.parser.parse_model(
        f"""<ir_version: 8, opset_import: ["" : 17]>
        graph (float[2, 4, 7, 8] x, float{list(weight_shape)} w, float[6] b)
        => (float[N, C, H, W] y) {{ y = {node} }}"""
    )
    assert_matches_onnx_runtime(model, 1e-5, x=(2, 4, 7, 8), w=weight_shape, b=(6,))


def assert_matches_onnx_runtime(model, tolerance, **input_shapes):
    rng = np.random.default_rng(0)
    inputs = {name: rng.standard_normal(shape, np.float32) for name, shape in input_shapes.items()}
    expected = open_graphs({"graph": model.SerializeToString()})["graph"].run(inputs)
    np.testing.assert_allclose(NumpyRunner(model).run(inputs)["y"], expected["y"], atol=tolerance)
