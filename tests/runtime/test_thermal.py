import cv2
import numpy as np
import pytest

from edge_tracker import MultiTracker, Tracker
from edge_tracker.core.boxes import compute_bounding_box, compute_iou
from edge_tracker.core.crops import CropTransform
from edge_tracker.core.network_crops import CameraWindow, render_window
from edge_tracker.runtime.auto_gain import AutoGain
from edge_tracker.runtime.masks import project_mask
from edge_tracker.video.scene import as_thermal


@pytest.fixture(scope="module")
def tracker():
    return Tracker("siammff-edge", backend="onnxruntime")


def add_dead_pixels(thermal):
    degraded = thermal.astype(np.uint16) * 2 + 29000
    degraded[::23, ::29], degraded[5::23, 7::29] = 0, 65535
    return degraded


def add_nan_pixels(thermal):
    degraded = thermal / 40 + 18.5
    degraded[::23, ::29] = np.nan
    return degraded


@pytest.mark.parametrize(
    "convert",
    [
        lambda thermal: thermal,
        lambda thermal: thermal[..., None],
        lambda thermal: cv2.cvtColor(thermal, cv2.COLOR_GRAY2BGR),
        lambda thermal: cv2.resize(thermal, (700, 500)),
        lambda thermal: thermal.astype(np.uint16) * 2 + 29000,
        lambda thermal: thermal.astype(np.int16) - 999,
        lambda thermal: np.dstack([thermal.astype(np.float32) / 255] * 3),
        add_dead_pixels,
        add_nan_pixels,
    ],
    ids=["8-bit", "one channel", "three", "resized", "16-bit", "signed", "float", "dead", "NaN"],
)
def test_tracker_uses_thermal_frame_when_colour_is_black(tracker, clip, convert):
    (first, box), *rest = clip
    tracker.init(first, box, convert(as_thermal(first)))
    boxes = [tracker.update(frame * 0, convert(as_thermal(frame))).box for frame, _ in rest]
    assert compute_iou(np.array(boxes), np.array([box for _, box in rest])).min() > 0.35


def test_tracker_rejects_missing_frames_and_keeps_state(tracker, clip):
    (first, box), (second, _) = clip[:2]
    tracker.init(first, box, as_thermal(first))
    with pytest.raises(ValueError, match="needs a thermal frame"):
        tracker.init(second, box)
    with pytest.raises(ValueError, match="both None"):
        tracker.update(None)
    assert tracker.update(second, as_thermal(second)).state == "tracking"


def test_auto_gain_narrows_slowly_and_follows_offset_change():
    gain, transform = AutoGain(), CropTransform.from_scale(32, 32, 1)
    ramp = np.tile(np.linspace(8000, 8200, 64), (64, 1)).astype(np.uint16)

    def measure_contrast(frame):
        gain.update_range(frame, transform, 64)
        return int(np.ptp(render_window(CameraWindow(frame, transform, gain.get_gain(frame)), 64)))

    assert measure_contrast(ramp) > 200
    assert measure_contrast(8000 + (ramp - 8000) // 10) < 30
    assert measure_contrast(ramp + 20000) > 200


def test_mask_covers_target_in_multi_tracker(clip):
    tracker, (frame, box) = MultiTracker("siammff-edge", masks=True, backend="onnxruntime"), clip[0]
    for start in ((100, 100, 30, 30), box):
        tracker.add(frame, start, as_thermal(frame))
    frame, box = clip[3]
    result = tracker.update(frame, as_thermal(frame))[1]
    assert (result.mask.shape, result.mask.dtype, result.polygon.shape) == (
        (360, 640),
        bool,
        (4, 2),
    )
    mask_boxes = [
        cv2.boundingRect(result.mask.view(np.uint8)),
        compute_bounding_box(result.polygon),
    ]
    assert compute_iou(np.array(mask_boxes, float), np.array([box, box])).min() > 0.5
    assert not tracker.update(frame * 0, as_thermal(frame) * 0)[1].mask.any()


@pytest.mark.parametrize("x", [100, 10])
def test_project_mask_is_exact_and_fits_largest_component(x):
    probabilities = np.zeros((41, 41), np.float32)
    corners = cv2.boxPoints(((22, 20), (16, 6), 30))
    cv2.fillConvexPoly(probabilities, np.round(corners * 16).astype(np.int32), 1, shift=4)
    probabilities[2, 30] = 1
    mask, polygon = project_mask(
        probabilities, CropTransform.from_scale(x + 0.5, 90.5, 3), (200, 200), 0.5, None
    )
    assert mask[90 - 18 * 3, x + 10 * 3]
    if x == 100:
        np.testing.assert_array_equal(mask[30:151:3, 40:161:3], probabilities > 0)
        np.testing.assert_allclose(polygon.mean(0), (106.5, 90.5), atol=1.5)
        assert cv2.contourArea(polygon) < 0.7 * np.prod(compute_bounding_box(polygon)[2:])
