"""Checks the plugins in a real TensorRT runtime. Each release needs a separate process."""

import gc
from types import SimpleNamespace

import numpy as np
import tensorrt_lean_bindings as trt

from edge_tracker import kernels
from edge_tracker.backends import plugins


def create_plugin(name, fields, phase):
    creator = trt.get_plugin_registry().get_creator(name, plugins.VERSION, "")
    return creator.create_plugin("layer", fields, phase)


def create_descriptor(*dims, dtype=trt.DataType.HALF):
    tensor = trt.PluginTensorDesc()
    tensor.dims, tensor.type = trt.Dims(dims), dtype
    return tensor


def supports_types(plugin, *dtypes, last_layout="linear"):
    """The lean runtimes cannot build, so they omit `TensorFormat`."""
    trt.TensorFormat = SimpleNamespace(LINEAR="linear")
    layouts = ["linear"] * (len(dtypes) - 1) + [last_layout]
    descriptors = (SimpleNamespace(type=t, format=x) for t, x in zip(dtypes, layouts, strict=True))
    tensors = [SimpleNamespace(desc=x) for x in descriptors]
    return all(plugin.supports_format_combination(n, tensors, 2) for n in range(len(dtypes)))


def compute_output_shape(plugin, *shapes):
    """Only a builder can create dimension expressions, so integers replace them."""
    signs = {trt.DimensionOperation.SUM: 1, trt.DimensionOperation.SUB: -1}
    builder = SimpleNamespace(constant=int, operation=lambda op, a, b: a + signs[op] * b)
    assert all(hasattr(trt.IExprBuilder, name) for name in vars(builder))
    assert len(trt.DimsExprs(4)) == 4
    plugin.tensorrt = SimpleNamespace(
        DimsExprs=lambda n: [0] * n, DimensionOperation=trt.DimensionOperation
    )
    (shape,) = plugin.get_output_shapes(shapes, [], builder)
    plugin.tensorrt = trt
    return shape


plugins.register_plugins(trt)
plugins.register_plugins(trt)
padding = np.array([3], np.int32)
fields = trt.PluginFieldCollection([trt.PluginField("padding", padding, trt.PluginFieldType.INT32)])
build_phase_plugin = create_plugin(plugins.CORRELATION, fields, trt.TensorRTPhase.BUILD).clone()
padding[0] = 0
gc.collect()
serialised_fields = build_phase_plugin.get_fields_to_serialize()
correlation = create_plugin(
    plugins.CORRELATION, serialised_fields, trt.TensorRTPhase.RUNTIME
).attach_to_context(None)
gate = create_plugin(plugins.GATE, trt.PluginFieldCollection([]), trt.TensorRTPhase.BUILD)
assert (correlation.settings, len(gate.get_fields_to_serialize())) == ({"padding": 3}, 0)

for plugin, name in ((correlation, plugins.CORRELATION), (gate, plugins.GATE)):
    core = plugin.get_capability_interface(trt.PluginCapabilityType.CORE)
    assert (core.plugin_name, core.plugin_version, core.num_outputs) == (name, "1", 1)
    for dtype in (trt.DataType.HALF, trt.DataType.FLOAT):
        assert plugin.get_output_data_types([dtype] * 2) == [dtype]
        assert supports_types(plugin, dtype, dtype, dtype)
        assert not supports_types(plugin, dtype, dtype, dtype, last_layout="packed")
    assert not supports_types(plugin, *[trt.DataType.INT8] * 3)
    assert not supports_types(plugin, trt.DataType.HALF, trt.DataType.FLOAT, trt.DataType.HALF)
assert compute_output_shape(correlation, [2, 8, 18, 20], [2, 8, 5, 7]) == [2, 8, 20, 20]
assert compute_output_shape(gate, *[[2, 6, 9, 9]] * 3) == [2, 6, 9, 9]

launches = []
kernels.correlate = kernels.gate = lambda *arrays, **options: launches.append(
    ([array.__cuda_array_interface__ for array in arrays], options)
)
search, kernel = create_descriptor(2, 8, 18, 18), create_descriptor(2, 8, 7, 7)
correlation.enqueue([search, kernel], [search], [256, 512], [768], 0, 77)
gate.enqueue(
    [create_descriptor(5, dtype=trt.DataType.FLOAT)] * 3,
    [create_descriptor(5, dtype=trt.DataType.FLOAT)],
    [1, 2, 3],
    [4],
    0,
    78,
)
(arrays, options), (gate_arrays, gate_options) = launches
assert [(a["shape"][3], a["typestr"], a["data"][0]) for a in arrays] == [
    (18, "<f2", 256),
    (7, "<f2", 512),
    (18, "<f2", 768),
]
assert (options, gate_options) == ({"stream": 77, "padding": 3}, {"stream": 78})
assert [(array["typestr"], array["data"][0]) for array in gate_arrays] == [
    ("<f4", n) for n in (1, 2, 3, 4)
]
print("checked", trt.__version__)
