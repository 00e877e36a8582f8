"""Removes a burnt-in reticle from a template, which would otherwise match the reticle itself."""

from functools import reduce

import cv2
import numpy as np

from edge_tracker.core.crops import CropTransform, find_region
from edge_tracker.core.images import Image, drop_alpha
from edge_tracker.core.network_crops import CameraSource, CameraWindow

_MAX_REGION_SIZE = 240
_SATURATION_MARGIN = 20
# The contrast at which a line is detected, and the lower one at which the rest of it is removed.
_MIN_LINE_CONTRAST, _MIN_MASK_CONTRAST = 55, 15
# In pixels. A line is also at least this fraction of the region's size.
_MAX_LINE_WIDTH, _MIN_LINE_LENGTH, _MIN_LINE_FRACTION = 5, 9, 0.12


def remove_overlay(source: CameraSource, size: int) -> CameraSource:
    """Return `source`, or an inpainted copy of it if its crop has a reticle."""
    # Raw thermal counts have no graphics.
    if isinstance(source, int) or source.frame.dtype != np.uint8:
        return source
    frame, (x, y, x_axis, y_axis), gain = source
    left, top, right, bottom = find_region(source.transform, size)
    # The lines of a reticle are negligible beside a target as large as this.
    if max(right - left, bottom - top) > _MAX_REGION_SIZE:
        return source
    if left >= min(right, frame.shape[1]) or top >= min(bottom, frame.shape[0]):
        return source
    region = drop_alpha(frame[top:bottom, left:right])
    mask = _find_lines(region)
    if mask is None:
        return source
    inpainted = cv2.inpaint(np.ascontiguousarray(region), mask, 2, cv2.INPAINT_TELEA)
    return CameraWindow(inpainted, CropTransform(x - left, y - top, x_axis, y_axis), gain)


def _find_lines(region: Image) -> Image | None:
    """Return the mask of thin saturated lines, if they run both horizontally and vertically."""
    brightness = reduce(cv2.max, cv2.split(region))
    length = max(_MIN_LINE_LENGTH, round(_MIN_LINE_FRACTION * max(brightness.shape))) | 1
    line_kernels = np.ones((1, length), np.uint8), np.ones((length, 1), np.uint8)

    def has_lines(mask: Image) -> bool:
        return all(cv2.countNonZero(cv2.erode(mask, x, borderValue=0)) for x in line_kernels)

    for values in (brightness, cv2.bitwise_not(brightness)):
        is_saturated = cv2.threshold(values, 255 - _SATURATION_MARGIN, 1, cv2.THRESH_BINARY)[1]
        if has_lines(is_saturated):
            kernel = np.ones((_MAX_LINE_WIDTH + 2,) * 2, np.uint8)
            contrast = cv2.morphologyEx(values, cv2.MORPH_TOPHAT, kernel)
            if has_lines(is_saturated * (contrast >= _MIN_LINE_CONTRAST)):
                return is_saturated * (contrast >= _MIN_MASK_CONTRAST)
    return None
