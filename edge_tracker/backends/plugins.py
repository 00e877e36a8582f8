"""TensorRT IPluginV3 plugins that launch the kernels in `csrc/`.

They are written in Python, so they need no TensorRT headers. A CUDA graph records their launches,
and a replay runs no Python.
"""

from collections.abc import Sequence
from functools import cache
from types import SimpleNamespace
from typing import Any

import numpy as np

from edge_tracker import kernels
from edge_tracker.core.errors import BackendError

CORRELATION, GATE = "EdgeTrackerCorrelation", "EdgeTrackerGate"
VERSION = "1"

_FIELD_NAMES = {CORRELATION: ("padding",), GATE: ()}


def is_supported(tensorrt: Any) -> bool:
    """Return False for `tensorrt_rtx`, which aborts on a graph with a custom plugin."""
    return kernels.is_available() and tensorrt.__name__ != "tensorrt_rtx"


@cache
def register_plugins(tensorrt: Any) -> list[Any]:
    """Register the plugins, as required to parse a plugin graph or to load its engine.

    The registry does not own the creators, so the cache keeps them alive. The classes are defined
    here because their bases exist only after TensorRT is imported.
    """
    interfaces = ("IPluginV3", "IPluginV3OneCore", "IPluginV3OneBuild", "IPluginV3OneRuntime")
    bases = [getattr(tensorrt, name) for name in interfaces]

    class Plugin(_PluginMixin, *bases):  # type: ignore[misc]
        def __init__(self, name: str, settings: dict[str, int]) -> None:
            for base in bases:
                base.__init__(self)
            _PluginMixin.__init__(self, tensorrt, name, settings)

        def clone(self) -> "Plugin":
            return Plugin(self.plugin_name, self.settings)

        def attach_to_context(self, context: Any) -> "Plugin":
            return self.clone()

    class Creator(tensorrt.IPluginCreatorV3One):  # type: ignore[misc]
        def __init__(self, name: str) -> None:
            tensorrt.IPluginCreatorV3One.__init__(self)
            self.name, self.plugin_version, self.plugin_namespace = name, VERSION, ""
            defaults = dict.fromkeys(_FIELD_NAMES[name], 0)
            self.field_names, self._field_data = _create_fields(tensorrt, defaults)

        def create_plugin(self, layer_name: str, fields: Any, phase: Any) -> Plugin:
            known_fields = (field for field in fields if field.name in _FIELD_NAMES[self.name])
            return Plugin(self.name, {field.name: int(field.data[0]) for field in known_fields})

    creators = list(map(Creator, _FIELD_NAMES))
    for creator in creators:
        if not tensorrt.get_plugin_registry().register_creator(creator, ""):
            raise BackendError(f"TensorRT failed to register the plugin {creator.name}")
    return creators


class _PluginMixin:
    """The methods of TensorRT's plugin interfaces. The subclass adds those as bases."""

    def __init__(self, tensorrt: Any, name: str, settings: dict[str, int]) -> None:
        self.plugin_name, self.plugin_version, self.plugin_namespace = name, VERSION, ""
        self.tensorrt, self.settings, self.num_outputs = tensorrt, settings, 1
        self._fields, self._field_data = _create_fields(tensorrt, settings)

    def get_capability_interface(self, capability_type: Any) -> "_PluginMixin":
        return self

    def get_fields_to_serialize(self) -> Any:
        return self._fields

    def get_output_data_types(self, input_types: Sequence[Any]) -> list[Any]:
        return [input_types[0]]

    def get_output_shapes(self, inputs: Sequence[Any], _: Any, builder: Any) -> list[Any]:
        shape, operation = self.tensorrt.DimsExprs(4), self.tensorrt.DimensionOperation
        for axis in range(4):
            length = inputs[0][axis]
            if self.plugin_name == CORRELATION and axis >= 2:
                margin = builder.constant(2 * self.settings["padding"] + 1)
                padded = builder.operation(operation.SUM, length, margin)
                length = builder.operation(operation.SUB, padded, inputs[1][axis])
            shape[axis] = length
        return [shape]

    def supports_format_combination(self, position: int, tensors: Sequence[Any], _: int) -> bool:
        tensor, types = tensors[position].desc, self.tensorrt.DataType
        is_valid = tensor.type == tensors[0].desc.type and tensor.type in (types.FLOAT, types.HALF)
        return bool(is_valid and tensor.format == self.tensorrt.TensorFormat.LINEAR)

    def configure_plugin(self, inputs: Any, outputs: Any) -> None:
        """Do nothing, as the kernels compute their own launch configuration."""

    on_shape_change = configure_plugin

    def set_tactic(self, tactic: int) -> None:
        """Do nothing, as each plugin has one tactic."""

    def enqueue(
        self,
        input_descriptors: Sequence[Any],
        output_descriptors: Sequence[Any],
        inputs: Sequence[int],
        outputs: Sequence[int],
        workspace: int,
        stream: int,
    ) -> None:
        descriptors = [*input_descriptors, *output_descriptors]
        arrays = map(self._wrap_address, descriptors, [*inputs, *outputs])
        launch: Any = kernels.correlate if self.plugin_name == CORRELATION else kernels.gate
        launch(*arrays, stream=stream, **self.settings)

    def _wrap_address(self, descriptor: Any, address: int) -> Any:
        typestr = "<f2" if descriptor.type == self.tensorrt.DataType.HALF else "<f4"
        interface = {"shape": tuple(descriptor.dims), "typestr": typestr, "data": (address, False)}
        return SimpleNamespace(__cuda_array_interface__={**interface, "version": 2})


def _create_fields(tensorrt: Any, values: dict[str, int]) -> tuple[Any, dict[str, Any]]:
    """Return a field collection, and the arrays that it points to but does not own."""
    arrays = {name: np.array([value], np.int32) for name, value in values.items()}
    fields = [tensorrt.PluginField(x, arrays[x], tensorrt.PluginFieldType.INT32) for x in arrays]
    return tensorrt.PluginFieldCollection(fields), arrays
