"""Comparisons of small pixel patches. They give evidence that is independent of the network.

A network scores any object of the right kind highly, and one search covers little of the frame.
Correlation and colour tell objects apart, and cover a wide area cheaply.
"""

from functools import cached_property

import cv2
import numpy as np

from edge_tracker.core.crops import CropTransform
from edge_tracker.core.frames import FrameView
from edge_tracker.core.images import Image, convert_to_bgr, convert_to_grey
from edge_tracker.core.network_crops import CameraSource, CameraWindow, Gain, render_window
from edge_tracker.runtime.overlay import remove_overlay
from edge_tracker.tracking.search import Point

# A box is this many patch pixels wide and high, whatever its shape.
BOX_SIZE = 20
# A snapshot has some context, and a patch that it is compared with has room for a shift.
SNAPSHOT_SIZE, COMPARED_SIZE, NEIGHBOURHOOD_SIZE = 32, 40, 64

_HISTOGRAM_BINS, _HISTOGRAM_RANGES = [8, 12, 12], [0, 256, 80, 176, 80, 176]
_CHROMA_LIMITS = (
    np.arange(256, dtype=np.uint8)[None, :, None]
    .clip((0, 80, 80), (255, 175, 175))
    .astype(np.uint8)
)
# Proposals use little context, as the target may have moved to another background.
_PROPOSAL_SIZE = 26
_PROPOSAL_COUNT, _MIN_PROPOSAL_CORRELATION = 4, 0.45
_THUMBNAIL_SIZE, _BRIGHTNESS_BIN_COUNT = 16, 8
_MIN_SCENE_CORRELATION = 0.3
_MIN_CHROMA_CHANGE, _MIN_CORRELATION_RATIO, _MIN_EDGE_CORRELATION = 12, 0.6, 0.4


def create_patch_transform(x: float, y: float, width: float, height: float) -> CropTransform:
    return CropTransform(x, y, (width / BOX_SIZE, 0.0), (0.0, height / BOX_SIZE))


def read_patch(window: CameraSource, size: int) -> Image:
    return convert_to_bgr(render_window(window, size))


class Snapshot:
    """One camera's pixels of the target, and a thumbnail of its whole frame."""

    def __init__(self, window: CameraWindow) -> None:
        source = remove_overlay(window, SNAPSHOT_SIZE)
        self._patch, self.has_overlay = read_patch(source, SNAPSHOT_SIZE), source is not window
        self._thumbnail = _read_thumbnail(window.frame, window.gain)

    @cached_property
    def contrast(self) -> float:
        return float(self._grey.std())

    @cached_property
    def _grey(self) -> Image:
        return convert_to_grey(self._patch)

    @cached_property
    def _histogram(self) -> Image:
        return _compute_histogram(self._patch)

    def compute_similarity(self, patch: Image) -> float:
        """Average the correlation with the overlap of the colour histograms."""
        correlation = _correlate(_halve(patch), _halve(self._patch)).max()
        return float(correlation + np.vdot(self._histogram, _compute_histogram(patch))) / 2

    def find_peaks(self, patch: Image, box_size: Point) -> list[Point]:
        """Return the best matches, from the centre of `patch`, in which a box has `box_size`."""
        limit = len(patch) // 2
        width, height = (min(max(round(x * _PROPOSAL_SIZE / BOX_SIZE), 3), limit) for x in box_size)
        template = cv2.resize(
            _slice_centre(self._grey, _PROPOSAL_SIZE), (width, height), interpolation=cv2.INTER_AREA
        )
        response, peaks = _correlate(convert_to_grey(patch), template), []
        for _ in range(_PROPOSAL_COUNT):
            _, correlation, _, (x, y) = cv2.minMaxLoc(response)
            if correlation < _MIN_PROPOSAL_CORRELATION:
                break
            peaks.append(_get_offset(response, x, y))
            cv2.ellipse(response, ((x, y), (1.5 * width, 1.5 * height), 0), -1, cv2.FILLED)
        return peaks

    def is_scene_remapped(self, frame: FrameView, gain: Gain) -> bool:
        """Return whether the whole frame's values have changed, as a function of the old ones."""
        before, after = self._thumbnail, _read_thumbnail(frame, gain)
        return _is_remapping(before, after) or _is_remapping(after, before)

    def has_scene_changed(self, frame: FrameView, gain: Gain) -> bool:
        correlation = _correlate(_read_thumbnail(frame, gain), self._thumbnail)[0, 0]
        return bool(correlation < _MIN_SCENE_CORRELATION)

    def find_edge_match(self, patch: Image) -> Point | None:
        """Return where `patch` has the snapshot's edges, from its centre."""
        response = _correlate(_compute_edges(patch), _compute_edges(self._patch))
        _, correlation, _, location = cv2.minMaxLoc(response)
        return _get_offset(response, *location) if correlation >= _MIN_EDGE_CORRELATION else None


