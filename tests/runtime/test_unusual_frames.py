"""Featureless frames, alpha channels, wide dynamic range and changes of frame size."""

import cv2
import numpy as np
import pytest

from edge_tracker import Tracker
from edge_tracker.core.boxes import get_centre
from edge_tracker.core.crops import CropTransform
from edge_tracker.core.images import convert_to_uint8
from edge_tracker.runtime.cropper import Cropper
from support.helpers import track_clip

SHAPE = (240, 320)
NOISE = np.random.default_rng(0).normal(0, 3, SHAPE)
RAMP = np.indices(SHAPE).sum(0) * 0.37
BOX = (100, 100, 30, 30)
FEATURELESS_FRAMES = {
    "zeros": np.zeros((*SHAPE, 3), np.uint8),
    "colour": np.full((*SHAPE, 3), (10, 200, 90), np.uint8),
    "uint16": np.full(SHAPE, 29000, np.uint16),
    "nan": np.full(SHAPE, np.nan),
    "gradient": RAMP.astype(np.uint8),
    "float gradient": RAMP,
    "noise": (NOISE + 20).astype(np.uint8),
    "uint16 noise": (NOISE + RAMP + 29000).astype(np.uint16),
    "alpha only": np.dstack([np.zeros((*SHAPE, 3)), np.eye(*SHAPE) * 255]).astype(np.uint8),
}


@pytest.fixture(scope="module")
def tracker():
    return Tracker(backend="onnxruntime")


@pytest.fixture(scope="module")
def two_camera_tracker():
    return Tracker("siammff-edge", backend="onnxruntime", masks=True)


def draw_disc(radius, contrast, centre=(115, 115), shape=SHAPE):
    return cv2.circle(np.zeros(shape), centre, radius, contrast, -1)


@pytest.mark.parametrize("box", [BOX, (0, 0, 30, 30)], ids=["interior", "corner"])
@pytest.mark.parametrize("frame", FEATURELESS_FRAMES.values(), ids=FEATURELESS_FRAMES)
def test_target_is_lost_after_init_on_featureless_frame(tracker, clip, frame, box):
    tracker.init(frame, box)
    textured_frames = [image[: SHAPE[0], : SHAPE[1]] for image, _ in clip[:2]]
    results = [tracker.update(next_frame) for next_frame in (frame, frame, *textured_frames)]
    assert {(result.state, result.score, result.box) for result in results} == {("lost", 0, box)}


def test_target_is_lost_after_init_when_both_cameras_are_featureless(two_camera_tracker):
    frame, thermal = FEATURELESS_FRAMES["zeros"], FEATURELESS_FRAMES["uint16"]
    two_camera_tracker.init(frame, BOX, thermal)
    result = two_camera_tracker.update(frame, thermal)
    assert result.state == "lost"
    assert not result.mask.any()


@pytest.mark.parametrize(
    "pixels",
    [
        draw_disc(15, 2),
        draw_disc(0, 3),
        draw_disc(15, 4) + NOISE,
        draw_disc(0, 40) + NOISE,
        NOISE * 8,
    ],
    ids=["faint", "point", "faint in noise", "point in noise", "random texture"],
)
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
def test_weak_feature_in_either_camera_is_not_featureless(pixels, dtype):
    frame, blank = (pixels + 110).astype(dtype), FEATURELESS_FRAMES["zeros"]
    for frames in ((frame, None), (frame, blank), (blank, frame)):
        assert not Cropper().is_featureless(frames, CropTransform.from_scale(115, 115, 0.75), 80)


@pytest.mark.parametrize(("dtype", "alpha"), [(np.uint16, 65535), (np.uint16, 0), (np.float32, 1)])
def test_alpha_channel_does_not_affect_gain(tracker, clip, dtype, alpha):
    bgr_clip = [(frame.astype(dtype) * 4 + 9000, box) for frame, box in clip[:6]]
    alpha_plane = np.full(clip[0][0].shape[:2], alpha, dtype)
    bgra_clip = [(np.dstack([frame, alpha_plane]), box) for frame, box in bgr_clip]
    np.testing.assert_allclose(
        track_clip(bgra_clip, tracker), track_clip(bgr_clip, tracker), atol=0.1
    )
    np.testing.assert_array_equal(
        convert_to_uint8(bgra_clip[0][0])[..., :3], convert_to_uint8(bgr_clip[0][0])
    )


def render_thermal_frame(centre, slope=0, shape=(300, 480)):
    background = cv2.resize(NOISE[:30, :48], shape[::-1]) + slope * np.arange(shape[1]) + 20000
    return (background + (draw_disc(15, 200, centre, shape) if centre else 0)).astype(np.uint16)


@pytest.mark.parametrize("camera_count", [1, 2])
def test_target_is_redetected_outside_previous_range(tracker, two_camera_tracker, camera_count):
    def render_inputs(centre):
        frame = render_thermal_frame(centre, slope=2)
        if camera_count == 1:
            return {"frame": frame}
        return {"frame": np.zeros(frame.shape, np.uint8), "thermal": frame}

    tracker = tracker if camera_count == 1 else two_camera_tracker
    tracker.init(box=BOX, **render_inputs((115, 115)))
    tracker.update(**render_inputs((115, 115)))
    *_, result = (tracker.update(**render_inputs(None)) for _ in range(6))
    assert result.state == "lost"
    results = [tracker.update(**render_inputs((420, 240))) for _ in range(20)]
    assert [result.state for result in results[-3:]] == ["tracking"] * 3
    assert get_centre(results[-1].box) == pytest.approx((420, 240), abs=5)


@pytest.mark.parametrize("shape", [(120, 160), (300, 100), (100, 480), (20, 20)], ids=str)
@pytest.mark.parametrize("lost_frame_count", [0, 5])
def test_lost_box_moves_inside_smaller_frame(tracker, shape, lost_frame_count):
    tracker.init(render_thermal_frame((415, 255)), (400, 240, 30, 30))
    tracker.update(render_thermal_frame((415, 255)))
    for _ in range(lost_frame_count):
        tracker.update(render_thermal_frame(None))
    results = [tracker.update(np.full(shape, 20000, np.uint16)) for _ in range(4)]
    for x, y, width, height in (result.box for result in results if result.state == "lost"):
        assert 0 <= x + 1e-6 < x + width <= shape[1] + 1e-6
        assert 0 <= y + 1e-6 < y + height <= shape[0] + 1e-6
    assert results[-1].state == "lost"


def test_target_is_redetected_after_frame_shrinks(tracker):
    large_shape = (480, 640)
    frame = render_thermal_frame((560, 400), shape=large_shape)
    tracker.init(frame, (545, 385, 30, 30))
    tracker.update(frame)
    frame = render_thermal_frame(None, shape=large_shape)
    for _ in range(5):
        tracker.update(frame)
    frame = cv2.resize(render_thermal_frame((120, 120), shape=large_shape), SHAPE[::-1])
    *_, result = (tracker.update(frame) for _ in range(20))
    assert result.state == "tracking"
    assert get_centre(result.box) == pytest.approx((60, 60), abs=5)
