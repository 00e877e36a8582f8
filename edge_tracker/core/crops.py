"""The affine crop that training, verification and tracking share."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from edge_tracker.core.frames import FrameView
from edge_tracker.core.images import Image, drop_alpha

PADDING_VALUE = 114
# Above this many frame pixels to a crop pixel, a crop is supersampled to prevent aliasing.
_MAX_UNFILTERED_SCALE = 1.5


class CropTransform(NamedTuple):
    """A square crop's centre in the frame, and the frame vectors of its two unit axes."""

    x: float
    y: float
    x_axis: tuple[float, float]
    y_axis: tuple[float, float]

    @classmethod
    def from_scale(cls, x: float, y: float, scale: float) -> "CropTransform":
        """Return an axis-aligned transform with `scale` frame pixels to a crop pixel."""
        return cls(x, y, (scale, 0.0), (0.0, scale))

    @classmethod
    def snap_to_pixels(cls, x: float, y: float, scale: float, size: int) -> "CropTransform":
        """Like `from_scale`, but a supersampled crop gets whole pixels, which is twice as fast."""
        if scale <= _MAX_UNFILTERED_SCALE:
            return cls.from_scale(x, y, scale)
        radius = math.ceil(scale * size / 2)
        return cls.from_scale(round(x), round(y), 2 * radius / size)

    @property
    def scale(self) -> float:
        """Frame pixels to a crop pixel, for an axis-aligned transform."""
        return self.x_axis[0]


def find_region(transform: CropTransform, size: int) -> tuple[int, int, int, int]:
    """Return the left, top, right and bottom of the pixels under a crop, each at least 0."""
    x, y, (xx, xy), (yx, yy) = transform
    radius_x = (abs(xx) + abs(yx)) * size / 2 + 1
    radius_y = (abs(xy) + abs(yy)) * size / 2 + 1
    left, top = max(math.floor(x - radius_x), 0), max(math.floor(y - radius_y), 0)
    right, bottom = max(math.ceil(x + radius_x), 0), max(math.ceil(y + radius_y), 0)
    return left, top, right, bottom


def sample_region(
    frame: FrameView, transform: CropTransform, size: int, max_grid_size: int
) -> Image:
    """Return a float32 grid of the pixels under a crop, without alpha.

    Non-finite pixels take a finite pixel's value. The grid is empty if there is none.
    """
    left, top, right, bottom = find_region(transform, size)
    height, width = min(bottom, frame.shape[0]) - top, min(right, frame.shape[1]) - left
    stride = math.ceil(max(height, width, 1) / max_grid_size)
    samples = drop_alpha(frame[top:bottom:stride, left:right:stride]).astype(np.float32)
    is_finite = np.isfinite(samples)
    if not is_finite.any():
        return samples[:0]
    if not is_finite.all():
        samples[~is_finite] = samples[is_finite][0]
    return samples


def get_supersampling(transform: CropTransform) -> int:
    return 2 if math.hypot(*transform.x_axis) > _MAX_UNFILTERED_SCALE else 1


def find_resize_origin(
    frame_shape: tuple[int, ...], transform: CropTransform, size: int
) -> tuple[int, int] | None:
    """If a crop covers a square of whole pixels inside the frame, return its left and top."""
    extent = round(transform.scale * size)
    x, y = round(transform.x - extent / 2), round(transform.y - extent / 2)
    square = (x + extent / 2, y + extent / 2, (extent / size, 0.0), (0.0, extent / size))
    is_inside = 0 <= x <= frame_shape[1] - extent and 0 <= y <= frame_shape[0] - extent
    return (x, y) if is_inside and transform == square else None


def crop_image(
    frame: FrameView,
    transform: CropTransform,
    size: int,
    *,
    padding_value: float = PADDING_VALUE,
    as_float: bool = False,
) -> Image:
    """Return a `size` by `size` crop: float32 if `as_float` or if the frame is not uint8.

    Only the pixels under the crop are read, so the cost does not depend on the frame's size.
    """
    left, top, right, bottom = find_region(transform, size)
    region = frame[top:bottom, left:right]
    if as_float or region.dtype != np.uint8:
        region = region.astype(np.float32, copy=False)
    if region.size == 0:
        return np.full((size, size, *frame.shape[2:]), padding_value, region.dtype)

    centre_x, centre_y, (xx, xy), (yx, yy) = transform
    supersampling = get_supersampling(transform)
    warp_size = size * supersampling, size * supersampling
    if supersampling == 2 and (origin := find_resize_origin(frame.shape, transform, size)):
        (x, y), extent = origin, round(xx * size)
        warped = cv2.resize(region[y - top :, x - left :][:extent, :extent], warp_size)
    else:
        start = (1 / supersampling - size) / 2
        crop_to_region = np.array(
            [
                [xx / supersampling, yx / supersampling, centre_x - left - 0.5 + (xx + yx) * start],
                [xy / supersampling, yy / supersampling, centre_y - top - 0.5 + (xy + yy) * start],
            ]
        )
        flags, border = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, (padding_value,) * 4
        warped = cv2.warpAffine(region, crop_to_region, warp_size, flags=flags, borderValue=border)
    if supersampling == 1:
        return warped
    return cv2.resize(warped, (size, size), interpolation=cv2.INTER_AREA)
