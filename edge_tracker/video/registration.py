"""Estimates the homography between a colour camera and a thermal camera."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np

from edge_tracker.core.alignment import Alignment
from edge_tracker.core.boxes import FloatArray
from edge_tracker.core.errors import InputError
from edge_tracker.core.images import Image, convert_to_grey, convert_to_uint8

_Size = tuple[int, int]

_COARSE_WIDTH, _COARSE_FRAME_COUNT, _FINE_SIZE = 112, 3, 400
# The thermal view's width relative to the colour view's, and its roll in degrees.
_ZOOMS, _ROLLS = np.geomspace(0.35, 1.9, 35), (-6, -3, 0, 3, 6)
_PATCH_SIZE, _SEARCH_RADII, _INLIER_THRESHOLD = 48, (14, 8, 5, 3), 1.5
_MIN_INLIER_COUNT, _MIN_INLIER_FRACTION = 12, 0.4
_MAX_POINT_ERROR = 0.02  # In thermal frame widths.


class HomographyFit(NamedTuple):
    alignment: Alignment
    match_count: int
    rms_error: float  # In thermal pixels.


def align_points(points: FloatArray, colour_size: _Size, thermal_size: _Size) -> HomographyFit:
    """Fit to rows of x, y in the colour frame and x, y in the thermal frame."""
    if len(points) < 4:
        raise InputError(f"a homography needs 4 pairs of points or more; got {len(points)}")
    is_inside = ((points >= 0) & (points <= (*colour_size, *thermal_size))).all(1)
    if not is_inside.all():
        raise InputError(
            f"pair {is_inside.argmin() + 1} has a point outside its frame; "
            "a row is x, y, thermal x, thermal y"
        )
    colour, thermal = points[:, :2] + 0.5, points[:, 2:] + 0.5
    spread = min(np.linalg.svd(x - x.mean(0))[1][1] for x in (colour, thermal))
    matrix: Image = cv2.findHomography(colour, thermal)[0]
    if matrix is None or spread < 2:
        raise InputError("the points lie on a line; spread them over the frame")
    errors = _compute_errors(matrix, colour, thermal)
    if errors.max() > _MAX_POINT_ERROR * thermal_size[0]:
        raise InputError(
            f"the points do not fit one homography; pair {errors.argmax() + 1} has the largest "
            f"error, {errors.max():.0f} px"
        )
    return _create_fit(matrix, errors, colour_size, thermal_size)


def align_frames(pairs: Sequence[tuple[Image, Image]]) -> HomographyFit:
    """Fit to simultaneous frames by edge orientation, which both modalities preserve."""
    colours = [convert_to_grey(convert_to_uint8(colour)) for colour, _ in pairs]
    thermals = [convert_to_grey(convert_to_uint8(thermal)) for _, thermal in pairs]
    if len({x.shape for x in colours}) > 1 or len({x.shape for x in thermals}) > 1:
        raise InputError("a camera's frames change size")
    if (min_size := min(*colours[0].shape, *thermals[0].shape)) < _PATCH_SIZE:
        raise InputError(f"frames must be at least {_PATCH_SIZE} px wide and high; got {min_size}")
    stride = math.ceil(len(pairs) / _COARSE_FRAME_COUNT)
    matrix = _estimate_similarity(colours[::stride], thermals[::stride])
    # Refine in the thermal view, which is usually the narrower.
    scale = _FINE_SIZE / max(thermals[0].shape)
    to_fine, size = np.diag([scale, scale, 1]), _scale_size(thermals[0], scale)
    thermal_edges = [_compute_edges(_warp_image(x, to_fine, size)) for x in thermals]
    for radius in _SEARCH_RADII:
        warp = to_fine @ matrix
        coverage = _warp_image(np.full_like(colours[0], 255), warp, size, cv2.BORDER_CONSTANT)
        colour_edges = [_compute_edges(_warp_image(x, warp, size)) for x in colours]
        source, destination = _match_patches(colour_edges, thermal_edges, coverage == 255, radius)
        update, errors = None, np.zeros(0)
        if len(source) >= _MIN_INLIER_COUNT:
            update = cv2.findHomography(source, destination, cv2.USAC_MAGSAC, _INLIER_THRESHOLD)[0]
            errors = errors if update is None else _compute_errors(update, source, destination)
        errors = errors[errors <= _INLIER_THRESHOLD]
        # In the last, narrow searches, random matches are inliers too, so test a wide one.
        min_fraction = _MIN_INLIER_FRACTION if radius == _SEARCH_RADII[1] else 0
        if update is None or len(errors) < max(_MIN_INLIER_COUNT, min_fraction * len(source)):
            raise InputError(
                "the two cameras have too few matching edges to be aligned; "
                "record a scene with more structure, or pass --points"
            )
        matrix = np.linalg.inv(to_fine) @ update @ warp
    return _create_fit(matrix, errors / scale, colours[0].shape[::-1], thermals[0].shape[::-1])


def _estimate_similarity(colours: list[Image], thermals: list[Image]) -> FloatArray:
    """Return the zoom, roll and shift from colour to thermal that aligns the most edges."""
    scale = _COARSE_WIDTH / colours[0].shape[1]
    to_coarse, size = np.diag([scale, scale, 1]), _scale_size(colours[0], scale)
    colour_edges = [_compute_edges(_warp_image(x, to_coarse, size)) for x in colours]
    margin = _COARSE_WIDTH // 4
    best_peak, best_matrix = -math.inf, np.eye(3)
    for zoom, roll in itertools.product(_ZOOMS, _ROLLS):
        scale = zoom * _COARSE_WIDTH / thermals[0].shape[1]
        width, height = _scale_size(thermals[0], scale)
        rotation = cv2.getRotationMatrix2D((width / 2, height / 2), roll, 1)
        warp = np.vstack([rotation, [0, 0, 1]]) @ np.diag([scale, scale, 1])
        pad_x, pad_y = margin + max(width - size[0], 0), margin + max(height - size[1], 0)
        scores: Any = sum(
            cv2.matchTemplate(
                cv2.copyMakeBorder(edges, pad_y, pad_y, pad_x, pad_x, cv2.BORDER_CONSTANT),
                _compute_edges(_warp_image(thermal, warp, (width, height))),
                cv2.TM_CCORR,
            )
            for edges, thermal in zip(colour_edges, thermals, strict=True)
        )
        # Long straight edges give broad ridges at any zoom; a true match gives a sharp peak.
        peaks = scores - cv2.GaussianBlur(scores, (0, 0), 3)
        _, peak, _, (x, y) = cv2.minMaxLoc(peaks / math.sqrt(min(width * height, math.prod(size))))
        if peak > best_peak:
            shift = np.array([[1, 0, pad_x - x], [0, 1, pad_y - y], [0, 0, 1]])
            best_peak, best_matrix = peak, np.linalg.inv(warp) @ shift @ to_coarse
    return best_matrix


def _match_patches(colours: list[Image], thermals: list[Image], mask: Image, radius: int) -> Image:
    """Return the centres of the colour patches inside `mask`, and of their thermal matches."""
    matches, size = [], _PATCH_SIZE
    starts = (range(radius, length - size - radius + 1, size // 2) for length in mask.shape)
    for top, left in itertools.product(*starts):
        patch = np.s_[top : top + size, left : left + size]
        window = np.s_[top - radius : top + size + radius, left - radius : left + size + radius]
        if not mask[patch].all():
            continue
        scores: Any = sum(
            cv2.matchTemplate(thermal[window], colour[patch], cv2.TM_CCORR_NORMED)
            for colour, thermal in zip(colours, thermals, strict=True)
        )
        _, peak, _, (x, y) = cv2.minMaxLoc(scores)
        if 0 < x < 2 * radius and 0 < y < 2 * radius and peak > 0.15 * len(colours):
            shift = _interpolate_peak(scores[y], x), _interpolate_peak(scores[:, x], y)
            centre = np.array([left, top]) + size / 2
            matches.append([centre, centre + shift - radius])
    return np.reshape(matches, (-1, 2, 2)).transpose(1, 0, 2)


def _compute_edges(image: Image) -> Image:
    """Return normalised gradients with doubled angles, which are invariant to polarity."""
    blurred = cv2.GaussianBlur(image.astype(np.float32), (0, 0), 0.8)
    x, y = cv2.Sobel(blurred, -1, 1, 0), cv2.Sobel(blurred, -1, 0, 1)
    energy = x * x + y * y
    return np.dstack([x * x - y * y, 2 * x * y]) / (energy + energy.mean() / 2 + 1)[..., None]


def _warp_image(
    image: Image, matrix: Image, size: _Size, border: int = cv2.BORDER_REPLICATE
) -> Image:
    scale = min(math.sqrt(abs(np.linalg.det(matrix[:2, :2] / matrix[2, 2]))), 1)
    resized = cv2.resize(image, _scale_size(image, scale), interpolation=cv2.INTER_AREA)
    scale_y, scale_x = np.divide(image.shape, resized.shape)
    # OpenCV's coordinates are of pixel centres.
    half_pixel = np.array([[1, 0, 0.5], [0, 1, 0.5], [0, 0, 1]])
    centred = np.linalg.inv(half_pixel) @ matrix @ np.diag([scale_x, scale_y, 1]) @ half_pixel
    return cv2.warpPerspective(resized, centred, size, borderMode=border)


def _scale_size(image: Image, scale: float) -> _Size:
    return max(round(image.shape[1] * scale), 1), max(round(image.shape[0] * scale), 1)


def _interpolate_peak(values: Image, index: int) -> float:
    """Return the position of the vertex of the parabola through the 3 `values` around `index`."""
    before, middle, after = values[index - 1 : index + 2].tolist()
    return index + (after - before) / (2 * (2 * middle - before - after) + 1e-9)


def _compute_errors(matrix: Image, source: FloatArray, destination: FloatArray) -> FloatArray:
    return np.linalg.norm(cv2.perspectiveTransform(source[None], matrix)[0] - destination, axis=1)


def _create_fit(
    matrix: Image, errors: Image, colour_size: _Size, thermal_size: _Size
) -> HomographyFit:
    rows: Any = tuple(map(tuple, (matrix / matrix[2, 2]).tolist()))
    alignment = Alignment(homography=rows, colour_size=colour_size, thermal_size=thermal_size)
    return HomographyFit(alignment, len(errors), float(np.sqrt(np.mean(errors**2))))