def _read_thumbnail(frame: FrameView, gain: Gain) -> Image:
    (height, width), size = frame.shape[:2], _THUMBNAIL_SIZE
    y_step, x_step = max(height // (2 * size), 1), max(width // (2 * size), 1)
    grid = frame[::y_step, ::x_step]
    height, width = grid.shape[:2]
    transform = CropTransform(width / 2, height / 2, (width / size, 0.0), (0.0, height / size))
    return read_patch(CameraWindow(grid, transform, gain), size)


def _is_remapping(source: Image, result: Image) -> bool:
    """Return whether the brightness of `source` predicts `result`, inverted or recoloured."""
    order = convert_to_grey(source).argsort(axis=None, kind="stable")
    source_bins, result_bins = (
        x.reshape(-1, 3)[order].astype(np.float32).reshape(_BRIGHTNESS_BIN_COUNT, -1, 3)
        for x in (source, result)
    )
    means = result_bins.mean(1)
    correlation_ratio = means.var(0).sum() / (result_bins.var((0, 1)).sum() + 1)
    # A flash or a change of exposure keeps the order of brightness and the colours.
    shifts = means - source_bins.mean(1)
    chroma_change = np.abs(shifts - shifts.mean(1, keepdims=True)).mean()
    is_inverted = means[: len(means) // 2].mean() > means[len(means) // 2 :].mean()
    has_changed = is_inverted or chroma_change >= _MIN_CHROMA_CHANGE
    return bool(has_changed and correlation_ratio >= _MIN_CORRELATION_RATIO)


def _correlate(image: Image, template: Image) -> Image:
    return cv2.matchTemplate(image, template, cv2.TM_CCOEFF_NORMED)


def _get_offset(response: Image, x: int, y: int) -> Point:
    return x - (response.shape[1] - 1) / 2, y - (response.shape[0] - 1) / 2


def _halve(patch: Image) -> Image:
    return cv2.resize(patch, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)


def _slice_centre(patch: Image, size: int) -> Image:
    start = (len(patch) - size) // 2
    return patch[start : start + size, start : start + size]


def _compute_histogram(patch: Image) -> Image:
    """Return the square root of the box's histogram, so that a dot product is Bhattacharyya's."""
    pixels = cv2.cvtColor(_slice_centre(patch, BOX_SIZE - 2), cv2.COLOR_BGR2YCrCb)
    histogram = cv2.calcHist(
        [cv2.LUT(pixels, _CHROMA_LIMITS)], [0, 1, 2], None, _HISTOGRAM_BINS, _HISTOGRAM_RANGES
    )
    return np.sqrt(histogram / (BOX_SIZE - 2) ** 2)


def _compute_edges(patch: Image) -> Image:
    gradient = cv2.morphologyEx(patch, cv2.MORPH_GRADIENT, np.ones((2, 2), np.uint8))
    return cv2.transform(gradient, np.full((1, 3), 1 / 3))
