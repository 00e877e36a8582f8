"""A synthetic aerial scene with known boxes, for the demo and for verifying engines."""

import math
from collections.abc import Iterator

import cv2
import numpy as np

from edge_tracker.core.boxes import Box, FloatArray, compute_bounding_box
from edge_tracker.core.images import Image

FPS = 30.0
SIZE = _WIDTH, _HEIGHT = 640, 360
_MARGIN = 60
_CANVAS_SIZE = _WIDTH + 2 * _MARGIN, _HEIGHT + 2 * _MARGIN
_CENTRE = np.array(_CANVAS_SIZE) / 2
_FRAMES_PER_LAP, _SUBPIXEL_BITS = 420, 4


def demo_scene(frames: int) -> Iterator[tuple[Image, Box]]:
    """Yield frames and boxes of a red car in oncoming traffic, as the camera drifts and zooms."""
    rng = np.random.default_rng(0)
    background = _draw_background(rng)
    noise = rng.integers(0, 10, background.shape, np.uint8)
    for index in range(frames):
        frame, angle = background.copy(), 2 * math.pi * index / _FRAMES_PER_LAP
        for colour, phase in (((200, 120, 40), 1.5), ((225, 225, 225), 3.2), ((40, 190, 220), 5.0)):
            _draw_car(frame, phase - 1.3 * angle, 0.84, colour)
        corners = _draw_car(frame, angle, 1.0, (40, 40, 205))
        zoom = 1.05 + 0.15 * math.sin(1.7 * angle)
        drift = np.array([14 * math.sin(2.3 * angle), 8 * math.sin(3.1 * angle)])
        shift = np.array(SIZE) / 2 - zoom * (_CENTRE + drift)
        frame = cv2.warpAffine(frame, np.column_stack([np.eye(2) * zoom, shift]), SIZE)
        top, left = rng.integers(0, 2 * _MARGIN, 2)
        frame = cv2.add(frame, noise[top : top + _HEIGHT, left : left + _WIDTH])
        yield frame, compute_bounding_box(corners * zoom + shift + 0.5)


def as_thermal(frame: Image) -> Image:
    """Simulate a thermal camera of half the resolution, in which the cars are warm."""
    thermal = cv2.transform(frame, np.array([[0.3, -0.9, 1.0, 60]]))
    return cv2.resize(thermal, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)


def _compute_position(angle: float, lane: float) -> FloatArray:
    return _CENTRE + np.array([(110 + 110 * lane) * math.cos(angle), 115 * lane * math.sin(angle)])


def _draw_background(rng: np.random.Generator) -> Image:
    grass = np.full((*_CANVAS_SIZE[::-1], 3), (70, 125, 95), np.float32)
    for size, sigma in ((6, 14), (24, 9), (120, 7)):
        noise = rng.normal(0, sigma, (size, size, 1)) + rng.normal(0, 3, (size, size, 3))
        grass += cv2.resize(noise.astype(np.float32), _CANVAS_SIZE, interpolation=cv2.INTER_CUBIC)
    image = grass.clip(0, 255).astype(np.uint8)
    for x, y, radius in rng.integers((0, 0, 4), (*_CANVAS_SIZE, 13), (90, 3)).tolist():
        cv2.circle(image, (x, y), radius, (35, 60 + 3 * radius, 45), -1, cv2.LINE_AA)
    angles = np.linspace(0, 2 * math.pi, 120)
    road = np.array([_compute_position(angle, 0.92) for angle in angles], np.int32)
    cv2.polylines(image, [road], True, (105, 105, 110), 44, cv2.LINE_AA)
    cv2.polylines(image, list(road.reshape(-1, 2, 2)), False, (210, 210, 210), 1, cv2.LINE_AA)
    return image


def _draw_car(frame: Image, angle: float, lane: float, colour: tuple[int, ...]) -> FloatArray:
    """Draw a car, and return its corners."""
    position = _compute_position(angle, lane)
    direction = _compute_position(angle + 0.01, lane) - position
    x, y = direction / np.linalg.norm(direction)

    def draw_panel(back: float, front: float, half_width: float, fill: tuple[int, ...]) -> Image:
        local = [(back, -half_width), (front, -half_width), (front, half_width), (back, half_width)]
        corners: Image = np.array(local) @ np.array([[x, y], [-y, x]]) + position
        fixed_point = (corners * 2**_SUBPIXEL_BITS).astype(np.int32)
        cv2.fillConvexPoly(frame, fixed_point, fill, cv2.LINE_AA, _SUBPIXEL_BITS)
        return corners

    body_corners = draw_panel(-13, 13, 6.5, colour)
    draw_panel(-9, 6, 5, (50, 40, 35))
    draw_panel(-6, 2, 5, colour)
    return body_corners
