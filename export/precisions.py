"""Converts a model's graphs to each precision. Only INT8 imports ONNX Runtime."""

import numpy as np
import onnx

from edge_tracker.calib.calibration import Calibration
from edge_tracker.calib.samples import create_sample_inputs, create_scene_samples
from edge_tracker.core.manifest import Precision, get_graph_file_name
from edge_tracker.core.model_directory import ModelDirectory
from edge_tracker.core.signature import TEMPLATE_GRAPH, Arrays, create_template_inputs, split_batch
from edge_tracker.export.fp16 import convert_to_fp16, find_overflowing_nodes
from edge_tracker.export.numpy_runner import NumpyRunner
from edge_tracker.onnx_utils import fold_weight_aliases

STANDARD = "standard"

# Q/DQ nodes accept FP16 tensors from this opset on.
_FP16_QDQ_OPSET = 19


def convert_graphs(
    model: ModelDirectory, precision: Precision, calibration: Calibration | None = None
) -> dict[str, dict[str, bytes]]:
    """Return the graphs of each variant of `precision`. The standard variant has opset 17.

    INT8 has two. In the standard one, only the sensitive layers are FP16. In the other, everything
    around the INT8 layers is FP16, which should be faster, but some boards have failed to build it.
    Without `calibration`, INT8 uses the model's stored one.
    """
    graphs = {name: fold_weight_aliases(graph) for name, graph in model.read_graphs().items()}
    if precision == "fp32":
        return {STANDARD: graphs}
    template_samples, samples = _create_extreme_inputs(model)
    fp32_nodes = {
        name: find_overflowing_nodes(graph, template_samples if name == TEMPLATE_GRAPH else samples)
        for name, graph in graphs.items()
    }
    fp16_graphs = {name: convert_to_fp16(x, keep=fp32_nodes[name]) for name, x in graphs.items()}
    if precision == "fp16":
        return {STANDARD: fp16_graphs}
    from edge_tracker.calib.quantiser import find_quantisable_nodes, keep_qdq_nodes, quantise_graph
    from edge_tracker.calib.sensitivity import complete_calibration

    standard, all_fp16 = dict(fp16_graphs), dict(fp16_graphs)
    for name, stored in (calibration or Calibration.load(model)).graphs.items():
        graph, completed = graphs[name], complete_calibration(graphs[name], stored, samples)
        sensitive_layers = set(completed.sensitive_layers)
        int8_layers = set(find_quantisable_nodes(graph)) - sensitive_layers - fp32_nodes[name]
        quantised = keep_qdq_nodes(quantise_graph(graph, completed.ranges, samples[0]), int8_layers)
        proto = onnx.load_from_string(quantised)
        other_nodes = {node.name for node in proto.graph.node} - sensitive_layers
        standard[name] = convert_to_fp16(quantised, keep=other_nodes | fp32_nodes[name])
        proto = onnx.version_converter.convert_version(proto, _FP16_QDQ_OPSET)
        proto.ir_version = max(proto.ir_version, 9)
        all_fp16[name] = convert_to_fp16(proto.SerializeToString(), keep=fp32_nodes[name])
    return {STANDARD: standard, "all-fp16": all_fp16}


def _create_extreme_inputs(model: ModelDirectory) -> tuple[list[Arrays], list[Arrays]]:
    """Return template and search inputs for the demo scene, and for white, black and noise."""
    samples, rng = create_scene_samples(model.manifest).take_first(5), np.random.default_rng(0)
    for crops in (samples.template, samples.search):
        crops[2], crops[3], crops[4] = 255, 0, 255 * rng.integers(0, 2, crops[4].shape, "u1")
    graph = onnx.load_from_string(model.read(get_graph_file_name(TEMPLATE_GRAPH)))
    search_inputs = create_sample_inputs({TEMPLATE_GRAPH: NumpyRunner(graph)}, samples)
    template_inputs = create_template_inputs(samples.template, samples.box_size)
    return split_batch(template_inputs), split_batch(search_inputs)
