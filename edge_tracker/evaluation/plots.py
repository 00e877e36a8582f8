"""Success and precision plots, with one curve per tracker."""

import re
from collections.abc import Iterable
from io import BytesIO
from pathlib import Path

from matplotlib.figure import Figure

from edge_tracker.core.outputs import write_output
from edge_tracker.evaluation.report import Report, deduplicate_names
from edge_tracker.evaluation.result_files import encode_file_name

_X_LABELS = {
    "success": "overlap threshold",
    "precision": "centre error threshold (px)",
    "normalised_precision": "centre error threshold (box sizes)",
}


def get_plot_paths(directory: Path, groups: Iterable[str]) -> list[Path]:
    stems = deduplicate_names([encode_file_name(re.sub(r"\W", "_", group)) for group in groups])
    return [directory / f"{stem}.png" for stem in stems]


def write_plot(path: Path, report: Report, group: str, clip_names: list[str]) -> None:
    protocol, summaries = report.protocol, report.summarise_clips(clip_names)
    figure = Figure((5 * len(protocol.thresholds), 4.2), layout="constrained")
    figure.suptitle(f"{group}: {len(clip_names)} clips, {protocol.name} rules", parse_math=False)
    for index, (metric, thresholds) in enumerate(protocol.thresholds.items(), 1):
        axes = figure.add_subplot(1, len(protocol.thresholds), index, xlabel=_X_LABELS[metric])
        axes.set(ylabel=metric.replace("_", " "), xlim=(0, thresholds[-1]), ylim=(0, 1))
        axes.grid(alpha=0.3)
        lines = {name: axes.plot(thresholds, x.curves[metric])[0] for name, x in summaries.items()}
        ranking = sorted((-summary.scores[metric], name) for name, summary in summaries.items())
        labels = [f"[{-score:.3f}] {name}" for score, name in ranking]
        for text in axes.legend([lines[name] for _, name in ranking], labels).get_texts():
            text.set_parse_math(False)
    figure.savefig(buffer := BytesIO(), format="png", dpi=130)
    write_output(path, buffer.getvalue())
