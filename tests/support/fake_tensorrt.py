"""A fake TensorRT whose engines are ONNX graphs, run by ONNX Runtime on `fake_cuda` memory.

As in TensorRT, most failures return None or False. A test compares its names with the real API.
"""

import enum
import json
import weakref
from importlib.machinery import ModuleSpec
from types import ModuleType, SimpleNamespace

import numpy as np
import onnx
import onnxruntime

from support.fake_cuda import Error
from support.plugins import expand_plugins

_TYPES = {"tensor(float)": np.float32, "tensor(uint8)": np.uint8}


class TensorIOMode(enum.Enum):
    INPUT = 1
    OUTPUT = 2


class NetworkDefinitionCreationFlag(enum.IntEnum):
    STRONGLY_TYPED = 1


class ExecutionContextAllocationStrategy(enum.Enum):
    USER_MANAGED = 2


class Logger:
    INTERNAL_ERROR, ERROR = 0, 1

    def __init__(self, severity):
        self._severity = severity


class INetworkDefinition:
    def __init__(self, flags):
        self._flags, self._graph, self._inputs = flags, None, []

    @property
    def num_inputs(self):
        return len(self._inputs)

    def get_input(self, index):
        return self._inputs[index]


class OnnxParser:
    num_errors = 1

    def __init__(self, network, library):
        self._network, self._library = network, library

    def parse(self, graph):
        try:
            onnx.checker.check_model(graph, full_check=True)
        except (ValueError, onnx.checker.ValidationError):
            return False
        if not self._library.has_required_plugins(graph):
            return False
        self._network._graph = graph
        self._network._inputs = [
            SimpleNamespace(name=tensor.name, shape=_get_shape(tensor))
            for tensor in _create_session(graph).get_inputs()
        ]
        return True

    def get_error(self, index):
        return SimpleNamespace(desc=lambda: "Failed to parse the ONNX model")


class IOptimizationProfile:
    def __init__(self):
        self._ranges = {}

    def set_shape(self, name, min_shape, optimal_shape, max_shape):
        if not all(
            0 <= a <= b <= c for a, b, c in zip(min_shape, optimal_shape, max_shape, strict=True)
        ):
            raise RuntimeError("Shape provided for the profile is inconsistent")
        self._ranges[name] = (min_shape, max_shape)


class ITimingCache:
    def __init__(self, content):
        self._content = content

    def serialize(self):
        return memoryview(self._content)


class IBuilderConfig:
    def __init__(self):
        self._ranges, self._timings = {}, lambda: ITimingCache(b"")

    def add_optimization_profile(self, profile):
        self._ranges = dict(profile._ranges)

    def create_timing_cache(self, content):
        return ITimingCache(content) if not content or content.startswith(b"timed") else None

    def set_timing_cache(self, timing_cache, ignore_mismatch):
        self._timings = weakref.ref(timing_cache)  # The config does not own it.
        return True


class Builder:
    def __init__(self, library):
        self._library = library

    def create_network(self, flags=0):
        return INetworkDefinition(flags)

    def create_builder_config(self):
        return IBuilderConfig()

    def create_optimization_profile(self):
        return IOptimizationProfile()

    def build_serialized_network(self, network, config):
        library, timings = self._library, config._timings()
        # TensorRT 10 would build a weakly typed network, and select its precisions itself.
        is_strongly_typed = network._flags == 1 << NetworkDefinitionCreationFlag.STRONGLY_TYPED
        if (
            not is_strongly_typed
            or timings is None
            or any(i.name not in config._ranges for i in network._inputs)
        ):
            return None
        library.device.calls["build"] += 1
        library.device.calls["build from timings"] += bool(timings._content)
        timings._content = b"timed"
        header = json.dumps([library.__version__, library.target_gpu, config._ranges])
        return memoryview(header.encode() + b"\n" + network._graph)


class Runtime:
    def __init__(self, library):
        self._library = library

    def deserialize_cuda_engine(self, plan):
        library = self._library
        library.device.require_context()
        header, graph = plan.split(b"\n", 1)
        version, target_gpu, ranges = json.loads(header)
        if version != library.__version__ or target_gpu not in (None, library.device.name):
            return None
        if not library.has_required_plugins(graph):
            return None
        return ICudaEngine(self, graph, ranges)


