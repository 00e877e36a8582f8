"""Timestamps, camera motion, failing cameras, palettes, hot spots and reticles, on real pixels."""

import cv2
import numpy as np
import pytest

from edge_tracker import InputError, Tracker, TrackerConfig
from edge_tracker.core.boxes import compute_box_iou, get_centre
from edge_tracker.core.crops import CropTransform
from edge_tracker.core.network_crops import CameraWindow, render_window
from edge_tracker.runtime.auto_gain import AutoGain
from edge_tracker.runtime.cameras import FreezeDetector
from edge_tracker.runtime.overlay import remove_overlay
from edge_tracker.video.scene import as_thermal


@pytest.fixture(scope="module")
def tracker():
    return Tracker(backend="onnxruntime")


@pytest.fixture(scope="module")
def two_camera_tracker():
    return Tracker("siammff-edge", backend="onnxruntime")


def assert_on_target(result, box):
    assert result.state == "tracking"
    assert compute_box_iou(result.box, box) > 0.4


@pytest.mark.parametrize("frame_rate", [10, 60])
def test_velocity_and_prediction_follow_timestamps(tracker, clip, frame_rate):
    frame, box = clip[0]
    tracker.init(frame, box, timestamp=100)
    for index in range(1, 15):
        shifted = np.roll(frame, -3 * index, 1)
        result = tracker.update(shifted, timestamp=100 + index / frame_rate)
    assert result.velocity == pytest.approx((-3 * frame_rate, 0), abs=frame_rate / 2)
    lost_result = tracker.update(frame * 0, timestamp=result.timestamp + 0.5)
    assert (lost_result.box, lost_result.lost_seconds) == (result.box, pytest.approx(0.5))
    shift = np.subtract(lost_result.predicted_box, result.box)[:2]
    assert shift == pytest.approx(np.multiply(result.velocity, 0.5), abs=3)


@pytest.mark.parametrize(
    "matrix", [[[1, 0, -200], [0, 1, 0]], [[2, 0, -400], [0, 2, 0], [0, 0, 2]]]
)
def test_camera_motion_moves_search(tracker, clip, matrix):
    frame, (x, *rest) = clip[0]
    tracker.init(*clip[0])
    assert_on_target(
        tracker.update(np.roll(frame, -200, 1), camera_motion=matrix), (x - 200, *rest)
    )


def test_resolution_change_rescales_box(tracker, clip):
    tracker.init(*clip[0])
    frame, box = clip[1]
    assert_on_target(
        tracker.update(cv2.resize(frame, None, fx=2, fy=1.5)), np.multiply(box, (2, 1.5) * 2)
    )


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"timestamp": 4}, "earlier than the previous one, 5"),
        ({"timestamp": np.nan}, "finite"),
        ({"timestamp": "6"}, "number of seconds"),
        ({"camera_motion": np.eye(2)}, r"shape \(2, 2\)"),
        ({"camera_motion": np.zeros((2, 3))}, "invertible"),
        ({"camera_motion": [[1, 0, np.inf], [0, 1, 0]]}, "finite"),
    ],
)
def test_update_rejects_invalid_step_and_keeps_state(tracker, clip, options, expected_message):
    tracker.init(*clip[0], timestamp=5)
    with pytest.raises(InputError, match=expected_message):
        tracker.update(clip[1][0], **options)
    result = tracker.update(clip[1][0])
    assert (result.state, result.timestamp) == ("tracking", pytest.approx(5 + 1 / 30))


@pytest.mark.parametrize(
    "options",
    [
        {"min_score": 2},
        {"template_update_interval": -1},
        {"max_searches_per_frame": 2.5},
        {"global_redetection": "no"},
        {"min_detection_score": np.nan},
        {"lost_timeout": None},
    ],
    ids=str,
)
def test_config_rejects_invalid_option(options):
    with pytest.raises(InputError, match=next(iter(options))):
        TrackerConfig(**options)


