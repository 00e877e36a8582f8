"""Decisions that involve several tracks: matching detections, and one track for each object."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from edge_tracker.core.boxes import Box, FloatArray, compute_iou_matrix, lerp
from edge_tracker.core.errors import InputError
from edge_tracker.tracking.search import FrameSize
from edge_tracker.tracking.track import Track

# Two boxes that overlap by more than this are on one object.
DUPLICATE_IOU = 0.5
MAX_DETECTIONS = 4096

# Each round enlarges the boxes by a factor, and matches what the earlier rounds left.
_MATCHING_ROUNDS = ((1.0, 0.3), (2.0, 0.25))
_DETECTION_WEIGHT = 0.7
_BLOCK_ROW_COUNT = 256


class Detection(NamedTuple):
    # Its row in the user's array.
    row_index: int
    box: Box
    score: float | None
    class_id: int | None


def parse_detections(values: ArrayLike, frame_size: FrameSize) -> list[Detection]:
    """Validate the user's array, clip its boxes to the frame, and drop those with no area left."""
    expected = "detections must have shape (n, 4), (n, 5) or (n, 6): x, y, w, h, score, class"
    try:
        rows = np.asarray(values, np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{expected}; {error}") from None
    if rows.shape[:1] == (0,):
        return []
    if rows.ndim != 2 or rows.shape[1] not in (4, 5, 6):
        raise InputError(f"{expected}; got shape {rows.shape}")
    if len(rows) > MAX_DETECTIONS:
        raise InputError(f"a frame has at most {MAX_DETECTIONS} detections; got {len(rows)}")
    is_valid = np.isfinite(rows).all(1) & (rows[:, 2:4] >= 0).all(1)
    is_valid &= (rows[:, 5:] == rows[:, 5:].round()).all(1)
    if not is_valid.all():
        index = int(is_valid.argmin())
        raise InputError(
            f"detections[{index}] must be finite, with no negative size and an integer class; "
            f"got {rows[index].tolist()}"
        )
    detections = []
    for index, (x, y, width, height, *extras) in enumerate(rows.tolist()):
        left, top = max(x, 0.0), max(y, 0.0)
        box = left, top, min(x + width, frame_size[0]) - left, min(y + height, frame_size[1]) - top
        if min(box[2:]) > 0:
            score, class_id = (*extras, None, None)[:2]
            detections.append(
                Detection(index, box, score, None if class_id is None else int(class_id))
            )
    return detections


def match_detections(
    tracks: Sequence[Track], class_ids: Sequence[int | None], detections: Sequence[Detection]
) -> dict[int, Detection]:
    """Return the detection of each track index that has one. Different classes never match."""
    # Deferred, because importing scipy would slow every start-up.
    from scipy.optimize import linear_sum_assignment

    matches: dict[int, Detection] = {}
    track_boxes = np.array([track.predicted_box for track in tracks]).reshape(-1, 4)
    detection_boxes = np.array([detection.box for detection in detections]).reshape(-1, 4)
    # An unknown class becomes NaN, which differs from no class.
    classes = np.array(class_ids, float), np.array([x.class_id for x in detections], float)
    is_allowed = ~(np.abs(np.subtract.outer(*classes)) > 0)
    for factor, min_iou in _MATCHING_ROUNDS:
        iou = compute_iou_matrix(_enlarge(track_boxes, factor), _enlarge(detection_boxes, factor))
        iou *= is_allowed & (iou >= min_iou)
        for row, column in zip(*linear_sum_assignment(iou, maximize=True), strict=True):
            if iou[row, column]:
                matches[int(row)] = detections[column]
                is_allowed[row] = is_allowed[:, column] = False
    return matches


def fuse_detection(track: Track, detection: Detection) -> Box:
    """Return the corrected box. Both boxes are noisy, so two that agree are averaged."""
    iou = compute_iou_matrix([track.box], [detection.box])[0, 0]
    if track.status == "lost" or iou < DUPLICATE_IOU:
        return detection.box
    x, y, width, height = lerp(
        np.array(track.box), np.array(detection.box), _DETECTION_WEIGHT
    ).tolist()
    return x, y, width, height


def find_duplicates(boxes: Sequence[Box], groups: Sequence[Hashable]) -> list[int]:
    """Return the indices of the boxes on the object of an earlier box from another group."""
    array, duplicates = np.array(boxes), set[int]()
    for start in range(0, len(array), _BLOCK_ROW_COUNT):
        stop = start + _BLOCK_ROW_COUNT
        is_overlapping = compute_iou_matrix(array[start:stop], array[:stop]) > DUPLICATE_IOU
        for row, column in np.argwhere(np.tril(is_overlapping, start - 1)).tolist():
            if column not in duplicates and groups[start + row] != groups[column]:
                duplicates.add(start + row)
    return sorted(duplicates)


def _enlarge(boxes: FloatArray, factor: float) -> FloatArray:
    return np.hstack([boxes[:, :2] - boxes[:, 2:] * (factor - 1) / 2, boxes[:, 2:] * factor])
