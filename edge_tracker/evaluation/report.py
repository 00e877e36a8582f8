"""Several trackers' scores on one data set: overall, by attribute and by clip."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from edge_tracker.core.boxes import FloatArray
from edge_tracker.datasets.clip_labels import ClipLabels
from edge_tracker.evaluation import long_term
from edge_tracker.evaluation.clip_results import ClipResult
from edge_tracker.evaluation.protocols import (
    ClipCurves,
    EvaluationProtocol,
    Summary,
    average_curves,
    summarise_curves,
)

_COLUMN_TITLES = {
    "normalised_precision": "normalised",
    "ao": "AO",
    "sr50": "SR0.50",
    "sr75": "SR0.75",
    "state_accuracy": "state acc.",
    "long_term_precision": "LT prec.",
    "long_term_recall": "LT recall",
    "f_score": "F-score",
}


class Report:
    def __init__(
        self,
        targets: Sequence[ClipLabels],
        attributes: Mapping[str, list[str]],
        protocol: EvaluationProtocol,
    ) -> None:
        self._targets, self.protocol = targets, protocol
        self.clip_names = [target.name for target in targets]
        self.attributes: dict[str, list[str]] = {}
        for attribute, names in attributes.items():
            keys = set(map(str.casefold, names))
            if matches := [name for name in self.clip_names if name.casefold() in keys]:
                self.attributes[attribute] = matches
        self.has_absence = any(map(long_term.has_absence, targets))
        self._curves: dict[str, dict[str, ClipCurves]] = {}
        self._long_term_curves: dict[str, dict[str, FloatArray]] = {}
        self._metadata: dict[str, dict[str, Any]] = {}

    def add_tracker(
        self, tracker: str, results: Mapping[str, Sequence[ClipResult]], **metadata: Any
    ) -> None:
        """Score `results`, which has one or more repetitions of each clip."""
        protocol, curves, long_term_curves = self.protocol, {}, {}
        thresholds = long_term.select_thresholds([x for runs in results.values() for x in runs])
        for labels in self._targets:
            runs = results[labels.name]
            run_curves = [protocol.compute_curves(x.boxes, labels, x.confidences) for x in runs]
            curves[labels.name] = average_curves(run_curves, protocol)
            if self.has_absence:
                values = [long_term.compute_precision_recall(x, labels, thresholds) for x in runs]
                long_term_curves[labels.name] = np.mean(values, axis=0)
        self._curves[tracker], self._long_term_curves[tracker] = curves, long_term_curves
        self._metadata[tracker] = metadata

    def summarise_clips(self, clip_names: Sequence[str]) -> dict[str, Summary]:
        """Return each tracker's summary over `clip_names`."""
        summaries = {}
        for tracker, curves in self._curves.items():
            summary = summarise_curves([curves[name] for name in clip_names], self.protocol)
            if self.has_absence:
                long_term_curves = [self._long_term_curves[tracker][name] for name in clip_names]
                summary.scores.update(long_term.summarise_long_term(long_term_curves))
            summaries[tracker] = summary
        return summaries

    def convert_to_dict(self) -> dict[str, Any]:
        """Put the first tracker's scores at the top level, and every tracker's under `trackers`."""
        trackers = {
            tracker: {**x.scores, **self._metadata[tracker], "attributes": {}, "sequences": {}}
            for tracker, x in self.summarise_clips(self.clip_names).items()
        }
        sequences = {name: [name] for name in self.clip_names}
        for section, groups in (("attributes", self.attributes), ("sequences", sequences)):
            for group, clip_names in groups.items():
                for tracker, summary in self.summarise_clips(clip_names).items():
                    trackers[tracker][section][group] = summary.scores
        first_tracker = next(iter(trackers.values()))
        return {**first_tracker, "protocol": self.protocol.name, "trackers": trackers}

    def format_text(self) -> str:
        protocol, is_comparison = self.protocol, len(self._curves) > 1
        scores = next(iter(self.summarise_clips(self.clip_names[:1]).values())).scores
        metrics = [_COLUMN_TITLES.get(metric, metric) for metric in scores]
        table = [[f"{protocol.name} rules", *metrics * len(self._curves)]]
        if is_comparison:
            padding = [""] * (len(metrics) - 1)
            table.insert(0, ["", *(x for tracker in self._curves for x in (tracker, *padding))])
        for title, clip_names in (
            *((name, [name]) for name in self.clip_names),
            *((f"[{key}] {len(names)}", names) for key, names in self.attributes.items()),
            (f"{'all' if protocol.is_pooled else 'mean of'} {len(self._targets)}", self.clip_names),
        ):
            summaries = self.summarise_clips(clip_names).values()
            table.append([title, *(f"{x:.3f}" for s in summaries for x in s.scores.values())])
        lines = [format_table(table)]
        for tracker, metadata in self._metadata.items():
            if metadata:
                lines.append(f"{tracker}: " * is_comparison + _format_speed(**metadata))
        return "\n".join(lines)


def deduplicate_names(names: Sequence[str]) -> list[str]:
    """Append its position, from 1, to each name that occurs more than once."""
    numbered = [f"{n}-{i}" if names.count(n) > 1 else n for i, n in enumerate(names, 1)]
    return numbered if len(set(numbered)) == len(numbered) else deduplicate_names(numbered)


def _format_speed(fps: float, backend: str, network_precision: str) -> str:
    qualifier = "simulated " if network_precision != "fp32" and backend != "tensorrt" else ""
    return f"{fps:.0f} FPS on {backend}, in {qualifier}{network_precision.upper()}"


def format_table(rows: Sequence[Sequence[str]]) -> str:
    """Align the first column to the left, and the others to the right."""
    first_width, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return "\n".join(
        "  ".join([row[0].ljust(first_width), *map(str.rjust, row[1:], widths)]).rstrip()
        for row in rows
    )
