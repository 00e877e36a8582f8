import numpy as np
import onnx
import pytest

from edge_tracker.backends.onnxruntime import OnnxRunner
from edge_tracker.export.simplification import simplify_graph

POINTWISE = "Conv<kernel_shape = [1, 1], strides = [1, 1], pads = [0, 0, 0, 0], group = 1>"
RESIDUAL = f"""
    branch = {POINTWISE}(x, square, bias)
    sum = Add(x, branch)
    narrowed = {POINTWISE}(sum, narrow, narrow_bias)"""


def simplify_and_compare(body):
    """Return the operators that remain, after checking that the output is unchanged."""
    model = onnx.parser.parse_model(
        f"""<ir_version: 8, opset_import: ["" : 17]>
        graph (float[1, 4, 6, 6] x) => (float[?, ?, ?, ?] y) {{ {body} }}"""
    )
    rng = np.random.default_rng(0)
    shapes = {"square": (4, 4, 1, 1), "bias": 4, "narrow": (1, 4, 1, 1), "narrow_bias": 1}
    arrays = {name: rng.normal(size=shape).astype("f4") for name, shape in shapes.items()}
    arrays |= {f"i{value}": np.array([value]) for value in range(6)}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(arrays[x], x) for x in arrays)
    inputs = {"x": rng.normal(size=(1, 4, 6, 6)).astype("f4")}
    expected = OnnxRunner(model.SerializeToString()).run(inputs)["y"]
    simplify_graph(model)
    onnx.checker.check_model(model, full_check=True)
    actual = OnnxRunner(model.SerializeToString()).run(inputs)["y"]
    np.testing.assert_allclose(actual, expected, atol=1e-5)
    return " ".join(node.op_type for node in model.graph.node)


@pytest.mark.parametrize(
    ("body", "expected_operators"),
    [
        ("a = Identity(square) b = Neg(a) y = Conv(x, b)", "Conv"),
        ("a = Slice(x, i1, i5, i2, i1) y = Slice(a, i0, i4, i3, i2)", "Slice"),
        ("a = Slice(x, i1, i5, i2, i1) y = Slice(a, i1, i3, i2, i1)", "Slice Slice"),
        (f"{RESIDUAL} y = Relu(narrowed)", "Conv Conv Add Relu"),
        (f"{RESIDUAL} y = Mul(narrowed, sum)", "Conv Add Conv Mul"),
    ],
    ids=["constants", "two axes", "one axis", "projection", "shared sum"],
)
def test_simplify_graph_preserves_output(body, expected_operators):
    assert simplify_and_compare(body) == expected_operators
