import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_tracker import CvTracker, MultiTracker, Tracker
from edge_tracker.core.boxes import compute_iou
from support.helpers import track_clip


@pytest.fixture(scope="module")
def tracker():
    return Tracker(backend="onnxruntime")


@pytest.mark.parametrize(
    "convert",
    [
        lambda frame: frame,
        lambda frame: cv2.cvtColor(frame, cv2.COLOR_BGR2GRAY),
        lambda frame: frame[..., 2:],
        lambda frame: cv2.cvtColor(frame, cv2.COLOR_BGR2BGRA),
        lambda frame: frame[..., ::-1],
        lambda frame: frame[..., 2].astype(np.uint16) * 3 + 29000,
        lambda frame: frame / 255,
    ],
    ids=["bgr", "grey", "one channel", "bgra", "reversed view", "16-bit", "float"],
)
def test_tracker_follows_target_in_each_pixel_format(tracker, clip, convert):
    boxes = track_clip([(convert(frame), box) for frame, box in clip], tracker)
    assert compute_iou(boxes, np.array([box for _, box in clip[1:]])).min() > 0.45


def test_init_replaces_previous_target(tracker, clip):
    track_clip([(frame, (50, 50, 80, 40)) for frame, _ in clip], tracker)
    np.testing.assert_array_equal(track_clip(clip, tracker), track_clip(clip))


def test_box_is_frozen_while_target_is_absent(tracker, clip):
    tracker.init(*clip[0])
    visible_result = tracker.update(clip[1][0])
    absent_result = tracker.update(np.full_like(clip[1][0], 90))
    assert (visible_result.state, absent_result.state, absent_result.box) == (
        "tracking",
        "lost",
        visible_result.box,
    )
    assert 0 <= absent_result.score < visible_result.score <= 1
    assert tracker.update(clip[2][0]).state == "tracking"


@given(
    st.tuples(st.integers(1, 90), st.integers(1, 90)),
    st.tuples(st.floats(-1, 0.99), st.floats(-1, 0.99)),
    st.tuples(st.floats(0.01, 3), st.floats(0.01, 3)),
)
def test_boxes_stay_finite_and_bounded(tracker, shape, corner, extent):
    rng = np.random.default_rng(0)
    frames = rng.integers(0, 256, (2, *shape, 3), np.uint8)
    frame_size = np.array(shape[::-1])
    tracker.init(
        frames[0],
        (*corner * frame_size, *(np.maximum(np.negative(corner), 0) + extent) * frame_size),
    )
    for frame in (frames[0], frames[0], frames[1], frames[1] * 0):
        box = np.array(tracker.update(frame).box)
        assert (box[2:] > 0).all()
        assert (box[2:] <= np.maximum(frame_size, 2) + 1e-9).all()
        assert (np.abs(box[:2] + box[2:] / 2 - frame_size / 2) <= frame_size / 2 + 1e-9).all()


