"""Builds each graph variant, verifies it on the GPU, and selects the fastest that passes."""

from contextlib import ExitStack
from typing import NamedTuple

from edge_tracker.backends import gpu, plugins
from edge_tracker.backends.runner import MAX_BATCH_SIZE
from edge_tracker.backends.tensorrt import SerializedEngines, open_engines
from edge_tracker.core.errors import BackendError
from edge_tracker.core.files import compute_sha256, get_cache_directory
from edge_tracker.export import isolation, verification
from edge_tracker.export.engine_builder import build_plan
from edge_tracker.export.engine_files import describe_device
from edge_tracker.export.graph_variants import AcceptanceCriteria, BuildInputs, GraphVariant


class EngineMetrics(NamedTuple):
    error: float
    fps: float

    def __str__(self) -> str:
        return f"error {self.error:.4f}, network at {self.fps:.0f} FPS"


def select_fastest_engines(
    inputs: BuildInputs, criteria: AcceptanceCriteria
) -> tuple[SerializedEngines, list[str]]:
    """Return the fastest engines that meet `criteria`, and a report line for each variant."""
    supports_plugins = plugins.is_supported(gpu.import_tensorrt())
    engines, metrics, errors = {}, {}, {}
    variants = {x.name: x for x in inputs.variants if supports_plugins or not x.uses_plugins}
    for name, variant in variants.items():
        try:
            result = isolation.run_in_subprocess(evaluate_variant, variant, criteria)
            engines[name], metrics[name] = result
        except BackendError as error:
            errors[name] = f"failed: {error}"
    fastest = max(metrics, key=lambda name: metrics[name].fps, default=None)
    report = [f"{x} graph: {(metrics | errors)[x]}{' (kept)' * (x == fastest)}" for x in variants]
    if not fastest:
        raise BackendError("; ".join(report))
    return engines[fastest], report


def evaluate_variant(
    variant: GraphVariant, criteria: AcceptanceCriteria
) -> tuple[SerializedEngines, EngineMetrics]:
    engines = build_engines(variant)
    return engines, check_engines(engines, criteria)


def build_engines(variant: GraphVariant) -> SerializedEngines:
    if variant.uses_plugins:
        plugins.register_plugins(gpu.import_tensorrt())
    machine_key = compute_sha256(f"{gpu.get_tensorrt_release()} {describe_device()}".encode())[:16]
    timing_cache_path = get_cache_directory() / "timings" / f"{machine_key}.cache"
    plans = {name: build_plan(graph, timing_cache_path) for name, graph in variant.graphs.items()}
    return SerializedEngines(plans, variant.uses_plugins)


def check_engines(engines: SerializedEngines, criteria: AcceptanceCriteria) -> EngineMetrics:
    reference, tolerances = criteria
    with ExitStack() as stack:
        runners = open_engines(engines, list(reference.graphs), max_batch_size=MAX_BATCH_SIZE)
        for runner in runners.values():
            stack.callback(runner.close)
        errors = verification.measure_errors(runners, reference).values()
        failures = [
            f"{entry}, above the tolerance of {tolerances[entry.output]:.3g}"
            for entry in errors
            if not entry.error < tolerances[entry.output]
        ]
        if failures:
            raise BackendError(
                f"the engines disagree with the FP32 reference ({'; '.join(failures)}) "
                "and were discarded; use a higher --precision"
            )
        fps = verification.measure_search_fps(runners, reference.samples)
        return EngineMetrics(max(errors).error, fps)
