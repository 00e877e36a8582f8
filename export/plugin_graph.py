"""Replaces a graph's correlations and gates with the plugins that launch the CUDA kernels.

Both are recognised by their operators and shapes, because node names depend on the exporter.
"""

import onnx
from onnx import NodeProto, helper

from edge_tracker.backends import plugins
from edge_tracker.onnx_utils import infer_shapes, remove_unused_nodes

_DOMAIN = "edge_tracker"

# A plugin's name, its input tensors and its fields.
_Match = tuple[str, list[str], dict[str, int]]


def insert_plugins(graph: bytes) -> bytes | None:
    """Return None if the graph has nothing to replace. Only TensorRT can run the result."""
    model = infer_shapes(graph)
    matcher = _Matcher(model.graph)
    matches = [
        (node, match)
        for node in model.graph.node
        if (match := matcher.match_gate(node) or matcher.match_correlation(node))
    ]
    if not matches:
        return None
    for node, (plugin, inputs, fields) in matches:
        attributes = {**fields, "plugin_version": plugins.VERSION, "plugin_namespace": ""}
        name = f"{node.name}/{plugin}"
        node.CopyFrom(helper.make_node(plugin, inputs, node.output, name, domain=_DOMAIN))
        node.attribute.extend(helper.make_attribute(*item) for item in attributes.items())
    remove_unused_nodes(model.graph)
    model.opset_import.append(helper.make_opsetid(_DOMAIN, 1))
    onnx.checker.check_model(model)
    return model.SerializeToString()


class _Matcher:
    """Matches the subgraph that ends at a node. Shapes exclude the batch axis."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        self._producers = {tensor: node for node in graph.node for tensor in node.output}
        self._shapes = {
            value.name: [axis.dim_value for axis in value.type.tensor_type.shape.dim[1:]]
            for value in (*graph.input, *graph.value_info, *graph.output)
        }

    def match_gate(self, node: NodeProto) -> _Match | None:
        """Match `Gate`, which is guided * (sigmoid(logits) * blend) with no broadcasting."""
        product = self._get_producer(node, 1, "Mul") if node.op_type == "Mul" else None
        sigmoid = self._get_producer(product, 0, "Sigmoid")
        if not product or not sigmoid:
            return None
        inputs = [node.input[0], sigmoid.input[0], product.input[1]]
        shape, *other_shapes = (self._shapes.get(tensor, []) for tensor in inputs)
        has_equal_shapes = len(shape) == 3 and other_shapes == [shape] * 2
        return (plugins.GATE, inputs, {}) if has_equal_shapes else None

    def match_correlation(self, node: NodeProto) -> _Match | None:
        """Match `correlate_banded`: gathered search rows times the kernel's Toeplitz matrix."""
        if node.op_type != "MatMul":
            return None
        reshape = self._get_producer(node, 0, "Reshape")
        rows = self._get_producer(reshape, 0, "Gather") or self._get_producer(reshape, 0, "MatMul")
        toeplitz = self._get_producer(self._get_producer(node, 1, "Reshape"), 0, "MatMul")
        if not rows or not toeplitz:
            return None
        # Graphs from formats 1 to 3 pad and then gather.
        source = self._get_producer(rows, 0, "Pad") or rows
        inputs = [source.input[1 if source.op_type == "MatMul" else 0], toeplitz.input[0]]
        size, kernel_size, output_size = (self._shapes[x][-1] for x in (*inputs, node.output[0]))
        return plugins.CORRELATION, inputs, {"padding": (output_size + kernel_size - size - 1) // 2}

    def _get_producer(self, node: NodeProto | None, index: int, op_type: str) -> NodeProto | None:
        """Return the node that computes input `index` of `node`, if it is an `op_type`."""
        producer = self._producers.get(node.input[index]) if node else None
        return producer if producer and producer.op_type == op_type else None