@pytest.mark.parametrize(
    ("box", "expected_message"),
    [
        ((10, 10, 0, 5), "positive"),
        ((10, 10, 5, -5), "positive"),
        ((10, np.nan, 5, 5), "finite"),
        ((640, 10, 5, 5), "outside the 640x360"),
        ((1, 2, 3), "four numbers"),
        (None, "four numbers"),
    ],
)
def test_init_rejects_invalid_box(tracker, clip, box, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        tracker.init(clip[0][0], box)


@pytest.mark.parametrize(
    ("frame", "expected_message"),
    [
        (None, "numpy array"),
        (np.zeros((3, 40, 40), np.uint8), "shape"),
        (np.zeros((0, 40), np.uint8), "shape"),
        (np.zeros((40, 40, 3), np.int64), "int64"),
        (np.zeros((2, 20_000), np.uint8), "at most"),
    ],
)
def test_update_rejects_invalid_frame(tracker, clip, frame, expected_message):
    tracker.init(*clip[0])
    with pytest.raises(ValueError, match=expected_message):
        tracker.update(frame)


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"backend": "cuda"}, "backend must be one of"),
        ({"threads": 0}, "threads"),
        ({"masks": True}, "mask"),
    ],
)
def test_tracker_rejects_invalid_option(options, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        Tracker(**options)


def test_tracker_rejects_calls_out_of_order(clip):
    frame, box = clip[0]
    with Tracker(backend="onnxruntime") as tracker:
        with pytest.raises(ValueError, match="init before update"):
            tracker.update(frame)
        with pytest.raises(ValueError, match="one camera"):
            tracker.init(frame, box, thermal=frame)
    with pytest.raises(ValueError, match="closed"):
        tracker.init(frame, box)


def test_multi_tracker_matches_single_tracker_for_each_target(tracker, clip):
    multi_tracker = MultiTracker(backend="onnxruntime")
    starts = [clip[0][1], *((30 * n, 15 * n, 40, 30) for n in range(18))]
    boxes = {multi_tracker.add(clip[0][0], box): box for box in starts}
    multi_tracker.remove(3)
    results = [multi_tracker.update(frame) for frame, _ in clip[1:13]]
    assert set(results[-1]) == set(boxes) - {3}
    for target in results[-1]:
        expected = track_clip([(frame, boxes[target]) for frame, _ in clip[:13]], tracker)
        np.testing.assert_allclose([result[target].box for result in results], expected, atol=0.05)
    with pytest.raises(ValueError, match="no target 3"):
        multi_tracker.remove(3)


@pytest.mark.parametrize(
    "box", [(300, 200, 2, 2), (300, 100, 1, 200), (0, 0, 640, 360), (-20, 340, 60, 60)], ids=str
)
def test_extreme_boxes_stay_bounded_when_frame_size_changes(tracker, clip, box):
    tracker.init(clip[0][0], box)
    for frame in (clip[0][0], clip[1][0][:3, :5], cv2.resize(clip[2][0], (1280, 720))) * 3:
        x, y, width, height = tracker.update(frame).box
        assert 0 <= x + width / 2 <= 1280
        assert 0 <= y + height / 2 <= 720
        assert 0 < min(width, height) <= max(width, height) <= 1280


def test_add_rejects_target_past_limit(clip, monkeypatch):
    monkeypatch.setattr("edge_tracker.api.MAX_TARGETS", 2)
    multi_tracker = MultiTracker(backend="onnxruntime")
    first, _ = (multi_tracker.add(*clip[0]) for _ in range(2))
    with pytest.raises(ValueError, match="at most 2 targets"):
        multi_tracker.add(*clip[0])
    multi_tracker.remove(first)
    assert multi_tracker.add(*clip[0]) == 2


def test_remove_frees_target_memory(clip):
    multi_tracker, sizes = MultiTracker(backend="onnxruntime"), []
    tracemalloc.start()
    for _ in range(100):
        target = multi_tracker.add(*clip[0])
        multi_tracker.update(clip[1][0])
        multi_tracker.remove(target)
        sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    # One template expected is 39 kB.
    assert sizes[-1] - sizes[20] < 30_000


def test_trackers_in_threads_are_independent(clip):
    clips = [clip, clip[::-1], clip[::2], [(frame, (50, 50, 80, 40)) for frame, _ in clip]]
    with ThreadPoolExecutor(len(clips)) as pool:
        for boxes, single_clip in zip(pool.map(track_clip, clips), clips, strict=True):
            np.testing.assert_array_equal(boxes, track_clip(single_clip))


def test_cv_tracker_matches_opencv_interface(clip):
    (first, box), (second, _) = clip[:2]
    outputs = []
    for tracker in (cv2.TrackerMIL_create(), CvTracker(backend="onnxruntime")):
        assert tracker.init(image=first, boundingBox=tuple(map(round, box))) is None
        outputs.append(tracker.update(image=second))
    assert [(found, list(map(type, box))) for found, box in outputs] == [(True, [int] * 4)] * 2
    np.testing.assert_allclose(outputs[1][1], clip[1][1], atol=4)
    assert tracker.update(second * 0)[0] is False
    assert tracker.getTrackingScore() < 0.3


def test_tracking_imports_neither_torch_nor_onnx():
    program = (
        "import sys, edge_tracker.cli, edge_tracker.export.engine_cache\n"
        "assert 'onnxruntime' not in sys.modules\n"
        "edge_tracker.Tracker(backend='onnxruntime')\n"
        "assert not {'torch', 'onnx'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0
