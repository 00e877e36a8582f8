"""Detects a featureless template region, which the network would match to any background."""

import numpy as np

from edge_tracker.core.crops import CropTransform, sample_region
from edge_tracker.core.frames import FrameView
from edge_tracker.core.images import Image

_SAMPLE_GRID_SIZE = 96
# Counts for integer pixels, and fractions of the largest magnitude for floats.
_INTEGER_ROUNDING_ERROR, _INTEGER_MAX_NOISE_RMS = 0.6, 8.0
_FLOAT_ROUNDING_ERROR, _FLOAT_MAX_NOISE_RMS = 1e-6, 1e-3
# The networks track a contrast of 2 counts, so amplitude alone cannot identify noise. An extended
# target correlates adjacent pixels, and a point target is an outlier.
_MAX_NOISE_AUTOCORRELATION, _MAX_NOISE_PEAK_TO_RMS = 0.05, 5.0


def is_planar(frame: FrameView, transform: CropTransform, size: int) -> bool:
    """Return whether a crop holds only a constant, a linear gradient or sensor noise."""
    samples = sample_region(frame, transform, size, _SAMPLE_GRID_SIZE)
    if not samples.size:
        return True
    # Channels first, so that numpy reduces along contiguous rows.
    channels = np.atleast_3d(samples).transpose(2, 0, 1).astype(np.float64, order="C")
    residual = _subtract_plane(channels)
    if frame.dtype.kind == "f":
        magnitude = float(np.abs(samples).max())
        tolerance, max_rms = _FLOAT_ROUNDING_ERROR * magnitude, _FLOAT_MAX_NOISE_RMS * magnitude
    else:
        tolerance, max_rms = _INTEGER_ROUNDING_ERROR, _INTEGER_MAX_NOISE_RMS
    return bool(np.abs(residual).max() <= tolerance) or _is_white_noise(residual, max_rms)


def _is_white_noise(residual: Image, max_rms: float) -> bool:
    rms = np.sqrt(np.square(residual).mean())
    if rms > max_rms or np.abs(residual).max() > _MAX_NOISE_PEAK_TO_RMS * rms:
        return False
    vertical_sum = (residual[:, 1:] * residual[:, :-1]).sum()
    horizontal_sum = (residual[..., 1:] * residual[..., :-1]).sum()
    autocorrelation = (vertical_sum + horizontal_sum) / (2 * residual.size * rms**2)
    return bool(autocorrelation < _MAX_NOISE_AUTOCORRELATION)


def _subtract_plane(channels: Image) -> Image:
    """Subtract each channel's least-squares plane, whose slopes are independent on a grid."""
    residual = channels - channels.mean((1, 2), keepdims=True)
    y, x = (np.arange(size) - (size - 1) / 2 for size in channels.shape[1:])
    y_slopes = residual.mean(2) @ y / (y @ y or 1)
    x_slopes = residual.mean(1) @ x / (x @ x or 1)
    return residual - np.outer(y_slopes, y)[:, :, None] - np.outer(x_slopes, x)[:, None, :]
