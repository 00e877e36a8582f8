"""The VOT long-term measures, which reward a tracker for reporting that its target is absent."""

from collections.abc import Sequence

import numpy as np

from edge_tracker.core.boxes import FloatArray, compute_iou
from edge_tracker.datasets.box_tables import is_valid_box
from edge_tracker.datasets.clip_labels import ClipLabels
from edge_tracker.evaluation.clip_results import ClipResult

_METRICS = ("long_term_precision", "long_term_recall", "f_score")
_THRESHOLD_COUNT = 100


def has_absence(labels: ClipLabels) -> bool:
    """Whether the target is absent in some frame after the one that initialises the tracker."""
    is_visible = is_valid_box(labels.boxes)
    return not is_visible[is_visible.argmax() :].all()


def select_thresholds(results: Sequence[ClipResult]) -> FloatArray:
    """Return ascending confidence thresholds, with equally many frames between each two."""
    confidences = np.concatenate([result.confidences[1:] for result in results])
    confidences = confidences[np.isfinite(confidences)]
    if not len(confidences):
        return np.zeros(1)
    return np.unique(np.quantile(confidences, np.linspace(0, 1, _THRESHOLD_COUNT), method="lower"))


def compute_precision_recall(
    result: ClipResult, labels: ClipLabels, thresholds: FloatArray
) -> FloatArray:
    """Return two rows, with a column for each threshold.

    Precision is the mean IoU of the frames whose confidence reaches the threshold. Recall is their
    total IoU, divided by the number of frames in which the target is visible.
    """
    is_visible = is_valid_box(labels.boxes)
    rows = slice(is_visible.argmax() + 1, None)
    iou = np.nan_to_num(compute_iou(result.boxes, labels.boxes)) * is_visible
    is_reported = result.confidences[rows] >= thresholds[:, None]
    totals, counts = is_reported @ iou[rows], is_reported.sum(1)
    precision = np.where(counts, totals / np.maximum(counts, 1), 1)
    return np.array([precision, totals / max(is_visible[rows].sum(), 1)])


def summarise_long_term(curves: Sequence[FloatArray]) -> dict[str, float]:
    """Average the clips' curves, and return the scores at the threshold with the best F-score."""
    precision, recall = np.mean(curves, axis=0)
    f_score = 2 * precision * recall / np.maximum(precision + recall, 1e-12)
    scores = np.array([precision, recall, f_score])[:, f_score.argmax()]
    return dict(zip(_METRICS, scores.tolist(), strict=True))
