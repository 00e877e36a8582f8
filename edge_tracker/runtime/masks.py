"""Projects a network's mask into the frame, and fits a rotated box to it."""

import cv2
import numpy as np
from numpy.typing import NDArray

from edge_tracker.core.boxes import Box, get_corners
from edge_tracker.core.crops import CropTransform, find_region
from edge_tracker.core.images import Image


def project_mask(
    probabilities: Image,
    transform: CropTransform,
    frame_shape: tuple[int, ...],
    threshold: float,
    fallback_box: Box,
) -> tuple[Image, NDArray[np.float32]]:
    """Return a frame-sized boolean mask, and the minimum-area rectangle of its largest component.

    `transform` locates `probabilities`. An empty mask gives the corners of `fallback_box`.
    """
    mask, (x, y, (scale_x, _), (_, scale_y)) = np.zeros(frame_shape[:2], bool), transform
    x, y = x - scale_x * len(probabilities) / 2, y - scale_y * len(probabilities) / 2
    left, top, right, bottom = find_region(transform, len(probabilities))
    region = mask[top:bottom, left:right]
    if region.size:
        x, y = x - left + (scale_x - 1) / 2, y - top + (scale_y - 1) / 2
        mask_to_region = np.array([[scale_x, 0, x], [0, scale_y, y]])
        region[:] = cv2.warpAffine(probabilities, mask_to_region, region.shape[::-1]) > threshold
    if not region.any():
        return mask, get_corners(fallback_box)
    contours, _ = cv2.findContours(
        region.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE
    )
    (x, y), (width, height), angle = cv2.minAreaRect(max(contours, key=cv2.contourArea))
    # A contour runs through its pixels' centres.
    rectangle = ((x + left + 0.5, y + top + 0.5), (width + 1, height + 1), angle)
    return mask, np.asarray(cv2.boxPoints(rectangle), np.float32)
