"""Small operations on ONNX graphs."""

from collections.abc import Collection

import onnx


def infer_shapes(graph: bytes) -> onnx.ModelProto:
    """Load `graph`, and infer every tensor's type and shape."""
    return onnx.shape_inference.infer_shapes(
        onnx.load_from_string(graph), strict_mode=True, data_prop=True
    )


def remove_unused_nodes(graph: onnx.GraphProto) -> None:
    used_names, nodes = {output.name for output in graph.output}, []
    for node in reversed(graph.node):
        if used_names.intersection(node.output):
            used_names.update(node.input)
            nodes.append(node)
    weights = [tensor for tensor in graph.initializer if tensor.name in used_names]
    pruned = onnx.helper.make_graph(nodes[::-1], graph.name, graph.input, graph.output, weights)
    graph.CopyFrom(pruned)


def extract_subgraph(
    model: onnx.ModelProto, input_names: Collection[str], output_names: Collection[str]
) -> onnx.ModelProto:
    """Return the nodes that compute `output_names` when the tensors in `input_names` are fed.

    Unlike `onnx.utils.Extractor`, it needs no shapes and keeps the graph's own inputs.
    """
    nodes = [node for node in model.graph.node if set(node.output).isdisjoint(input_names)]
    inputs, outputs = (
        [onnx.ValueInfoProto(name=name) for name in names] for names in (input_names, output_names)
    )
    graph = onnx.helper.make_graph(nodes, model.graph.name, [*model.graph.input, *inputs], outputs)
    remove_unused_nodes(graph)
    subgraph = onnx.helper.make_model(graph, opset_imports=model.opset_import)
    # The weights are added last, so that each is copied once at most.
    used_names = {name for node in graph.node for name in node.input}
    subgraph.graph.initializer.extend(x for x in model.graph.initializer if x.name in used_names)
    return subgraph


def fold_weight_aliases(graph: bytes) -> bytes:
    """Replace each `Identity` of an initializer with a copy of that initializer.

    torch's exporter deduplicates equal weights through `Identity`. TensorRT treats those as
    run-time weights, and the quantiser skips their convolutions.
    """
    model = onnx.load_from_string(graph)
    weights = {tensor.name: tensor for tensor in model.graph.initializer}
    alias_indices = []
    for index, node in enumerate(model.graph.node):
        if node.op_type == "Identity" and node.input[0] in weights:
            weights[node.output[0]] = copy = model.graph.initializer.add()
            copy.CopyFrom(weights[node.input[0]])
            copy.name = node.output[0]
            alias_indices.append(index)
    for index in reversed(alias_indices):
        del model.graph.node[index]
    return model.SerializeToString() if alias_indices else graph
