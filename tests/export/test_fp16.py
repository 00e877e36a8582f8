import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

from edge_tracker.calib.samples import SampleBatch, create_sample_inputs, create_scene_samples
from edge_tracker.export.fp16 import convert_to_fp16, find_overflowing_nodes
from edge_tracker.export.verification import GPU_TOLERANCE, compute_reference, measure_errors


class Fp16Runner:
    """Rounds to FP16 after each node, whereas ONNX Runtime on a CPU would compute in FP32."""

    def __init__(self, graph):
        self.evaluator = ReferenceEvaluator(graph)

    def run(self, inputs):
        with np.errstate(all="ignore"):  # Its sigmoid overflows in a branch that it discards.
            tensors = self.evaluator.run(None, dict(inputs), intermediate=True)
        for name, tensor in tensors.items():
            assert not name or np.isfinite(tensor).all(), f"{name} overflows"
        return {name: tensors[name] for name in self.evaluator.output_names}


@pytest.fixture(scope="module")
def fp16_graphs(bundled_model):
    return {name: convert_to_fp16(graph) for name, graph in bundled_model.read_graphs().items()}


def test_fp16_error_is_below_half_of_tolerance(bundled_model, fp16_graphs):
    samples = create_scene_samples(bundled_model.manifest, 1)
    runners = {name: Fp16Runner(graph) for name, graph in fp16_graphs.items()}
    errors = measure_errors(runners, compute_reference(bundled_model.read_graphs(), samples))
    assert 1e-4 < max(errors.values()).error < GPU_TOLERANCE / 2


def test_convert_to_fp16_converts_network_but_not_decoder(fp16_graphs):
    graph = onnx.shape_inference.infer_shapes(onnx.load_from_string(fp16_graphs["search"])).graph
    values = (*graph.value_info, *graph.output)
    types = {value.name: value.type.tensor_type.elem_type for value in values}

    def get_output_types(*operators):
        return {types[node.output[0]] for node in graph.node if node.op_type in operators}

    assert get_output_types("Conv", "MatMul") == {onnx.TensorProto.FLOAT16}
    assert get_output_types("Sigmoid", "Exp", "Log") == {onnx.TensorProto.FLOAT}
    assert {types[output.name] for output in graph.output} == {onnx.TensorProto.FLOAT}


@pytest.mark.parametrize("fill", ["black", "white", "noise"])
def test_fp16_graphs_do_not_overflow_on_extreme_crops(bundled_model, fp16_graphs, fill):
    rng = np.random.default_rng(0)
    white_fraction = {"black": 0, "white": 1, "noise": 0.5}[fill]
    template, size, search = create_scene_samples(bundled_model.manifest, 1)[:3]
    template, search = (
        (rng.random(a.shape) < white_fraction).astype(np.uint8) * 255 for a in (template, search)
    )
    runners = {name: Fp16Runner(graph) for name, graph in fp16_graphs.items()}
    outputs = runners["search"].run(
        create_sample_inputs(runners, SampleBatch(template, size, search))
    )
    assert np.isfinite(outputs["result"]).all()


def test_convert_to_fp16_keeps_overflowing_nodes_in_fp32():
    model = onnx.parser.parse_model(
        """<ir_version: 8, opset_import: ["" : 17]>
        squares (float[2] x) => (float[2] y) <float tiny = {0.001}> {
            positive = Relu(x)
            square = Mul(positive, positive)
            small = Mul(square, tiny)
            y = Relu(small)
        }"""
    )
    for node in model.graph.node:
        node.name = node.output[0]
    graph, inputs = model.SerializeToString(), {"x": np.array([2, 500], np.float32)}
    keep = find_overflowing_nodes(graph, [inputs])
    assert keep == {"square", "small"}
    np.testing.assert_allclose(
        Fp16Runner(convert_to_fp16(graph, keep=keep)).run(inputs)["y"], [0.004, 250], rtol=1e-3
    )
    with pytest.raises(AssertionError, match="overflows"):
        Fp16Runner(convert_to_fp16(graph)).run(inputs)
