"""ONNX Runtime on the CPU."""

from collections.abc import Mapping
from typing import Any

import onnxruntime

from edge_tracker.backends.runner import Runners
from edge_tracker.core.signature import Arrays

# For a program that imported ONNX Runtime before this package could set ORT_DISABLE_TELEMETRY.
onnxruntime.disable_telemetry_events()


class OnnxRunner:
    def __init__(
        self, graph: bytes, *, thread_count: int | None = None, disable_optimisation: bool = False
    ) -> None:
        """`disable_optimisation` preserves an FP16 or INT8 graph's rounding, as TensorRT does."""
        options = onnxruntime.SessionOptions()
        if disable_optimisation:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        # The layers are small, and the other cores are needed for video decoding.
        options.intra_op_num_threads = thread_count or 1
        # Spinning threads would occupy their cores between frames.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.log_severity_level = 3
        self._session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
        # A graph omits an input that it ignores, such as `size` in the paper models' templates.
        self._input_names = [tensor.name for tensor in self._session.get_inputs()]
        self._output_names = [tensor.name for tensor in self._session.get_outputs()]

    def run(self, inputs: Arrays) -> Arrays:
        outputs = self._session.run(self._output_names, {x: inputs[x] for x in self._input_names})
        return dict(zip(self._output_names, outputs, strict=True))

    def close(self) -> None:
        self._session = None


def open_graphs(graphs: Mapping[str, bytes], **options: Any) -> Runners:
    """Return an `OnnxRunner` with `options` for each graph."""
    return {name: OnnxRunner(graph, **options) for name, graph in graphs.items()}