class ICudaEngine:
    def __init__(self, runtime, graph, ranges):
        self._library, self._ranges, self._session = (
            runtime._library,
            ranges,
            _create_session(graph),
        )
        tensors = self._session.get_inputs() + self._session.get_outputs()
        self._tensors = {tensor.name: tensor for tensor in tensors}

    @property
    def num_io_tensors(self):
        return len(self._tensors)

    def get_tensor_name(self, index):
        return list(self._tensors)[index]

    def get_tensor_shape(self, name):
        return _get_shape(self._tensors[name])

    def get_tensor_dtype(self, name):
        return self._tensors[name].type

    def get_tensor_mode(self, name):
        return TensorIOMode.INPUT if name in self._ranges else TensorIOMode.OUTPUT

    @property
    def device_memory_size_v2(self):
        return 1024 * len(self._tensors)

    def create_execution_context(self, strategy):
        self._library.device.require_context(outside_capture=True)
        return IExecutionContext(self)


class IExecutionContext:
    def __init__(self, engine):
        self._library, self._engine = engine._library, engine
        self._shapes, self._addresses, self._is_initialised = {}, {}, False
        self._activations = None
        self._library.live_contexts.add(self)

    def set_device_memory(self, memory, size):
        if size >= self._engine.device_memory_size_v2 and memory % 256 == 0:
            self._activations = memory, (size,)

    def set_input_shape(self, name, shape):
        if name not in self._engine._ranges:
            return False
        min_shape, max_shape = self._engine._ranges[name]
        if not all(a <= b <= c for a, b, c in zip(min_shape, shape, max_shape, strict=True)):
            return False
        self._shapes[name], self._is_initialised = shape, False
        return True

    def set_tensor_address(self, name, address):
        self._addresses[name] = address
        return name in self._engine._tensors and address % 256 == 0

    def execute_async_v3(self, handle):
        library, engine, device = self._library, self._engine, self._library.device
        shapes, addresses, get_context = (
            dict(self._shapes),
            dict(self._addresses),
            weakref.ref(self),
        )
        is_bound = (
            shapes.keys() == engine._ranges.keys() and addresses.keys() == engine._tensors.keys()
        )
        if not (is_bound and (activations := self._activations)):
            return False
        device.require_context(outside_capture=not self._is_initialised)
        self._is_initialised = True
        device.calls["enqueue"] += 1

        def execute():
            if get_context() is None:
                raise Error("an illegal memory access was encountered")
            device.get_array(*activations, np.uint8).fill(0xFF)
            inputs = {
                name: device.get_array(addresses[name], shape, _TYPES[engine._tensors[name].type])
                for name, shape in shapes.items()
            }
            names = [name for name in addresses if name not in inputs]
            for name, output in zip(names, engine._session.run(names, inputs), strict=True):
                device_array = device.get_array(addresses[name], output.shape, output.dtype)
                device_array[:] = library.transform_output(name, output)

        device.streams[handle].submit(execute)
        return True


class Library(ModuleType):
    """The fake module. Tests may set `transform_output`, `target_gpu` and `has_plugins`."""

    TensorIOMode, Logger = TensorIOMode, Logger
    NetworkDefinitionCreationFlag = NetworkDefinitionCreationFlag
    ExecutionContextAllocationStrategy = ExecutionContextAllocationStrategy

    def __init__(self, device):
        super().__init__("tensorrt")
        self.__spec__, self.__version__ = ModuleSpec("tensorrt", None), "10.3.0"
        self.device, self.target_gpu, self.live_contexts = device, device.name, weakref.WeakSet()
        self.transform_output = lambda name, output: output
        self.Builder = lambda logger: Builder(self)
        self.Runtime = lambda logger: Runtime(self)
        self.OnnxParser = lambda network, logger: OnnxParser(network, self)
        self.nptype = _TYPES.get
        self.has_plugins, self.registered_plugins = False, set()

    def has_required_plugins(self, graph):
        nodes = onnx.load_from_string(graph).graph.node
        return {node.op_type for node in nodes if node.domain} <= self.registered_plugins


def _create_session(graph):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(expand_plugins(graph), options, ["CPUExecutionProvider"])


def _get_shape(tensor):
    return tuple(length if isinstance(length, int) else -1 for length in tensor.shape)
