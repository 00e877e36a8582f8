"""Each benchmark's evaluation protocol, as its own toolkit implements it."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import numpy as np

from edge_tracker.core.boxes import FloatArray, compute_iou
from edge_tracker.core.errors import InputError
from edge_tracker.datasets.box_tables import is_valid_box
from edge_tracker.datasets.clip_labels import ClipLabels
from edge_tracker.evaluation.clip_results import ClipResult

_THRESHOLDS = {"success": np.linspace(0, 1, 21), "precision": np.arange(51.0)}
_GTOT_THRESHOLDS = {**_THRESHOLDS, "success": np.linspace(0, 1, 51)}
_GOT10K_THRESHOLDS = {**_THRESHOLDS, "success": np.linspace(0, 1, 101)}
_NORMALISED_THRESHOLDS = {**_THRESHOLDS, "normalised_precision": np.linspace(0, 0.5, 51)}
# These layouts have no one-pass toolkit to match.
_GENERIC_LAYOUTS = ("video", "vot", "mot")

# Returns three rows, as `_compare_boxes` does, with a column for each frame that is scored.
_Comparison = Callable[[FloatArray, ClipLabels], FloatArray]


class ClipCurves(NamedTuple):
    # For each metric, the fraction of frames that pass each threshold.
    curves: dict[str, FloatArray]
    frame_count: int
    # The measures that are a mean over frames, and have no curve.
    means: dict[str, float]


class Summary(NamedTuple):
    scores: dict[str, float]
    curves: dict[str, FloatArray]


class EvaluationProtocol(NamedTuple):
    name: str
    compare: _Comparison
    thresholds: dict[str, FloatArray] = _THRESHOLDS
    # The threshold at which precisions are reported: 20 px, and 0.2 of the box size.
    precision_index: int = 20
    # Every frame has the same weight, and not every clip.
    is_pooled: bool = False
    # GTOT needs an error strictly under the limit, and takes a trapezoid area.
    is_gtot: bool = False
    extra_measure: Literal["overlap", "state_accuracy"] | None = None

    def compute_curves(
        self, boxes: FloatArray, labels: ClipLabels, confidences: FloatArray | None = None
    ) -> ClipCurves:
        iou, *distances = self.compare(boxes, labels)
        is_within, curves = np.less if self.is_gtot else np.less_equal, {}
        divisor, means = max(len(iou), 1), {}
        for metric, values in zip(self.thresholds, (iou, *distances), strict=False):
            compare = np.greater if metric == "success" else is_within
            curves[metric] = compare(values[:, None], self.thresholds[metric]).sum(0) / divisor
        if self.extra_measure == "overlap":
            overlaps = {"ao": np.nan_to_num(iou), "sr50": iou > 0.5, "sr75": iou > 0.75}
            means = {name: float(values.sum() / divisor) for name, values in overlaps.items()}
        elif self.extra_measure == "state_accuracy":
            result = ClipResult(boxes, np.ones(len(boxes)) if confidences is None else confidences)
            means = {"state_accuracy": _compute_state_accuracy(result, labels.boxes)}
        return ClipCurves(curves, len(iou), means)


def select_protocol(targets: Sequence[ClipLabels]) -> EvaluationProtocol:
    """Return the protocol of the benchmark whose layout the clips have, or else OTB's."""
    substitutes = {"vtuav": "rgbt234", **dict.fromkeys(_GENERIC_LAYOUTS, "otb")}
    names = sorted({substitutes.get(target.layout, target.layout) for target in targets})
    if len(names) > 1:
        raise InputError(
            f"the clips have different protocols ({', '.join(names)}); "
            "evaluate each data set separately, or pass --protocol"
        )
    return PROTOCOLS[names[0]]


def average_curves(clips: Sequence[ClipCurves], protocol: EvaluationProtocol) -> ClipCurves:
    weights = [max(clip.frame_count, 1e-9) for clip in clips] if protocol.is_pooled else None
    curves = {
        metric: np.average([clip.curves[metric] for clip in clips], axis=0, weights=weights)
        for metric in protocol.thresholds
    }
    means = {
        metric: float(np.average([clip.means[metric] for clip in clips], weights=weights))
        for metric in clips[0].means
    }
    return ClipCurves(curves, sum(clip.frame_count for clip in clips), means)


def summarise_curves(clips: Sequence[ClipCurves], protocol: EvaluationProtocol) -> Summary:
    curves, _, means = average_curves(clips, protocol)
    success = curves["success"]
    area = ((success[1:] + success[:-1]) / 2 if protocol.is_gtot else success).mean()
    scores = {metric: float(curve[protocol.precision_index]) for metric, curve in curves.items()}
    return Summary(scores | {"success": float(area)} | means, curves)


def _compare_as_otb(boxes: FloatArray, labels: ClipLabels) -> FloatArray:
    compare = _compare_visible_frames if labels.layout in _GENERIC_LAYOUTS else _compare_all_frames
    return compare(boxes, labels)


