"""Exports a torch network as a model directory."""

import copy
import io
import warnings
from pathlib import Path
from typing import Any

import onnx
import safetensors.torch
import torch

from edge_tracker.backends.onnxruntime import open_graphs
from edge_tracker.backends.torch import open_network
from edge_tracker.calib.calibration import DEFAULT_METHOD
from edge_tracker.calib.samples import SampleBatch, create_sample_inputs
from edge_tracker.calib.sensitivity import calibrate_graphs
from edge_tracker.core.errors import BackendError
from edge_tracker.core.manifest import (
    Architecture,
    Manifest,
    TrackingParameters,
    get_graph_file_name,
)
from edge_tracker.core.model_directory import WEIGHTS_FILE, ModelDirectory, write_model_directory
from edge_tracker.core.signature import TEMPLATE_GRAPH, Arrays, create_template_inputs, split_batch
from edge_tracker.export.model_documents import generate_documents
from edge_tracker.export.simplification import simplify_graph
from edge_tracker.export.verification import EXPORT_TOLERANCE, compute_reference, measure_errors
from edge_tracker.models.graphs import GraphModule, create_graph_modules, describe_graphs
from edge_tracker.models.network import MaskNetwork, Network

# The newest opset that `trtexec` on JetPack 5 reads.
OPSET = 17
_VERIFIED_SAMPLE_COUNT = 4


def create_manifest(
    network: Network,
    architecture: Architecture,
    tracking: TrackingParameters,
    provenance: dict[str, Any],
) -> Manifest:
    return Manifest(
        architecture=architecture,
        graphs=describe_graphs(network),
        templates=network.template_policy,
        template_side=network.template_side,
        search_side=network.search_side,
        tracking=tracking,
        thermal=network.reads_thermal,
        mask_step=network.mask_head.stride if isinstance(network, MaskNetwork) else 0,
        provenance=provenance,
    )


def serialize_weights(network: Network) -> dict[str, bytes]:
    weights = {name: tensor.contiguous() for name, tensor in network.state_dict().items()}
    return {WEIGHTS_FILE: safetensors.torch.save(weights)}


def export_model(
    network: Network,
    path: Path,
    samples: SampleBatch,
    manifest: Manifest,
    *,
    for_int8: bool = False,
    parent: ModelDirectory | None = None,
) -> ModelDirectory:
    """Write the weights and the FP32 graphs, after comparing the graphs with torch on `samples`.

    With `for_int8`, also calibrate on `samples`, and store the ranges. `parent` is the model that
    training started from: the card names it, and its licence and data terms are inherited.
    """
    samples = samples._replace(template_count=manifest.templates.count)
    torch_runners, examples = open_network(network, device="cpu"), samples.take_first(2)
    template_inputs = create_template_inputs(examples.template, examples.box_size)
    search_inputs = create_sample_inputs(torch_runners, examples)
    inference_network = copy.deepcopy(network)
    inference_network.reparameterise()
    graphs = {
        name: _export_graph(module, template_inputs if name == TEMPLATE_GRAPH else search_inputs)
        for name, module in create_graph_modules(inference_network).items()
    }

    runners = open_graphs(graphs)
    reference = compute_reference(graphs, samples.take_first(_VERIFIED_SAMPLE_COUNT), runners)
    largest = max(measure_errors(torch_runners, reference).values())
    if largest.error > EXPORT_TOLERANCE:
        raise BackendError(f"the exported graphs differ from torch: {largest}")

    files = {get_graph_file_name(name): graph for name, graph in graphs.items()}
    if for_int8:
        rows = split_batch(create_sample_inputs(runners, samples))
        files |= calibrate_graphs(graphs, rows, DEFAULT_METHOD).serialize()
    return write_model_directory(
        path, manifest, files | serialize_weights(network), generate_documents(manifest, parent)
    )


def _export_graph(module: GraphModule, inputs: Arrays) -> bytes:
    input_names, output_names = module.signature.inputs, module.signature.outputs
    example = tuple(torch.tensor(inputs[name]) for name in input_names)
    file: Any = io.BytesIO()
    # Only the tracing exporter writes opset 17. It warns that it is deprecated, and about the
    # shapes that are constant by design.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            module,
            example,
            file,
            dynamo=False,
            opset_version=OPSET,
            input_names=input_names,
            output_names=output_names,
            dynamic_axes={tensor: {0: "batch"} for tensor in input_names + output_names},
        )
    model = onnx.load_from_string(file.getvalue())
    with torch.no_grad():
        for output, tensor in zip(model.graph.output, module(*example), strict=True):
            dimensions = output.type.tensor_type.shape.dim
            for dimension, length in zip(dimensions[1:], tensor.shape[1:], strict=True):
                dimension.dim_value = length
    simplify_graph(model)
    onnx.checker.check_model(model, full_check=True)
    return model.SerializeToString()
