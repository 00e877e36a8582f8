"""YUV to BGR conversion: BT.601 with limited range, as OpenCV does it. csrc/pixels.cuh agrees."""

import cv2
import numpy as np

from edge_tracker.core.images import Image

_BLACK_LUMA, NEUTRAL_CHROMA = 16, 128
_COEFFICIENTS = np.array([[1.164, 2.018, 0], [1.164, -0.391, -0.813], [1.164, 0, 1.596]])
_OFFSETS = -_COEFFICIENTS @ (_BLACK_LUMA, NEUTRAL_CHROMA, NEUTRAL_CHROMA)
_MATRIX = np.column_stack([_COEFFICIENTS, _OFFSETS])


def convert_yuv_to_bgr(luma: Image, *chroma: Image) -> Image:
    """Convert uint8 or uint16 planes of one size. 16-bit values fill the high bits.

    `chroma` is U and V, as two planes or as one that interleaves them.
    """
    unit = 1 if luma.dtype == np.uint8 else 256
    luma = np.maximum(luma, luma.dtype.type(_BLACK_LUMA * unit))
    return cv2.transform(cv2.merge([luma, *chroma]), _MATRIX * (1, 1, 1, unit))
