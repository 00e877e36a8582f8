"""Builds an engine from an ONNX graph, with the same code for TensorRT 10.3 to 11.x and RTX."""

from pathlib import Path
from typing import Any

from edge_tracker.backends import gpu
from edge_tracker.backends.runner import MAX_BATCH_SIZE
from edge_tracker.core.errors import BackendError
from edge_tracker.core.files import write_atomically


def build_plan(graph: bytes, timing_cache_path: Path) -> bytes:
    """Return a serialised engine for 1 to `MAX_BATCH_SIZE` rows, optimised for 1."""
    tensorrt = gpu.import_tensorrt()
    logger = gpu.get_tensorrt_logger(tensorrt)
    try:
        builder = tensorrt.Builder(logger)
    except TypeError as error:  # pybind11's report of a constructor that returned null.
        raise BackendError(
            f"TensorRT {tensorrt.__version__} cannot create a builder; it needs a GPU, and a "
            "driver that supports its CUDA version"
        ) from error
    # TensorRT 10 chooses its own precisions unless the network is strongly typed.
    flags = 1 << int(tensorrt.NetworkDefinitionCreationFlag.STRONGLY_TYPED)
    network = builder.create_network(flags)
    parser = tensorrt.OnnxParser(network, logger)
    if not parser.parse(graph):
        messages = (parser.get_error(index).desc() for index in range(parser.num_errors))
        raise BackendError(f"TensorRT cannot parse the graph: {'; '.join(messages)}")

    config = builder.create_builder_config()
    profile = builder.create_optimization_profile()
    for tensor in map(network.get_input, range(network.num_inputs)):
        min_shape, max_shape = ((size, *tuple(tensor.shape)[1:]) for size in (1, MAX_BATCH_SIZE))
        profile.set_shape(tensor.name, min_shape, min_shape, max_shape)
    config.add_optimization_profile(profile)
    timing_cache = _attach_timing_cache(config, timing_cache_path)

    plan = builder.build_serialized_network(network, config)
    if plan is None:
        raise BackendError("TensorRT failed to build the engine")
    if timing_cache is not None:
        with write_atomically(timing_cache_path) as temporary_path:
            temporary_path.write_bytes(bytes(timing_cache.serialize()))
    return bytes(plan)


def _attach_timing_cache(config: Any, path: Path) -> Any:
    """Attach the saved timing cache, or an empty one if TensorRT rejects it."""
    for content in (path.read_bytes(), b"") if path.is_file() else (b"",):
        timing_cache = config.create_timing_cache(content)
        if timing_cache is not None and config.set_timing_cache(timing_cache, False):
            return timing_cache
    return None
