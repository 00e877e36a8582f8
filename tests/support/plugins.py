"""An independent implementation of each plugin, in standard ONNX operators."""

import onnx
from onnx.inliner import inline_local_functions

from edge_tracker.backends import plugins

_GATE = """(guided, logits, blend) => (out) {
    weights = Sigmoid(logits)
    gated = Mul(guided, weights)
    out = Mul(gated, blend)
}"""


def expand_plugins(graph):
    model = onnx.load_from_string(graph)
    for index, node in enumerate(model.graph.node):
        if node.op_type not in (plugins.GATE, plugins.CORRELATION):
            continue
        fields = {field.name: field.i for field in node.attribute}
        body = _GATE if node.op_type == plugins.GATE else _define_correlation(fields["padding"])
        node.op_type = f"Plugin{index}"
        del node.attribute[:]
        header = f'<domain: "{node.domain}", opset_import: ["" : {model.opset_import[0].version}]>'
        model.functions.append(onnx.parser.parse_function(f"{header} {node.op_type} {body}"))
    return inline_local_functions(model).SerializeToString()


def _define_correlation(padding):
    """Sum one shifted product for each tap. The edge models pad to preserve the search size."""
    size = 2 * padding + 1
    lines = [
        f"margins = Constant<value_ints = {[0, 0, padding, padding] * 2}>()",
        "axes = Constant<value_ints = [2, 3]>()",
        "padded = Pad(search, margins)",
    ]
    taps = [(f"{y}_{x}", y, x) for y in range(size) for x in range(size)]
    for name, y, x in taps:
        lines += [
            f"start{name} = Constant<value_ints = {[y, x]}>()",
            f"tap_end{name} = Constant<value_ints = {[y + 1, x + 1]}>()",
            f"end{name} = Constant<value_ints = {[y + 1 - size or 9999, x + 1 - size or 9999]}>()",
            f"tap{name} = Slice(kernel, start{name}, tap_end{name}, axes)",
            f"shifted{name} = Slice(padded, start{name}, end{name}, axes)",
            f"term{name} = Mul(tap{name}, shifted{name})",
        ]
    lines.append(f"out = Sum({', '.join(f'term{name}' for name, _, _ in taps)})")
    return "(search, kernel) => (out) {\n" + "\n".join(lines) + "\n}"
