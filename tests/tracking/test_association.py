import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_tracker import InputError
from edge_tracker.core.boxes import compute_iou_matrix, create_centred_box
from edge_tracker.tracking.association import find_duplicates, match_detections, parse_detections
from support.simulation import FRAME_SIZE, START, SceneObject, create_track, run_track


def match_centres(tracks, class_ids, rows):
    """Return each track's row, given rows of centre x and class."""
    values = [(*create_centred_box(x, START[1], 36, 36), 1, class_id) for x, class_id in rows]
    matches = match_detections(tracks, class_ids, parse_detections(values, FRAME_SIZE))
    return {index: detection.row_index for index, detection in matches.items()}


def test_assignment_is_optimal_where_greedy_matching_is_not():
    tracks = [create_track((x, START[1])) for x in (200, 214)]
    assert match_centres(tracks, [0, 0], [(205, 0), (190, 0)]) == {0: 1, 1: 0}


@pytest.mark.parametrize(("class_id", "expected"), [(1, {0: 1}), (None, {0: 0}), (2, {})])
def test_different_classes_never_match(class_id, expected):
    assert match_centres([create_track()], [class_id], [(200, 0), (210, 1)]) == expected


def test_lost_track_matches_at_its_prediction():
    track = create_track()
    run_track(track, 30, lambda index: [SceneObject(START[0] + 3 * index, START[1])])
    run_track(track, 30, [])
    assert match_centres([track], [0], [(287, 0), (377, 0)]) == {0: 1}


def test_track_that_detector_keeps_missing_stays_lost_until_corrected():
    track, objects = create_track(), [SceneObject(*START)]
    track.record_detection()
    for _ in range(3):
        assert "lost" not in run_track(track, 10, objects)
        track.record_missed_detection()
    assert set(run_track(track, 10, objects)) == {"lost"}
    track.correct(track.box, FRAME_SIZE)
    track.record_detection()
    assert "lost" not in run_track(track, 10, objects)


@given(st.integers(0, 2**32), st.sampled_from([0, 1, 5, 300]))
def test_removing_duplicates_leaves_one_box_on_each_object(seed, box_count):
    boxes = np.random.default_rng(seed).uniform((0, 0, 20, 20), (60, 60, 40, 40), (box_count, 4))
    duplicates = find_duplicates(list(map(tuple, boxes)), range(box_count))
    kept = np.delete(boxes, duplicates, 0)
    assert (np.tril(compute_iou_matrix(kept, kept), -1) <= 0.5).all()
    assert (compute_iou_matrix(boxes[duplicates], kept) > 0.5).any(1).all()


def test_detections_are_clipped_and_keep_their_rows():
    rows = [(700, 10, 5, 5, 0.9), (5, 5, 0, 9, 0.9), (-10, 470, 30, 30, 0.7)]
    assert parse_detections(rows, FRAME_SIZE) == [(2, (0, 470, 20, 10), 0.7, None)]


@pytest.mark.parametrize(
    ("values", "expected_message"),
    [
        ([1, 2, 3, 4], r"shape \(4,\)"),
        (np.ones((2, 7)), r"shape \(2, 7\)"),
        ([[1, 2, 3, 4], [1, 2]], "shape"),
        ([[1, 2, 3, 4], [1, np.nan, 3, 4]], r"detections\[1\]"),
        ([[1, 2, -3, 4]], "negative"),
        ([[1, 2, 3, 4, 1, 0.9]], "integer class"),
        (np.ones((4097, 4)), "at most 4096"),
    ],
)
def test_invalid_detections_are_rejected(values, expected_message):
    with pytest.raises(InputError, match=expected_message):
        parse_detections(values, FRAME_SIZE)