def _compare_visible_frames(boxes: FloatArray, labels: ClipLabels) -> FloatArray:
    metrics = _compare_boxes(_repair_boxes(boxes, labels), labels.boxes)
    return metrics[:, is_valid_box(labels.boxes)]


def _compare_all_frames(boxes: FloatArray, labels: ClipLabels) -> FloatArray:
    """A label with NaN or any value at or under 0 fails success but passes precision."""
    metrics = _compare_boxes(_repair_boxes(boxes, labels), labels.boxes)
    return np.where((labels.boxes > 0).all(1), metrics, -1)


def _compare_as_lasot(boxes: FloatArray, labels: ClipLabels) -> FloatArray:
    """An absent frame passes no threshold, but still counts towards the clip's length."""
    return np.where(np.isnan(labels.boxes).any(1), np.nan, _compare_all_frames(boxes, labels))


def _compare_as_uav123(boxes: FloatArray, labels: ClipLabels) -> FloatArray:
    metrics = _compare_boxes(np.vstack([labels.boxes[:1], boxes[1:]]), labels.boxes)
    return metrics[:, ~np.isnan(labels.boxes).any(1)]


def _compare_as_got10k(boxes: FloatArray, labels: ClipLabels) -> FloatArray:
    """Omit the first frame and absent frames, and move both boxes into the frame."""

    def clip_boxes(boxes: FloatArray) -> FloatArray:
        if labels.frame_size is None:
            return boxes
        corners = np.clip(boxes[:, :2], 0, labels.frame_size)
        return np.hstack([corners, np.clip(boxes[:, 2:], 0, labels.frame_size - corners)])

    rows = np.flatnonzero(~np.isnan(labels.boxes).any(1))[1:]
    return _compare_boxes(clip_boxes(boxes[rows]), clip_boxes(labels.boxes[rows]))


def _compare_to_both_cameras(boxes: FloatArray, labels: ClipLabels) -> FloatArray:
    """Round the boxes, and score each frame against the better of the two cameras' labels."""
    if labels.camera_boxes is None:
        raise InputError(f"the protocol needs labels for both cameras in {labels.name}")
    boxes = np.trunc(boxes + np.copysign(0.5, boxes))  # Halves round away from zero, as in MATLAB.
    colour, thermal = (_compare_boxes(boxes, x) for x in labels.camera_boxes)
    return np.vstack([np.fmax(colour[0], thermal[0]), np.fmin(colour[1:], thermal[1:])])


def _repair_boxes(boxes: FloatArray, labels: ClipLabels) -> FloatArray:
    """As OTB does, replace the first box by its label, and an invalid box by the previous one."""
    last_valid_rows = np.maximum.accumulate(np.arange(len(boxes)) * is_valid_box(boxes))
    return np.vstack([labels.boxes[:1], boxes[1:]])[last_valid_rows]


def _compare_boxes(boxes: FloatArray, ground_truth: FloatArray) -> FloatArray:
    """Return three rows: IoU, and the centre distance in pixels and in ground-truth box sizes."""
    offsets = boxes[:, :2] - ground_truth[:, :2] + (boxes[:, 2:] - ground_truth[:, 2:]) / 2
    relative = offsets / np.maximum(ground_truth[:, 2:], 1e-9)
    return np.array([compute_iou(boxes, ground_truth), np.hypot(*offsets.T), np.hypot(*relative.T)])


def _compute_state_accuracy(result: ClipResult, ground_truth: FloatArray) -> float:
    """A frame scores its IoU or, if the target is absent, 1 for reporting no box."""
    is_reported = is_valid_box(result.boxes) & ~np.isnan(result.confidences)
    is_absent = np.isnan(ground_truth).any(1)
    iou = np.where(is_reported, compute_iou(result.boxes, ground_truth), 0)
    scores = np.where(is_absent, ~is_reported, iou)[is_absent | is_valid_box(ground_truth)]
    return float(scores.sum() / max(len(scores), 1))


PROTOCOLS = {
    protocol.name: protocol
    for protocol in (
        EvaluationProtocol("otb", _compare_as_otb),
        EvaluationProtocol(
            "gtot", _compare_to_both_cameras, _GTOT_THRESHOLDS, 5, is_pooled=True, is_gtot=True
        ),
        EvaluationProtocol("rgbt234", _compare_to_both_cameras),
        EvaluationProtocol("lasher", _compare_all_frames, _NORMALISED_THRESHOLDS),
        EvaluationProtocol("lasot", _compare_as_lasot, _NORMALISED_THRESHOLDS),
        EvaluationProtocol(
            "got10k",
            _compare_as_got10k,
            _GOT10K_THRESHOLDS,
            is_pooled=True,
            extra_measure="overlap",
        ),
        EvaluationProtocol("uav123", _compare_as_uav123),
        EvaluationProtocol("anti-uav", _compare_visible_frames, extra_measure="state_accuracy"),
    )
}
