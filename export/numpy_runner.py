"""Runs an FP32 graph with `onnx.reference`, because ONNX Runtime can abort at import on a Jetson.

The evaluator matches the operators below by class name. In onnx 1.23, its own pooling loops over
elements in Python, its Conv spends most of its time building index arrays, and its GatherElements
fails on an axis longer than 32.
"""

from typing import Any

import numpy as np
import onnx
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

from edge_tracker.core.errors import InputError
from edge_tracker.core.signature import Arrays


class NumpyRunner:
    def __init__(self, model: onnx.ModelProto) -> None:
        operators = [Conv, MaxPool, AveragePool, GatherElements]
        self._evaluator = ReferenceEvaluator(model, new_ops=operators)
        self._output_names = [output.name for output in model.graph.output]

    def run(self, inputs: Arrays) -> Arrays:
        with np.errstate(all="ignore"):  # Its Sigmoid overflows in a branch that it discards.
            outputs = self._evaluator.run(None, dict(inputs))
        return dict(zip(self._output_names, map(np.asarray, outputs), strict=True))

    def close(self) -> None:
        """Do nothing, as the evaluator holds no native resources."""


class Conv(OpRun):
    def _run(self, x: Any, weight: Any, bias: Any = None, **attributes: Any) -> tuple[Any]:
        windows = _extract_windows(x, 0, attributes | {"kernel_shape": weight.shape[2:]})
        batch_size, _, height, width, _, _ = windows.shape
        filters = weight.reshape(attributes["group"], -1, weight[0].size)
        columns = windows.transpose(0, 1, 4, 5, 2, 3)
        columns = columns.reshape(batch_size, len(filters), -1, height * width)
        result = (filters @ columns).reshape(batch_size, -1, height, width)
        return (result if bias is None else result + bias[:, None, None],)


class MaxPool(OpRun):
    def _run(self, x: Any, **attributes: Any) -> tuple[Any]:
        return (_extract_windows(x, -np.inf, attributes).max((4, 5)),)


class AveragePool(OpRun):
    def _run(self, x: Any, **attributes: Any) -> tuple[Any]:
        pad_value = 0 if attributes["count_include_pad"] else np.nan
        return (np.nanmean(_extract_windows(x, pad_value, attributes), (4, 5)),)


class GatherElements(OpRun):
    def _run(self, x: Any, indices: Any, axis: int = 0) -> tuple[Any]:
        return (np.take_along_axis(x, indices, axis),)


def _extract_windows(x: Any, pad_value: float, attributes: dict[str, Any]) -> NDArray[Any]:
    """Return a view of shape (batch, channels, height, width, kernel height, kernel width)."""
    if attributes.get("ceil_mode") or attributes["auto_pad"] != "NOTSET":
        raise InputError(f"cannot run a node with ceil_mode or auto_pad; got {attributes}")
    top, left, bottom, right = attributes["pads"] or (0, 0, 0, 0)
    stride_y, stride_x = attributes["strides"] or (1, 1)
    dilation_y, dilation_x = attributes.get("dilations") or (1, 1)
    kernel_height, kernel_width = attributes["kernel_shape"]
    if top or left or bottom or right:
        x = np.pad(x, [(0, 0), (0, 0), (top, bottom), (left, right)], constant_values=pad_value)
    extent = (kernel_height - 1) * dilation_y + 1, (kernel_width - 1) * dilation_x + 1
    windows = sliding_window_view(x, extent, (2, 3))
    return windows[:, :, ::stride_y, ::stride_x, ::dilation_y, ::dilation_x]
