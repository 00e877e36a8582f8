"""Boxes are (x, y, width, height) in pixels. Pixel i covers the interval from i to i + 1."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from edge_tracker.core.errors import InputError

Box = tuple[float, float, float, float]
FloatArray = NDArray[np.float64]


def get_centre(box: Box) -> tuple[float, float]:
    return box[0] + box[2] / 2, box[1] + box[3] / 2


def create_centred_box(x: float, y: float, width: float, height: float) -> Box:
    return x - width / 2, y - height / 2, width, height


def compute_bounding_box(points: NDArray[Any]) -> Box:
    """Return the axis-aligned box around an (n, 2) array of points."""
    (left, top), (right, bottom) = points.min(0).tolist(), points.max(0).tolist()
    return left, top, right - left, bottom - top


def get_corners(box: Box) -> NDArray[np.float32]:
    """Return the corners clockwise from the top left."""
    x, y, width, height = box
    return np.array([[x, y], [x + width, y], [x + width, y + height], [x, y + height]], np.float32)


def compute_context_size(width: float, height: float) -> float:
    """Return the size of the square that a template covers: the box and its context (SiamFC)."""
    margin = (width + height) / 2
    return math.sqrt((width + margin) * (height + margin))


def validate_box(box: Sequence[float], frame_width: int, frame_height: int) -> Box:
    """Return `box` clipped to the frame. Raise InputError if no part of it is inside."""
    try:
        x, y, width, height = (float(value) for value in box)
    except (TypeError, ValueError):
        raise InputError(f"box must be four numbers: x, y, width, height; got {box!r}") from None
    text = f"{x:g},{y:g},{width:g},{height:g}"
    if not all(map(math.isfinite, (x, y, width, height))):
        raise InputError(f"box {text} is not finite")
    if width <= 0 or height <= 0:
        raise InputError(f"box {text} needs a positive width and height")
    left, top = max(x, 0.0), max(y, 0.0)
    right, bottom = min(x + width, frame_width), min(y + height, frame_height)
    if right <= left or bottom <= top:
        raise InputError(f"box {text} lies outside the {frame_width}x{frame_height} frame")
    return left, top, right - left, bottom - top


def compute_iou(first_boxes: ArrayLike, second_boxes: ArrayLike) -> FloatArray:
    """Return the intersection over union of two (n, 4) arrays of boxes, row by row."""
    first: Any = np.asarray(first_boxes)  # mypy takes minutes over the inferred types.
    second: Any = np.asarray(second_boxes)
    end = np.minimum(first[..., :2] + first[..., 2:], second[..., :2] + second[..., 2:])
    intersection = np.clip(end - np.maximum(first[..., :2], second[..., :2]), 0, None).prod(-1)
    union = first[..., 2:].prod(-1) + second[..., 2:].prod(-1) - intersection
    return np.clip(intersection / np.maximum(union, 1e-12), 0, 1)


def compute_iou_matrix(first_boxes: ArrayLike, second_boxes: ArrayLike) -> FloatArray:
    """Return the IoU of each of n boxes with each of m boxes, as an (n, m) array."""
    first: Any = np.asarray(first_boxes)
    return compute_iou(first[:, None], second_boxes)


def compute_box_iou(first: Box, second: Box) -> float:
    """Return the IoU of two boxes, without the overhead of numpy."""
    width = min(first[0] + first[2], second[0] + second[2]) - max(first[0], second[0])
    height = min(first[1] + first[3], second[1] + second[3]) - max(first[1], second[1])
    if width <= 0 or height <= 0:
        return 0.0
    return width * height / (first[2] * first[3] + second[2] * second[3] - width * height)


def lerp(start: Any, end: Any, weight: Any) -> Any:
    return start + weight * (end - start)
