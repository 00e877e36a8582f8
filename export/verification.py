"""Compares every row of every output with the FP32 graphs, at each batch size that is run.

A near tie can flip the arg-max, after which a correct engine reports another box and mask. So
`result` and `place` are compared with the FP32 decoding of the engine's own `maps`, and `mask`
with the FP32 mask at the engine's own `place`.
"""

import statistics
from collections.abc import Iterator, Mapping
from functools import cached_property
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray

from edge_tracker.backends.runner import Runners
from edge_tracker.calib.samples import SampleBatch, create_sample_inputs
from edge_tracker.core import signature
from edge_tracker.core.signature import MAPS, MASK, MASK_CENTRE, TEMPLATE, TEMPLATE_GRAPH, Arrays
from edge_tracker.export.numpy_runner import NumpyRunner
from edge_tracker.onnx_utils import extract_subgraph

# In the units of `_compute_error`. A GPU runs FP32 convolutions as TF32, which rounds as FP16 does.
GPU_TOLERANCE = 0.08
EXPORT_TOLERANCE = 1e-3

# Centre x, centre y, width and height in pixels, then the score.
_RESULT_UNITS = np.array([8, 8, 8, 8, 0.25])
# Cells tie if their ranks differ by less than this fraction of the ranks' range.
_TIE_MARGIN, _MAX_TIED_CELLS = 0.01, 32
_MAX_TIMED_RUNS, _MAX_TIMED_SECONDS = 200, 2.0


class ReferenceOutputs(NamedTuple):
    """The FP32 graphs, and each one's outputs for `samples`."""

    graphs: Mapping[str, bytes]
    samples: SampleBatch
    outputs: Mapping[str, Arrays]


class OutputError(NamedTuple):
    """The error in one row of one output."""

    error: float
    graph: str
    output: str
    batch_size: int
    row_index: int

    def __str__(self) -> str:
        return (
            f"{self.output} of the {self.graph} graph has error {self.error:.3g} "
            f"in row {self.row_index} at batch size {self.batch_size}"
        )


def compute_reference(
    graphs: Mapping[str, bytes], samples: SampleBatch, runners: Runners | None = None
) -> ReferenceOutputs:
    """Run each sample alone, by default without ONNX Runtime."""
    runners = runners or {name: NumpyRunner(onnx.load_from_string(graphs[name])) for name in graphs}
    inputs = create_sample_inputs(runners, samples)
    outputs: dict[str, Arrays] = {TEMPLATE_GRAPH: {TEMPLATE: inputs[TEMPLATE]}}
    rows = signature.split_batch(inputs)
    for name in graphs.keys() - {TEMPLATE_GRAPH}:
        outputs[name] = signature.concatenate_batches(list(map(runners[name].run, rows)))
    return ReferenceOutputs(graphs, samples, outputs)


def measure_errors(runners: Runners, reference: ReferenceOutputs) -> dict[str, OutputError]:
    """Return the largest error in each output, by the output's name."""
    return {entry.output: entry for entry in sorted(_compare_graphs(runners, reference))}


def measure_search_fps(runners: Runners, samples: SampleBatch) -> float:
    """Return the search graph's calls per second for one target, from the median call."""
    inputs = signature.slice_batch(create_sample_inputs(runners, samples), 0)
    durations: list[float] = []
    while len(durations) < _MAX_TIMED_RUNS and sum(durations) < _MAX_TIMED_SECONDS:
        start_time = perf_counter()
        runners[signature.SEARCH_GRAPH].run(inputs)
        durations.append(perf_counter() - start_time)
    return 1 / statistics.median(durations)


def _compare_graphs(runners: Runners, reference: ReferenceOutputs) -> Iterator[OutputError]:
    inputs = create_sample_inputs(runners, reference.samples)
    templates = reference.outputs[TEMPLATE_GRAPH][TEMPLATE]
    channel_scale = _compute_channel_scale(templates)
    for actual, expected in zip(inputs[TEMPLATE], templates, strict=True):
        error = _compute_error(actual, expected, channel_scale + np.abs(expected))
        yield OutputError(error, TEMPLATE_GRAPH, TEMPLATE, 1, 0)
    reference_inputs = {**inputs, **dict.fromkeys(signature.TEMPLATE_INPUTS, templates)}
    for name in sorted(runners.keys() - {TEMPLATE_GRAPH}):
        comparator = _SearchComparator(reference, name, reference_inputs)
        for indices in _list_batches(len(reference.samples.box_size)):
            outputs = runners[name].run({key: array[indices] for key, array in inputs.items()})
            for row_index, sample_index in enumerate(indices):
                row = signature.slice_batch(outputs, row_index)
                for output, error in comparator.compare_row(row, sample_index).items():
                    yield OutputError(error, name, output, len(indices), row_index)


