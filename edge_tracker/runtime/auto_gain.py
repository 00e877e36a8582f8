"""Automatic gain control: maps 16-bit and float pixels to uint8, by the range around a target."""

import math

import cv2
import numpy as np

from edge_tracker.core.boxes import lerp
from edge_tracker.core.crops import CropTransform, find_region, sample_region
from edge_tracker.core.frames import FrameView
from edge_tracker.core.network_crops import UNIT_GAIN, Gain

_SAMPLE_GRID_SIZE = 72
_HEADROOM = 0.1
# The target's own range omits this fraction at each end. Other values may extend it by this
# multiple on each side, and are clipped beyond that.
_CORE_OUTLIER_FRACTION, _MAX_RANGE_EXTENSION = 0.12, 1.5
# The range widens quickly, so that nothing stays clipped, and narrows slowly, so that the noise
# of an empty region is not amplified.
_WIDENING_RATE, _NARROWING_RATE = 0.5, 0.03


class AutoGain:
    """One camera's range of values, smoothed over time. uint8 frames pass unchanged."""

    def __init__(self, value_range: tuple[float, float] | None = None) -> None:
        self._range = value_range

    def update_range(self, frame: FrameView, transform: CropTransform, size: int) -> None:
        """Move the range towards the values in a crop. Call it once a frame."""
        measured_range = _measure_range(frame, transform, size)
        if not measured_range:
            return
        (low, high), (old_low, old_high) = measured_range, self._range or measured_range
        if low > old_high or high < old_low:  # The camera has changed its offset.
            old_low, old_high = low, high
        self._range = (
            lerp(old_low, low, _WIDENING_RATE if low < old_low else _NARROWING_RATE),
            lerp(old_high, high, _WIDENING_RATE if high > old_high else _NARROWING_RATE),
        )

    def fit_to_region(self, frame: FrameView, transform: CropTransform, size: int) -> "AutoGain":
        """Return a new gain for a distant region, whose values may be outside this range.

        Its range is no narrower than this one, so the noise of an empty region is not amplified.
        """
        measured_range = _measure_range(frame, transform, size)
        if not measured_range:
            return AutoGain(self._range)
        (low, high), (old_low, old_high) = measured_range, self._range or measured_range
        padding = max((old_high - old_low) - (high - low), 0) / 2
        return AutoGain((low - padding, high + padding))

    def get_gain(self, frame: FrameView) -> Gain:
        if frame.dtype == np.uint8:
            return UNIT_GAIN
        low, high = self._range or (0.0, 0.0)
        extent = (high - low) * (1 + 2 * _HEADROOM) or 1.0
        return Gain((low + high - extent) / 2, extent)


def _measure_range(
    frame: FrameView, transform: CropTransform, size: int
) -> tuple[float, float] | None:
    """Return the range of values under a crop: None for uint8, or if no pixel is finite."""
    if frame.dtype == np.uint8:
        return None
    samples = sample_region(frame, transform, size, _SAMPLE_GRID_SIZE)
    if not samples.size:
        return None
    filtered = cv2.medianBlur(samples, 3)  # Ignores dead pixels.
    # On a constant background, the median would also remove a target of a few pixels.
    values = filtered if np.ptp(filtered) > 0 else samples
    # A hot object or a telemetry row must not take the range from the target at the centre.
    (height, width), (x, y) = values.shape[:2], (transform.x, transform.y)
    left, top, right, bottom = find_region(transform, size)
    column = min(max(int(width * (x - left) / (min(right, frame.shape[1]) - left)), 0), width - 1)
    row = min(max(int(height * (y - top) / (min(bottom, frame.shape[0]) - top)), 0), height - 1)
    radius = max(height, width) // 5
    core = values[
        max(row - radius, 0) : row + radius + 1, max(column - radius, 0) : column + radius + 1
    ]
    ordered, centre = np.sort(core, axis=None), values[row, column]
    margin = int(_CORE_OUTLIER_FRACTION * len(ordered))
    core_low = min(float(ordered[margin]), float(centre.min()))
    core_high = max(float(ordered[-1 - margin]), float(centre.max()))
    limit = _MAX_RANGE_EXTENSION * (core_high - core_low) or math.inf
    return max(float(values.min()), core_low - limit), min(float(values.max()), core_high + limit)
