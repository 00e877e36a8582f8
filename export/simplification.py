"""Rewrites a traced graph into an equivalent one with fewer nodes and less arithmetic."""

from collections import Counter

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import NodeProto, numpy_helper

from edge_tracker.export.numpy_runner import NumpyRunner
from edge_tracker.onnx_utils import extract_subgraph, remove_unused_nodes


def simplify_graph(model: onnx.ModelProto) -> None:
    _fold_constants(model)
    editor = _GraphEditor(model.graph)
    for node in model.graph.node:
        editor.merge_slices(node)
        editor.merge_projections(node)
    remove_unused_nodes(model.graph)


def _fold_constants(model: onnx.ModelProto) -> None:
    """Replace each node that depends on no graph input with an initializer."""
    graph = model.graph
    variables, nodes = {tensor.name for tensor in graph.input}, []
    for node in graph.node:
        if variables.intersection(node.input):
            variables.update(node.output)
            nodes.append(node)
    constants = {name for node in graph.node for name in node.output} - variables
    names = sorted(constants.intersection(name for node in nodes for name in node.input))
    arrays = NumpyRunner(extract_subgraph(model, [], names)).run({})
    weights = [*graph.initializer, *(numpy_helper.from_array(arrays[x], x) for x in names)]
    graph.CopyFrom(onnx.helper.make_graph(nodes, graph.name, graph.input, graph.output, weights))


class _GraphEditor:
    """Each `merge_` method rewrites the pattern that ends at `node`, if there is one."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        self._graph = graph
        self._weights = {tensor.name: tensor for tensor in graph.initializer}
        self._producers = {name: node for node in graph.node for name in node.output}
        self._use_counts = Counter(name for node in graph.node for name in node.input)
        self._use_counts.update(output.name for output in graph.output)

    def merge_slices(self, node: NodeProto) -> None:
        """torch exports one Slice for each axis."""
        previous = self._get_sole_producer(node, "Slice")
        if node.op_type != "Slice" or not previous:
            return
        pairs = list(zip(previous.input[1:], node.input[1:], strict=False))
        if len(pairs) < 4 or not all(name in self._weights for pair in pairs for name in pair):
            return
        arguments = [np.concatenate(list(map(self._read_weight, pair))) for pair in pairs]
        axes = arguments[2]
        if axes.min() >= 0 and len(set(axes)) == len(axes):
            self._set_inputs(node, previous.input[0], *arguments)

    def merge_projections(self, node: NodeProto) -> None:
        """Rewrite A(x + B(h)) as A(x) + AB(h), for 1x1 convolutions of which A narrows."""
        addition = self._get_sole_producer(node, "Add")
        if not addition or not self._is_pointwise(node):
            return
        for index in range(2):
            inner = self._get_sole_producer(addition, "Conv", index)
            if not inner or not self._is_pointwise(inner):
                continue
            weight, bias, inner_weight, inner_bias = map(
                self._read_weight, (*node.input[1:], *inner.input[1:])
            )
            matrix = weight[:, :, 0, 0]
            if len(weight) >= len(inner_weight):
                return
            merged_weight = np.tensordot(matrix, inner_weight, 1)
            self._set_inputs(inner, inner.input[0], merged_weight, matrix @ inner_bias + bias)
            # The two nodes swap roles, which keeps the graph in topological order.
            skip_name, sum_name = addition.input[1 - index], addition.output[0]
            addition.CopyFrom(node)
            addition.input[:], addition.output[:] = [skip_name, node.input[1]], [sum_name]
            inputs = [inner.output[0], sum_name]
            node.CopyFrom(onnx.helper.make_node("Add", inputs, node.output, f"{node.name}/Add"))
            return

    def _is_pointwise(self, node: NodeProto) -> bool:
        """Return whether `node` is a dense 1x1 convolution with a stride of 1 and a bias."""
        if node.op_type != "Conv" or sum(name in self._weights for name in node.input) != 2:
            return False
        fields = {x.name: onnx.helper.get_attribute_value(x) for x in node.attribute}
        expected = {"kernel_shape": [1, 1], "strides": [1, 1], "pads": [0] * 4, "group": 1}
        return all(fields.get(name) == value for name, value in expected.items())

    def _get_sole_producer(self, node: NodeProto, op_type: str, index: int = 0) -> NodeProto | None:
        """Return the `op_type` node that computes input `index`, unless others read it too."""
        producer = self._producers.get(node.input[index])
        is_match = producer and producer.op_type == op_type
        return producer if is_match and self._use_counts[node.input[index]] == 1 else None

    def _read_weight(self, name: str) -> NDArray[np.float32]:
        return numpy_helper.to_array(self._weights[name])

    def _set_inputs(self, node: NodeProto, source: str, *arrays: NDArray[np.float32]) -> None:
        names = [f"{node.output[0]}/constant_{index}" for index in range(len(arrays))]
        for name, array in zip(names, arrays, strict=True):
            self._weights[name] = self._graph.initializer.add()
            self._weights[name].CopyFrom(numpy_helper.from_array(array, name))
        node.input[:] = [source, *names]
