"""Converts an FP32 graph to FP16. A strongly typed engine takes its precision from the file."""

import itertools
from collections.abc import Collection, Iterable

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from edge_tracker.core.signature import MAPS, MASK_CENTRE, RESULT, Arrays
from edge_tracker.export.numpy_runner import NumpyRunner
from edge_tracker.onnx_utils import extract_subgraph, infer_shapes

# Resize reads its scales as FP32, whatever its data's type.
_FP32_INPUTS = {("Resize", 2)}
# Leave a margin, because real video produces larger values than the samples do.
_MAX_MAGNITUDE = float(np.finfo(np.float16).max) / 4


def find_overflowing_nodes(graph: bytes, samples: Iterable[Arrays]) -> set[str]:
    """Return the nodes that read or write a value near FP16's maximum, for any of `samples`.

    Running the FP16 graph would not find them, because ONNX Runtime computes in FP32 on a CPU.
    """
    model = infer_shapes(graph)
    model.graph.output.extend(filter(_is_fp32, model.graph.value_info))
    weights = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    large_tensors = {
        name
        for arrays in itertools.chain([weights], map(NumpyRunner(model).run, samples))
        for name, array in arrays.items()
        if array.dtype == np.float32 and np.abs(array).max(initial=0) > _MAX_MAGNITUDE
    }
    return {node.name for node in model.graph.node if large_tensors & {*node.input, *node.output}}


def convert_to_fp16(graph: bytes, *, keep: Collection[str] = ()) -> bytes:
    """Convert all but the decoder and the nodes in `keep`. Inputs and outputs keep their types."""
    model = infer_shapes(graph)
    # In FP16 a sigmoid saturates and areas overflow, so every node from `maps` to the box is FP32.
    decoded = [output.name for output in model.graph.output if output.name in (RESULT, MASK_CENTRE)]
    decoder = extract_subgraph(model, [MAPS], decoded)
    decoder_outputs = {tensor for node in decoder.graph.node for tensor in node.output}
    _Rewriter(model.graph).rewrite(keep, decoder_outputs)
    onnx.checker.check_model(model, full_check=True)
    return model.SerializeToString()


def _is_fp32(value: onnx.ValueInfoProto) -> bool:
    return value.type.tensor_type.elem_type == TensorProto.FLOAT


class _Rewriter:
    """An FP32 tensor keeps its name, and its FP16 copy gets a suffix. Casts are added on demand."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        self._graph = graph
        values = (*graph.input, *graph.value_info, *graph.output)
        self._floats = {value.name for value in values if _is_fp32(value)}
        self._floats |= {t.name for t in graph.initializer if t.data_type == TensorProto.FLOAT}
        self._constants = {tensor.name: tensor for tensor in graph.initializer}
        self._produced_tensors = {value.name for value in graph.input}
        self._quantisation_scales: set[str] = set()
        self._nodes: list[onnx.NodeProto] = []
        self._initializers: list[TensorProto] = []

    def rewrite(self, fp32_nodes: Collection[str], fp32_tensors: set[str]) -> None:
        for node in self._graph.node:
            use_fp16 = node.name not in fp32_nodes and fp32_tensors.isdisjoint(node.output)
            if node.op_type == "QuantizeLinear" and use_fp16:
                self._quantisation_scales.add(node.input[1])
            if node.op_type == "Constant":
                self._constants[node.output[0]] = node.attribute[0].t
            else:
                self._convert_node(node, use_fp16)
        for output in self._graph.output:
            self._provide_tensor(output.name, use_fp16=False)
        rewritten = helper.make_graph(
            self._nodes, self._graph.name, self._graph.input, self._graph.output, self._initializers
        )
        self._graph.CopyFrom(rewritten)

    def _convert_node(self, node: onnx.NodeProto, use_fp16: bool) -> None:
        is_float_cast = node.op_type == "Cast" and node.attribute[0].i == TensorProto.FLOAT
        if is_float_cast and node.input[0] in self._floats:
            # ONNX Runtime 1.23, the last for JetPack 6's Python, rejects a cast from FP16 to FP16.
            node.op_type = "Identity"
            del node.attribute[:]
        elif is_float_cast and use_fp16:
            node.attribute[0].i = TensorProto.FLOAT16
        for index, name in enumerate(node.input):
            if name:
                is_fp16_input = use_fp16 and (node.op_type, index) not in _FP32_INPUTS
                node.input[index] = self._provide_tensor(name, is_fp16_input)
        node.output[:] = [self._get_tensor_name(name, use_fp16) for name in node.output]
        self._produced_tensors.update(node.output)
        self._nodes.append(node)

    def _provide_tensor(self, tensor: str, use_fp16: bool) -> str:
        name = self._get_tensor_name(tensor, use_fp16)
        if name in self._produced_tensors:
            return name
        self._produced_tensors.add(name)
        if tensor in self._constants:
            array = numpy_helper.to_array(self._constants[tensor])
            if name != tensor:
                # TensorRT rejects a scale that rounds to 0.
                is_scale = tensor in self._quantisation_scales
                minimum = np.finfo(np.float16).tiny if is_scale else -np.inf
                array = np.asarray(np.maximum(array, minimum), np.float16)
            self._initializers.append(numpy_helper.from_array(array, name))
        else:
            source = self._get_tensor_name(tensor, not use_fp16)
            dtype = TensorProto.FLOAT16 if use_fp16 else TensorProto.FLOAT
            self._nodes.append(helper.make_node("Cast", [source], [name], f"{name}/Cast", to=dtype))
        return name

    def _get_tensor_name(self, tensor: str, use_fp16: bool) -> str:
        return f"{tensor}.fp16" if use_fp16 and tensor in self._floats else tensor