def _list_batches(sample_count: int) -> list[list[int]]:
    """Return sample indices for each power of two, to which the TensorRT runner pads a batch.

    A row holds a different sample in each batch, so an output that is left unwritten is detected.
    """
    powers = range((sample_count - 1).bit_length() + 1)
    sizes = [min(1 << power, sample_count) for power in powers]
    return [[(size - 1 + row) % sample_count for row in range(size)] for size in sizes]


class _SearchComparator:
    """Compares one row of a search or segment graph's outputs with the reference."""

    def __init__(self, reference: ReferenceOutputs, graph_name: str, inputs: Arrays) -> None:
        self._inputs, self._expected = inputs, reference.outputs[graph_name]
        self._model = model = onnx.load_from_string(reference.graphs[graph_name])
        arg_max = next(node for node in model.graph.node if node.op_type == "ArgMax")
        self._ranks_name, self._peak_name = arg_max.input[0], arg_max.output[0]
        decoded_names = [x for x in (signature.RESULT, MASK_CENTRE) if x in self._expected]
        ranking_names = [self._ranks_name, self._peak_name]
        self._ranker = NumpyRunner(extract_subgraph(model, [MAPS], ranking_names))
        self._decoder = NumpyRunner(extract_subgraph(model, [MAPS, self._peak_name], decoded_names))

    @cached_property
    def _segmenter(self) -> NumpyRunner:
        return NumpyRunner(extract_subgraph(self._model, [MASK_CENTRE], [MASK]))

    def compare_row(self, actual: Arrays, sample_index: int) -> dict[str, float]:
        inputs = signature.slice_batch(self._inputs, sample_index)
        expected = signature.slice_batch(self._expected, sample_index)
        if invalid_names := [name for name in actual if not np.isfinite(actual[name]).all()]:
            return dict.fromkeys(invalid_names, np.inf)
        errors = self._compare_decoding(actual, {**inputs, MAPS: actual[MAPS]})
        maps = expected[MAPS]
        errors[MAPS] = _compute_error(actual[MAPS], maps, 1 + np.abs(maps))
        if MASK in expected:
            mask = expected[MASK]
            if not np.array_equal(actual[MASK_CENTRE], expected[MASK_CENTRE]):
                mask = self._segmenter.run({**inputs, MASK_CENTRE: actual[MASK_CENTRE]})[MASK]
            errors[MASK] = _compute_error(actual[MASK], mask, 1)
        return errors

    def _compare_decoding(self, actual: Arrays, inputs: Arrays) -> dict[str, float]:
        """Return the errors against the closest of the cells that tie for the arg-max."""
        ranking = self._ranker.run(inputs)
        ranks, peak = ranking[self._ranks_name].ravel(), ranking[self._peak_name]
        tied_cells = np.flatnonzero(~(ranks < ranks.max() - _TIE_MARGIN * np.ptp(ranks)))
        tied_cells = tied_cells[np.argsort(-ranks[tied_cells], kind="stable")[:_MAX_TIED_CELLS]]

        def compare_cell(cell: np.intp) -> dict[str, float]:
            decoded = self._decoder.run({**inputs, self._peak_name: np.full_like(peak, cell)})
            return {
                name: _compute_error(actual[name], array, _RESULT_UNITS[: array.shape[1]])
                for name, array in decoded.items()
            }

        return min(map(compare_cell, tied_cells), key=lambda errors: max(errors.values()))


def _compute_channel_scale(templates: NDArray[Any]) -> NDArray[Any]:
    """Return each channel's peak magnitude, as these span orders of magnitude in one template."""
    peaks = np.abs(templates).max((0, *range(2, templates.ndim)), keepdims=True)[0]
    return np.maximum(peaks, max(0.01 * peaks.max(), 1e-6))


def _compute_error(actual: NDArray[Any], expected: NDArray[Any], scale: Any) -> float:
    error = float((np.abs(actual - expected) / scale).max())
    return error if np.isfinite(error) else np.inf
