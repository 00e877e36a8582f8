"""The preview window, in which the mouse adds and removes targets."""

import subprocess
import sys
import time
from collections.abc import Mapping
from typing import Any

import cv2

from edge_tracker.core.boxes import Box
from edge_tracker.core.errors import InputError
from edge_tracker.core.images import Image
from edge_tracker.core.result import Result
from edge_tracker.video.drawing import draw_results

_TITLE = "edge-tracker: drag to add a target, right-click to remove, space to pause, q to quit"
_MAX_SIZE = (1600, 900)
_MIN_DRAG_PIXELS = 2
_ESCAPE_KEY = 27


def has_display() -> bool:
    """Probe in a subprocess, because Qt aborts a process that has no display."""
    probe = [sys.executable, "-c", "import cv2; cv2.namedWindow('edge-tracker')"]
    return subprocess.run(probe, capture_output=True, check=False).returncode == 0


class PreviewWindow:
    """`new_boxes` and `right_clicks` collect the mouse input, in frame pixels."""

    def __init__(self, fps: float | None, *, is_paused: bool) -> None:
        """`fps` limits the display rate, unless it is None."""
        if not has_display():
            raise InputError("--show needs a display and a GUI build of OpenCV; try --video")
        self.is_paused, self.is_closed = is_paused, False
        self.new_boxes: list[Box] = []
        self.right_clicks: list[tuple[float, float]] = []
        self._period, self._deadline = 1 / fps if fps else 0.0, 0.0
        self._drag_corners: list[tuple[int, int]] = []
        self._scale, self._was_visible = 1.0, False
        cv2.namedWindow(_TITLE, cv2.WINDOW_AUTOSIZE | cv2.WINDOW_GUI_NORMAL)
        cv2.setMouseCallback(_TITLE, self._handle_mouse_event)

    @property
    def is_frozen(self) -> bool:
        """The frame also freezes during a drag, so that the box matches the displayed frame."""
        return (self.is_paused or bool(self._drag_corners)) and not self.is_closed

    def show_frame(self, frame: Image, results: Mapping[int, Result], caption: str) -> None:
        canvas = draw_results(frame, results, "paused: press space" if self.is_paused else caption)
        self._scale = min(1, _MAX_SIZE[0] / canvas.shape[1], _MAX_SIZE[1] / canvas.shape[0])
        canvas = cv2.resize(canvas, None, fx=self._scale, fy=self._scale)
        if self._drag_corners:
            cv2.rectangle(canvas, self._drag_corners[0], self._drag_corners[1], (0, 255, 255))
        cv2.imshow(_TITLE, canvas)
        delay = 0.02 if self.is_frozen else self._deadline - time.monotonic()
        key = cv2.waitKey(max(round(1000 * delay), 1))
        self._deadline = time.monotonic() + self._period
        self.is_paused ^= key == ord(" ")
        # GTK does not report visibility, so only a change from visible means closed.
        is_visible = cv2.getWindowProperty(_TITLE, cv2.WND_PROP_VISIBLE) >= 1
        self.is_closed = key in (ord("q"), _ESCAPE_KEY) or (self._was_visible and not is_visible)
        self._was_visible = is_visible

    def close(self) -> None:
        cv2.destroyAllWindows()

    def _handle_mouse_event(self, event: int, x: int, y: int, *_: Any) -> None:
        if event == cv2.EVENT_LBUTTONDOWN:
            self._drag_corners = [(x, y), (x, y)]
        elif event == cv2.EVENT_RBUTTONDOWN:
            self.right_clicks.append((x / self._scale, y / self._scale))
        elif self._drag_corners:
            self._drag_corners[1] = (x, y)
        if event == cv2.EVENT_LBUTTONUP and self._drag_corners:
            (left, right), (top, bottom) = map(sorted, zip(*self._drag_corners, strict=True))
            self._drag_corners, scale = [], self._scale
            width, height = right - left, bottom - top
            if min(width, height) >= _MIN_DRAG_PIXELS:
                self.new_boxes.append((left / scale, top / scale, width / scale, height / scale))


def find_target_at(point: tuple[float, float], results: Mapping[int, Result]) -> int | None:
    """Return the smallest target whose box contains `point`."""
    areas = {}
    for target, result in results.items():
        x, y, width, height = result.box
        if x <= point[0] <= x + width and y <= point[1] <= y + height:
            areas[target] = width * height
    return min(areas, key=areas.__getitem__, default=None)
