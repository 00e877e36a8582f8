"""Draws results and alignments on a frame."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial

import cv2
import numpy as np

from edge_tracker.core.alignment import Alignment
from edge_tracker.core.images import Image, convert_to_bgr, convert_to_grey, convert_to_uint8
from edge_tracker.core.result import Result

_Colour = tuple[int, ...]

_STATE_COLOURS = {"tracking": (80, 255, 80), "lost": (60, 60, 255)}
_OUTLINE_COLOUR = (0, 255, 255)


def draw_results(frame: Image, results: Mapping[int, Result], caption: str) -> Image:
    """Return a BGR copy of `frame` with `caption` and each target's box, mask and score."""
    canvas = np.array(convert_to_bgr(convert_to_uint8(frame)))
    _draw_overlay(canvas, results, caption, stride=1, convert_colour=lambda colour: colour)
    return canvas


def draw_results_on_yuv(
    planes: Sequence[Image], results: Mapping[int, Result], caption: str
) -> None:
    """Draw as `draw_results` does, in place, on the three `planes` of a YUV 4:2:0 frame."""
    for index, plane in enumerate(planes):
        convert_colour = partial(_get_yuv_component, index)
        _draw_overlay(
            plane, results, caption, stride=2 if index else 1, convert_colour=convert_colour
        )


def warp_thermal(thermal: Image, alignment: Alignment, colour_size: tuple[int, int]) -> Image:
    """Return `thermal` in the pixels of a colour frame of `colour_size`."""
    matrix = alignment.scale_homography(colour_size, thermal.shape[1::-1])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpPerspective(convert_to_uint8(thermal), matrix, colour_size, flags=flags)


def draw_alignment(colour: Image, thermal: Image, alignment: Alignment) -> Image:
    """Return a BGR copy of `colour` with the edges of `thermal`, warped by `alignment`."""
    canvas = np.array(convert_to_bgr(convert_to_uint8(colour)))
    equalised = cv2.equalizeHist(convert_to_grey(convert_to_uint8(thermal)))
    warped = warp_thermal(equalised, alignment, alignment.colour_size)
    canvas[cv2.Canny(cv2.GaussianBlur(warped, (0, 0), 1.5), 40, 100) > 0] = _OUTLINE_COLOUR
    return canvas


def _draw_overlay(
    canvas: Image,
    results: Mapping[int, Result],
    caption: str,
    *,
    stride: int,
    convert_colour: Callable[[_Colour], _Colour],
) -> None:
    """Draw on a `canvas` that has one pixel for every `stride` pixels of the frame."""
    scale = max(len(canvas) / 720, 0.5 / stride)
    font, thickness = cv2.FONT_HERSHEY_SIMPLEX, max(round(2 * scale), 1)

    def draw_text(text: str, x: int, y: int, colour: _Colour) -> None:
        for origin, fill in (((x + 1, y + 1), convert_colour((0, 0, 0))), ((x, y), colour)):
            cv2.putText(canvas, text, origin, font, 0.8 * scale, fill, thickness, cv2.LINE_AA)

    for target, result in results.items():
        x, y, width, height = (value / stride for value in result.box)
        # An initial box is not clipped to the frame, so it could overflow OpenCV's integers.
        left, top, right, bottom = map(round, np.clip([x, y, x + width, y + height], -1e6, 1e6))
        colour = convert_colour(_STATE_COLOURS[result.state])
        cv2.rectangle(canvas, (left, top), (right, bottom), colour, thickness)
        if result.mask is not None and result.polygon is not None and result.state != "lost":
            _blend_mask(canvas, np.ascontiguousarray(result.mask[::stride, ::stride]), colour)
            outline = (result.polygon / stride).round().astype(np.int32)
            cv2.polylines(canvas, [outline], True, convert_colour(_OUTLINE_COLOUR))
        label = f"{target}: {result.score:.2f}" + (" lost" if result.state == "lost" else "")
        draw_text(label, left, top - round(8 * scale), colour)
    draw_text(caption, round(16 * scale), round(32 * scale), convert_colour((255, 255, 255)))


@cache
def _get_yuv_component(index: int, colour: _Colour) -> _Colour:
    samples = cv2.cvtColor(np.full((2, 2, 3), colour, np.uint8), cv2.COLOR_BGR2YUV_I420)
    return (int(samples.flat[3 + index]),)  # Four Y samples, then one U and one V.


def _blend_mask(canvas: Image, mask: Image, colour: _Colour) -> None:
    x, y, width, height = cv2.boundingRect(mask.view(np.uint8))
    region, region_mask = (image[y : y + height, x : x + width] for image in (canvas, mask))
    region[region_mask] = (region[region_mask] + np.array(colour)) // 2
