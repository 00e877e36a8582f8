"""The preview window's logic, with a fake display and scripted input events."""

from threading import Event

import cv2
import numpy as np
import pytest

from edge_tracker import MultiTracker
from edge_tracker.cli.pipeline import Pipeline
from edge_tracker.core.boxes import compute_iou
from edge_tracker.video import window
from edge_tracker.video.frames import TimedFrame
from edge_tracker.video.pairing import SyncedFrames
from support.helpers import ON_CPU, assert_cli_error, run_cli


@pytest.fixture
def input_events(monkeypatch):
    """Return a queue with one entry per displayed frame: None, a key or a mouse event."""
    events, callbacks = [], []

    def wait_key(_):
        event = events.pop(0) if events else None
        if isinstance(event, tuple):
            callbacks[0](*event, 0, None)
        return ord(event) if isinstance(event, str) else -1

    monkeypatch.setattr(window, "has_display", lambda: True)
    monkeypatch.setattr(window, "_MAX_SIZE", (320, 320))
    for name in ("namedWindow", "imshow", "getWindowProperty"):
        monkeypatch.setattr(cv2, name, lambda *_: 1)
    monkeypatch.setattr(cv2, "setMouseCallback", lambda _, callback: callbacks.append(callback))
    monkeypatch.setattr(cv2, "waitKey", wait_key)
    return events


def test_window_adds_target_on_drag_and_removes_it_on_right_click(input_events, clip):
    x, y, width, height = (round(value / 2) for value in clip[0][1])
    input_events += [
        None,
        (cv2.EVENT_LBUTTONDOWN, x + width, y + height),
        (cv2.EVENT_LBUTTONUP, x, y),
    ]
    input_events += [(cv2.EVENT_LBUTTONDOWN, 9, 9), (cv2.EVENT_LBUTTONUP, 9, 9), " ", None, None]
    input_events += [
        (cv2.EVENT_RBUTTONDOWN, 5, 5),
        (cv2.EVENT_RBUTTONDOWN, x + width / 2, y + height),
        "q",
    ]
    preview = window.PreviewWindow(None, is_paused=True)
    pipeline = Pipeline(MultiTracker(backend="onnxruntime"), Event(), window=preview)
    synced_frames = (
        SyncedFrames(index, index / 30, TimedFrame.from_image(index, index / 30, frame), None)
        for index, (frame, _) in enumerate(clip)
    )
    steps = [results for _, results in pipeline.run(synced_frames, [])]
    assert [list(results) for results in steps] == [[0], [0], [0], [0], [], []]
    assert compute_iou(np.array([steps[3][0].box]), np.array([clip[3][1]])) > 0.6


def test_show_fails_without_display(otb_clip, monkeypatch):
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM"):
        monkeypatch.delenv(name, raising=False)
    assert_cli_error(run_cli("track", otb_clip / "img", "--show", *ON_CPU), "needs a display")
