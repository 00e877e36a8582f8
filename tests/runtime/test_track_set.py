"""`MultiTracker` with detections, corrections and targets that meet."""

import numpy as np
import pytest

from edge_tracker import InputError, MultiTracker, TrackerConfig
from edge_tracker.core.boxes import compute_box_iou
from edge_tracker.video.scene import as_thermal


def create_tracker(**options):
    return MultiTracker(backend="onnxruntime", config=TrackerConfig(**options))


def test_detections_start_one_track_that_keeps_its_id_and_class(clip):
    tracker = create_tracker()
    for index, (frame, box) in enumerate(clip):
        rows = [(30, 30, 40, 40, 0.2, 1), (*np.add(box, 1), 0.6, 7), (*box, 0.9, 7)]
        results = tracker.update(frame, detections=None if index % 10 else rows)
        assert [(x, result.class_id) for x, result in results.items()] == [(0, 7)]
        assert results[0].detection_index in ((None,) if index % 10 else (1, 2))
        assert compute_box_iou(results[0].box, box) > 0.5


@pytest.mark.parametrize(("detections", "expected"), [([], set()), (None, {0})])
def test_lost_track_is_removed_only_with_detector(clip, detections, expected):
    tracker, blank = create_tracker(lost_timeout=0.5), np.full_like(clip[0][0], 90)
    tracker.add(*clip[0], timestamp=0)
    assert tracker.update(blank, timestamp=0.4, detections=detections)[0].state == "lost"
    assert set(tracker.update(blank, timestamp=0.6)) == expected


def test_detection_recovers_lost_track(clip):
    tracker, (frame, box) = create_tracker(), clip[0]
    tracker.update(frame, detections=[box])
    assert tracker.update(frame * 0)[0].state == "lost"
    results = tracker.update(frame * 0, detections=[box])
    assert (set(results), results[0].state, results[0].box) == ({0}, "tracking", pytest.approx(box))


def test_invalid_detections_leave_tracker_unchanged(clip):
    tracker = create_tracker()
    tracker.add(*clip[0], timestamp=0)
    with pytest.raises(InputError, match="detections"):
        tracker.update(clip[1][0] * 0, timestamp=5, detections=[1, 2])
    assert tracker.update(clip[1][0], timestamp=0.03)[0].state == "tracking"


def test_correction_keeps_id_and_follows_new_box(clip):
    tracker = create_tracker()
    target = tracker.add(clip[0][0], (50, 50, 80, 40))
    tracker.correct(target, *clip[0])
    for frame, box in clip[1:12]:
        assert compute_box_iou(tracker.update(frame)[target].box, box) > 0.5
    with pytest.raises(InputError, match="no target 9"):
        tracker.correct(9, *clip[0])


def test_track_does_not_take_object_of_another_track(clip):
    tracker, (frame, box) = create_tracker(), clip[0]
    for x in (0, frame.shape[1]):
        tracker.add(np.hstack([frame, frame]), np.add(box, (x, 0, 0, 0)))
    for _ in range(20):
        results = tracker.update(np.hstack([frame, frame * 0]))
        assert [result.state for result in results.values()] == ["tracking", "lost"]


@pytest.mark.parametrize(("is_added_twice", "expected"), [(True, 2), (False, 1)])
def test_tracks_share_object_only_if_added_on_it(clip, is_added_twice, expected):
    tracker = create_tracker()
    tracker.add(*clip[0])
    tracker.correct(
        tracker.add(clip[0][0], clip[0][1] if is_added_twice else (5, 5, 50, 50)), *clip[0]
    )
    assert sum(x.state == "tracking" for x in tracker.update(clip[1][0]).values()) == expected


def test_track_started_without_thermal_camera_learns_it_later(clip):
    tracker = MultiTracker("siammff-edge", backend="onnxruntime", masks=True)
    assert tracker.update(clip[0][0], detections=[clip[0][1]])[0].mask.any()
    for index, (frame, box) in enumerate(clip[1:18]):
        result = tracker.update(frame if index < 13 else None, as_thermal(frame))[0]
        assert (result.state, compute_box_iou(result.box, box) > 0.4) == ("tracking", True)
