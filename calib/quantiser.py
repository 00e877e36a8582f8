"""Ranges and Q/DQ nodes from ONNX Runtime's quantiser, in the only format that TensorRT accepts."""

import io
import logging
import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnxruntime import quantization

from edge_tracker.calib.calibration import CalibrationMethod
from edge_tracker.core.signature import Arrays
from edge_tracker.onnx_utils import remove_unused_nodes

_METHODS: dict[CalibrationMethod, tuple[Any, dict[str, Any]]] = {
    "minmax": (quantization.CalibrationMethod.MinMax, {}),
    "percentile": (quantization.CalibrationMethod.Percentile, {"percentile": 99.995}),
    # With the default 128 bins there would be no threshold to choose.
    "entropy": (quantization.CalibrationMethod.Entropy, {"num_bins": 1024}),
}
_TENSORRT_OPTIONS = {
    "ActivationSymmetric": True,
    "WeightSymmetric": True,
    "AddQDQPairToWeight": True,
    "QuantizeBias": False,
    # TensorRT expects Q/DQ nodes before a convolution, and fuses what follows it.
    "OpTypesToExcludeOutputQuantization": ["Conv"],
}
# A layer with fewer channels is no faster in INT8.
_MIN_CHANNELS = 8
_MIN_RANGE = 1e-2
_HISTOGRAM_CHUNK_SIZE = 8


def find_quantisable_nodes(graph: bytes) -> dict[str, str]:
    """Return the convolutions worth quantising, each with its input tensor."""
    model = onnx.load_from_string(graph).graph
    filters = {tensor.name: tensor.dims for tensor in model.initializer}

    def has_min_channels(node: onnx.NodeProto) -> bool:
        group_count = next((field.i for field in node.attribute if field.name == "group"), 1)
        output_channels, input_channels, *_ = filters.get(node.input[1], (0, 0))
        return min(output_channels, input_channels * group_count) >= _MIN_CHANNELS

    return {n.name: n.input[0] for n in model.node if n.op_type == "Conv" and has_min_channels(n)}


def measure_ranges(
    graph: bytes, samples: Sequence[Arrays], method: CalibrationMethod
) -> dict[str, float]:
    calibration_method, options = _METHODS[method]
    with _create_workspace(graph) as (input_path, output_path):
        calibrator = quantization.create_calibrator(
            input_path,
            ["Conv"],
            str(output_path),
            calibration_method,
            extra_options={"symmetric": True, **options},
        )
        # A histogram method holds every activation of a chunk in memory. Min-max holds only the
        # extremes, and in ONNX Runtime 1.18 it fails on a second call.
        chunk_size = len(samples) if method == "minmax" else _HISTOGRAM_CHUNK_SIZE
        for start in range(0, len(samples), chunk_size):
            calibrator.collect_data(_SampleReader(samples[start : start + chunk_size]))
        statistics = calibrator.compute_data()
    return {
        tensor: max(float(np.abs(statistics[tensor].range_value).max()), _MIN_RANGE)
        for tensor in find_quantisable_nodes(graph).values()
    }


def quantise_graph(graph: bytes, ranges: Mapping[str, float], example: Arrays) -> bytes:
    """Quantise every quantisable convolution. The quantiser requires one `example` to run."""
    overrides = {
        tensor: [{"rmin": np.array(-limit, np.float32), "rmax": np.array(limit, np.float32)}]
        for tensor, limit in ranges.items()
    }
    with _create_workspace(graph) as (input_path, output_path):
        quantization.quantize_static(
            input_path,
            output_path,
            _SampleReader([example]),
            # ONNX Runtime 1.18 fails on a Softmax that it has not calibrated, even if unquantised.
            op_types_to_quantize=["Conv", "Softmax"],
            nodes_to_quantize=list(find_quantisable_nodes(graph)),
            per_channel=True,
            extra_options={**_TENSORRT_OPTIONS, "TensorQuantOverrides": overrides},
        )
        model = onnx.load(output_path)
    # The quantiser declares custom domains that no node uses.
    model.opset_import.sort(key=lambda opset: opset.domain)
    del model.opset_import[1:]
    return model.SerializeToString()


def keep_qdq_nodes(quantised: bytes, layers: Collection[str]) -> bytes:
    """Remove the Q/DQ nodes from everything but the convolutions in `layers`."""
    model = onnx.load_from_string(quantised)
    producers = {node.output[0]: node for node in model.graph.node}
    for node in model.graph.node:
        for index, tensor in enumerate(node.input):
            producer = producers.get(tensor)
            if node.name not in layers and producer and producer.op_type == "DequantizeLinear":
                node.input[index] = producers[producer.input[0]].input[0]
    remove_unused_nodes(model.graph)
    return model.SerializeToString()


class _SampleReader:
    def __init__(self, samples: Sequence[Arrays]) -> None:
        self._samples = iter(samples)

    def get_next(self) -> Arrays | None:
        return next(self._samples, None)


@contextmanager
def _create_workspace(graph: bytes) -> Iterator[tuple[Path, Path]]:
    """Yield input and output paths for the quantiser, and suppress its logging."""
    level = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with tempfile.TemporaryDirectory() as directory, redirect_stdout(io.StringIO()):
            Path(directory, "in.onnx").write_bytes(graph)
            yield Path(directory, "in.onnx"), Path(directory, "out.onnx")
    finally:
        logging.disable(level)
