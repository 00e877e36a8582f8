"""Opens a model's graphs on a backend, building any engines that are missing."""

from collections.abc import Sequence

from edge_tracker.backends import Backend, gpu, resolve_backend, resolve_precision
from edge_tracker.backends.runner import Runners
from edge_tracker.backends.tensorrt import open_engines
from edge_tracker.core.errors import InputError, require_extra
from edge_tracker.core.manifest import Precision, get_graph_file_name
from edge_tracker.core.model_directory import ModelDirectory
from edge_tracker.core.signature import SEARCH_GRAPH, SEGMENT_GRAPH, TEMPLATE_GRAPH
from edge_tracker.export.engine_cache import load_or_build_engines


def open_runners(
    model: ModelDirectory,
    *,
    backend: Backend,
    precision: Precision | None,
    thread_count: int | None,
    masks: bool,
    max_batch_size: int,
) -> Runners:
    if thread_count is not None and thread_count < 1:
        raise InputError(f"threads must be 1 or more; got {thread_count}")
    backend = resolve_backend(backend)
    precision = resolve_precision(model, backend, precision)
    graph_names = TEMPLATE_GRAPH, SEGMENT_GRAPH if masks else SEARCH_GRAPH
    if backend == "tensorrt":
        engines = load_or_build_engines(model, precision)
        return open_engines(engines, graph_names, max_batch_size=max_batch_size)
    if backend == "torch":
        return _open_torch_runners(model, graph_names, precision, thread_count, max_batch_size)
    return _open_onnx_runners(model, graph_names, precision, thread_count)


def _open_torch_runners(
    model: ModelDirectory,
    graph_names: Sequence[str],
    precision: Precision,
    thread_count: int | None,
    max_batch_size: int,
) -> Runners:
    has_gpu = gpu.is_torch_usable()
    if precision == "int8" or (precision == "fp16" and not has_gpu):
        raise InputError(
            f"the torch backend runs FP32, and FP16 on a GPU; got precision {precision!r}"
        )
    with require_extra("train", "the torch backend"):
        from edge_tracker.backends.torch import open_network
        from edge_tracker.backends.torch_cuda import open_cuda_network
        from edge_tracker.models.registry import load_network
    network, is_fp16 = load_network(model), precision == "fp16"
    if has_gpu:
        return open_cuda_network(
            network, graph_names, is_fp16=is_fp16, max_batch_size=max_batch_size
        )
    return open_network(network, thread_count=thread_count)


def _open_onnx_runners(
    model: ModelDirectory,
    graph_names: Sequence[str],
    precision: Precision,
    thread_count: int | None,
) -> Runners:
    # Some releases of ONNX Runtime abort at import on a Jetson, so TensorRT users never load it.
    from edge_tracker.backends.onnxruntime import open_graphs

    file_names = {name: get_graph_file_name(name, precision) for name in graph_names}
    if precision == "fp32" or set(file_names.values()) <= set(model.manifest.files):
        graphs = {name: model.read(file_name) for name, file_name in file_names.items()}
    else:
        # Deferred, because importing onnx would slow every start-up.
        from edge_tracker.export.precisions import STANDARD, convert_graphs

        graphs = convert_graphs(model, precision)[STANDARD]
    return open_graphs(graphs, thread_count=thread_count, disable_optimisation=precision != "fp32")