def test_correction_revives_track_that_started_on_blank_frame(tracker, clip):
    tracker.init(clip[0][0] * 0, clip[0][1])
    assert tracker.update(clip[0][0]).state == "lost"
    tracker.correct(*clip[0])
    assert_on_target(tracker.update(clip[1][0]), clip[1][1])


@pytest.mark.parametrize("camera_index", [0, 1])
@pytest.mark.parametrize("fault", ["absent", "frozen", "slow"])
def test_tracking_continues_while_one_camera_fails(two_camera_tracker, clip, camera_index, fault):
    pairs = [(frame, cv2.resize(as_thermal(frame), (480, 270))) for frame, _ in clip[:20]]
    two_camera_tracker.init(pairs[0][0], clip[0][1], pairs[0][1])
    for index in range(1, 20):
        frames = list(pairs[index])
        if 2 < index < 17:
            stale_pair = pairs[2 if fault == "frozen" else index // 3 * 3]
            frames[camera_index] = None if fault == "absent" else stale_pair[camera_index]
        assert_on_target(two_camera_tracker.update(*frames), clip[index][1])


def test_small_moving_target_on_constant_background_is_not_frozen():
    detector, frame = FreezeDetector(), np.zeros((480, 640), np.uint8)
    for x in range(25, 50, 5):
        detector.update(cv2.circle(frame.copy(), (x, 31), 5, 255, -1), 1 / 30)
    assert detector.frozen_seconds == 0


@pytest.mark.parametrize(
    "remap",
    [cv2.bitwise_not, lambda x: cv2.applyColorMap(x, cv2.COLORMAP_JET)],
    ids=["polarity", "palette"],
)
def test_switch_of_polarity_or_palette_is_survived(tracker, clip, remap):
    frames = [cv2.cvtColor(frame, cv2.COLOR_BGR2GRAY) for frame, _ in clip[:12]]
    tracker.init(frames[0], clip[0][1])
    for index, frame in enumerate(frames[1:], 1):
        assert_on_target(tracker.update(remap(frame) if index > 3 else frame), clip[index][1])


@pytest.mark.parametrize("outlier", [np.s_[40:60, 75:95], np.s_[:4]], ids=["hot spot", "telemetry"])
def test_outliers_near_target_do_not_flatten_it(outlier):
    frame = cv2.circle(np.full((112, 112), 29000, np.uint16), (56, 56), 15, 29200, -1)
    frame[outlier] = 60000
    gain, transform = AutoGain(), CropTransform.from_scale(56, 56, 1)
    gain.update_range(frame, transform, 112)
    crop = render_window(CameraWindow(frame, transform, gain.get_gain(frame)), 112)
    assert int(crop[56, 56]) - int(crop[90, 20]) > 60


@pytest.mark.parametrize("colour", [(255, 255, 255), (0, 255, 0), (0, 0, 0)])
def test_reticle_is_removed_and_other_pixels_are_kept(clip, colour):
    frame, box = clip[0][0] // 2 + 60, clip[0][1]
    window = CameraWindow(frame, CropTransform.from_scale(*get_centre(box), 1))
    assert remove_overlay(window, 80) is window
    centre = tuple(map(round, get_centre(box)))
    marked = cv2.drawMarker(frame.copy(), centre, colour, markerSize=40, thickness=2)
    cleaned = render_window(remove_overlay(window._replace(frame=marked), 80), 80)
    errors = [
        cv2.absdiff(x, render_window(window, 80)).mean()
        for x in (cleaned, render_window(window._replace(frame=marked), 80))
    ]
    assert errors[0] < errors[1] / 4


def test_thin_target_is_tracked(tracker, clip):
    for index in range(12):
        frame, box = clip[0][0].copy(), (100 + 3 * index, 100 + 2 * index, 150, 10)
        cv2.rectangle(frame, box, (30, 30, 200), -1)
        if index:
            assert_on_target(tracker.update(frame), box)
        else:
            tracker.init(frame, box)
