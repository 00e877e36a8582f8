"""Converts boxes between the two cameras' pixels. Results and scores are in colour pixels."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from edge_tracker.core.alignment import IDENTITY_ALIGNMENT, Alignment
from edge_tracker.core.boxes import FloatArray
from edge_tracker.core.errors import USER_ERRORS
from edge_tracker.datasets.clip_labels import ClipLabels
from edge_tracker.video.images import list_images, read_image_size


def has_thermal_boxes(labels: ClipLabels) -> bool:
    """Return whether `labels` has thermal boxes that are not a copy of the colour boxes."""
    boxes = labels.camera_boxes
    return boxes is not None and not np.array_equal(*boxes, equal_nan=True)


def convert_labels_to_colour(labels: ClipLabels, alignment: Alignment | None) -> ClipLabels:
    """Return `labels` for scoring, with the thermal camera's boxes in colour pixels."""
    if labels.camera_boxes is None or not has_thermal_boxes(labels):
        return labels
    alignment = alignment or IDENTITY_ALIGNMENT
    colour_size, thermal_size = map(_read_frame_size, (labels.frames_path, labels.thermal_path))
    if not colour_size or not thermal_size:  # Result files are scored without frames.
        colour_size, thermal_size = alignment.colour_size, alignment.thermal_size
    inverse = np.linalg.inv(alignment.scale_homography(colour_size, thermal_size))
    colour_boxes, thermal_boxes = labels.camera_boxes
    return replace(labels, camera_boxes=(colour_boxes, transform_boxes(thermal_boxes, inverse)))


def transform_boxes(boxes: FloatArray, homography: FloatArray) -> FloatArray:
    """Map rows of x, y, w, h. A row that marks an absent target is returned as it is.

    Each result bounds the box's inscribed ellipse, so a rolled camera does not inflate it.
    """
    if np.allclose(homography, np.eye(3), rtol=0, atol=1e-12):
        return boxes
    sizes = boxes[:, 2:]
    edge_offsets = np.array([[0, 0.5], [1, 0.5], [0.5, 0], [0.5, 1]])[:, None]
    with np.errstate(all="ignore"):
        points = (boxes[:, :2] + edge_offsets * sizes) @ homography[:, :2].T + homography[:, 2]
        left, right, top, bottom = points[..., :2] / points[..., 2:]
        new_sizes = np.hypot(right - left, bottom - top)
        transformed = np.hstack([(left + right + top + bottom) / 4 - new_sizes / 2, new_sizes])
    return np.where((sizes > 0).all(1, keepdims=True), transformed, boxes)


def _read_frame_size(directory: Path | None) -> tuple[int, int] | None:
    with suppress(*USER_ERRORS):
        return read_image_size(list_images(directory)[0]) if directory else None
    return None
