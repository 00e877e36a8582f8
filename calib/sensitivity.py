"""Calibrates a model: measures its ranges, and then each layer's quantisation error."""

from collections.abc import Mapping, Sequence

import numpy as np

from edge_tracker.backends.onnxruntime import OnnxRunner
from edge_tracker.calib import quantiser
from edge_tracker.calib.calibration import Calibration, CalibrationMethod, GraphCalibration
from edge_tracker.core.signature import MAPS, MASK, TEMPLATE_GRAPH, Arrays, concatenate_batches
from edge_tracker.onnx_utils import fold_weight_aliases

# The root mean square change that all INT8 layers together may make to the outputs.
_ERROR_BUDGET = 0.013
# Each layer's trial runs the whole graph, so a large graph gets fewer samples.
_MAX_TRIAL_SAMPLES, _TRIAL_BYTES = 24, 60_000_000


def calibrate_graphs(
    graphs: Mapping[str, bytes], samples: Sequence[Arrays], method: CalibrationMethod
) -> Calibration:
    """Calibrate on `samples`, each of which is one row of the search graph's inputs."""
    calibrations = {
        name: _calibrate_graph(fold_weight_aliases(graph), samples, method)
        for name, graph in graphs.items()
        if name != TEMPLATE_GRAPH
    }
    return Calibration(method, len(samples), calibrations)


def complete_calibration(
    graph: bytes, stored: GraphCalibration, samples: Sequence[Arrays]
) -> GraphCalibration:
    """Calibrate the layers that `stored` lacks because their weights were aliases."""
    input_tensors = quantiser.find_quantisable_nodes(graph)
    layers = [layer for layer, tensor in input_tensors.items() if tensor not in stored.ranges]
    if not layers:
        return stored
    ranges = quantiser.measure_ranges(graph, samples, "minmax") | stored.ranges
    errors = measure_layer_errors(graph, ranges, samples, layers)
    # The stored layers may use the whole budget. Another half budget adds 12% to the RMS error.
    sensitive_layers = _select_sensitive_layers(errors, _ERROR_BUDGET / 2)
    return GraphCalibration(ranges, sorted(stored.sensitive_layers + sensitive_layers))


def measure_layer_errors(
    graph: bytes, ranges: Mapping[str, float], samples: Sequence[Arrays], layers: Sequence[str] = ()
) -> dict[str, float]:
    """Return the outputs' mean square change when each of `layers`, by default all, is INT8."""
    reference = _compute_outputs(graph, samples)
    quantised_graph = quantiser.quantise_graph(graph, ranges, samples[0])

    def measure_error(layer: str) -> float:
        outputs = _compute_outputs(quantiser.keep_qdq_nodes(quantised_graph, [layer]), samples)
        changes = ((outputs[name] - x) / (1 + np.abs(x)) for name, x in reference.items())
        return sum(float(np.mean(change**2)) for change in changes)

    return {x: measure_error(x) for x in layers or quantiser.find_quantisable_nodes(graph)}


def _calibrate_graph(
    graph: bytes, samples: Sequence[Arrays], method: CalibrationMethod
) -> GraphCalibration:
    ranges = quantiser.measure_ranges(graph, samples, method)
    sample_count = min(max(_TRIAL_BYTES // len(graph), 1), _MAX_TRIAL_SAMPLES)
    trial_samples = samples[:: -(-len(samples) // sample_count)]
    errors = measure_layer_errors(graph, ranges, trial_samples)
    return GraphCalibration(ranges, _select_sensitive_layers(errors, _ERROR_BUDGET))


def _select_sensitive_layers(errors: Mapping[str, float], error_budget: float) -> list[str]:
    # The layers' errors are nearly independent, so their squares add.
    layers = sorted(errors, key=errors.__getitem__)
    int8_count = np.searchsorted(np.cumsum([errors[layer] for layer in layers]), error_budget**2)
    return sorted(layers[int8_count:])


def _compute_outputs(graph: bytes, samples: Sequence[Arrays]) -> Arrays:
    runner = OnnxRunner(graph, disable_optimisation=True)
    outputs = concatenate_batches(list(map(runner.run, samples)))
    return {name: outputs[name] for name in (MAPS, MASK) if name in outputs}
