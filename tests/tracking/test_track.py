"""Drives the state machine with numbers only."""

import math

import pytest

from edge_tracker import TrackerConfig
from edge_tracker.core.boxes import create_centred_box, get_centre
from edge_tracker.tracking.motion import Homography
from edge_tracker.tracking.search import Candidate
from support.simulation import (
    FRAME_SIZE,
    START,
    SceneObject,
    SimulatedProbe,
    create_track,
    run_track,
    step_track,
)

TARGET, DISTANT = SceneObject(*START), SceneObject(520, 400)


@pytest.fixture
def track():
    track = create_track()
    assert run_track(track, 3, [TARGET]) == ["confident"] * 3
    return track


def move_target(track, speed, duration, frame_rate=30):
    for index in range(1, round(duration * frame_rate) + 1):
        target = TARGET._replace(x=START[0] + speed * index / frame_rate)
        step_track(track, [target], 1 / frame_rate)
    return target


@pytest.mark.parametrize(
    ("similarity", "backward_score", "expected"),
    [
        (0.6, 0.8, ["appearance_changed"] * 4),
        (0.6, 0.2, ["uncertain", "uncertain", "lost", "lost"]),
        (0.6, -0.8, ["lost"] * 4),
    ],
)
def test_low_score_is_classified_by_other_evidence(track, similarity, backward_score, expected):
    assert run_track(track, 4, [SceneObject(*START, 0.3, similarity, backward_score)]) == expected


def test_candidate_after_cut_needs_evidence_of_distant_one(track):
    assert run_track(track, 1, [SceneObject(*START, 0.5, 0.6, 0.2)], is_new_scene=True) == ["lost"]
    assert set(run_track(track, 10, [SceneObject(*START, 0.7, 0.6)])) == {"lost"}


@pytest.mark.parametrize(("threshold", "expected"), [(0.6, ["recent"]), (1, [])])
def test_look_back_above_disables_backward_check(threshold, expected):
    track = create_track(look_back_above=threshold)
    step_track(track, [TARGET])
    assert step_track(track, [TARGET._replace(score=0.3)]).backward_checks == expected


def test_track_without_thresholds_is_never_lost():
    assert "lost" not in run_track(create_track(lost_below=0, doubt_below=0), 20, [])


def test_min_score_overrides_backward_check():
    track = create_track(config=TrackerConfig(min_score=0.7))
    assert run_track(track, 3, [TARGET._replace(score=0.65)]) == ["lost"] * 3


@pytest.mark.parametrize("frame_rate", [10, 30, 60])
def test_prediction_and_durations_are_independent_of_frame_rate(frame_rate):
    track = create_track()
    target = move_target(track, 90, 1, frame_rate)
    assert track.target.motion.velocity == pytest.approx((90, 0), abs=2)
    run_track(track, frame_rate, [], seconds=1 / frame_rate)
    assert track.lost_seconds == pytest.approx(1)
    assert get_centre(track.box) == pytest.approx(target[:2])
    assert get_centre(track.predicted_box) == pytest.approx((target.x + 90, target.y), abs=3)


@pytest.mark.parametrize("frame_rate", [10, 30, 60])
@pytest.mark.parametrize(("interval", "expected"), [(None, 9), (1, 3), (math.inf, 0)])
def test_template_update_interval_is_in_seconds(frame_rate, interval, expected):
    track, update_count = create_track(config=TrackerConfig(template_update_interval=interval)), 0
    for _ in range(3 * frame_rate):
        step_track(track, [TARGET], 1 / frame_rate)
        update_count += track.template_action == "update"
    assert abs(update_count - expected) <= expected // 9


def test_search_follows_acceleration_to_twice_its_own_radius():
    track = create_track()
    statuses = run_track(
        track, 20, lambda i: [TARGET._replace(x=START[0] + 3 * i**2)], frame_size=FRAME_SIZE
    )
    assert set(statuses[:12]) == {"confident"}


def test_camera_motion_moves_search_and_is_excluded_from_velocity(track):
    motion = Homography((2, 0, 100), (0, 2, 0))
    step_track(track, [SceneObject(500, 300, size=72)], camera_motion=motion)
    assert (track.status, track.box) == ("confident", create_centred_box(500, 300, 72, 72))
    assert track.target.motion.velocity == pytest.approx((0, 0))


@pytest.mark.parametrize(
    ("tolerance", "size", "expected_scale"),
    [(0.1, 38, 1), (0.1, 45, 1.25 / 1.1), (0.1, 27, 0.75 * 1.1), (0, 38, 38 / 36)],
)
def test_crop_scale_follows_box_only_beyond_size_tolerance(tolerance, size, expected_scale):
    track = create_track(size_tolerance=tolerance)
    initial_scale = track.target.scale_x
    run_track(track, 60, [TARGET._replace(size=size)])
    assert track.box[2:] == pytest.approx((size, size))
    assert track.target.scale_x / initial_scale == pytest.approx(expected_scale)


def test_correction_sets_crop_scale_exactly(track):
    initial_scale = track.target.scale_x
    track.correct(create_centred_box(*START, 38, 38), FRAME_SIZE)
    assert track.target.scale_x / initial_scale == pytest.approx(38 / 36)


def test_resolution_change_rescales_lost_track():
    track = create_track()
    target = move_target(track, 60, 1)
    run_track(track, 2, [], frame_size=(320, 240))
    assert track.box == pytest.approx(create_centred_box(target.x / 2, target.y / 2, 18, 18))
    assert track.target.motion.velocity == pytest.approx((30, 0), abs=1)


def test_distant_candidate_is_verified_and_does_not_update_template_until_confirmed(track):
    run_track(track, 40, [])
    probes = []
    while track.status == "lost" and len(probes) < 15:
        probes.append(step_track(track, [DISTANT]))
    assert (len(probes) > 1, probes[-1].backward_checks) == (True, ["first"])
    assert get_centre(track.box) == DISTANT[:2]
    assert not track.is_reliable
    assert track.template_action == "keep"
    run_track(track, 15, [DISTANT])
    assert track.is_reliable


@pytest.mark.parametrize(
    "changes",
    [
        {"score": 0.7, "similarity": 0.55},
        {"backward_score": -0.8},
        {"backward_score": 0.2},
        {"is_occupied": True},
    ],
    ids=str,
)
def test_distant_candidate_without_evidence_is_never_accepted(track, changes):
    assert set(run_track(track, 300, [DISTANT._replace(**changes)])) == {"lost"}


@pytest.mark.parametrize(("lost_frame_count", "expected"), [(5, "confident"), (120, "lost")])
def test_path_needs_more_evidence_as_time_passes(track, lost_frame_count, expected):
    run_track(track, lost_frame_count, [])
    assert run_track(track, 8, [SceneObject(*START, 0.7, 0.55)])[-1] == expected


@pytest.mark.parametrize("size", [12, 18, 72, 108])
def test_target_is_redetected_at_another_scale(track, size):
    run_track(track, 45, [TARGET._replace(size=size)])
    assert (track.status, track.target.size) == ("confident", pytest.approx(size, rel=0.1))


@pytest.mark.parametrize("zoom", [1 / 3, 2])
def test_zoom_step_is_found_without_proposals(track, zoom):
    x, y = (
        length / 2 + zoom * (x - length / 2) for x, length in zip(START, FRAME_SIZE, strict=True)
    )
    assert run_track(track, 7, [SceneObject(x, y, 1, 0.6, size=36 * zoom)])[-1] == "confident"


def test_scan_can_be_disabled():
    track = create_track(config=TrackerConfig(global_redetection=False))
    assert set(run_track(track, 60, [DISTANT])) == {"lost"}
    assert run_track(track, 4, [TARGET])[-1] == "confident"


def test_look_alike_that_was_in_view_is_not_redetected(track):
    look_alike = SceneObject(400, 300)
    run_track(track, 30, [TARGET, look_alike])
    assert set(run_track(track, 90, [look_alike])) == {"lost"}


def test_track_returns_to_steady_course_after_look_alike_crosses():
    def create_objects(index):
        target = TARGET._replace(x=START[0] + 2 * index)
        look_alike = SceneObject(START[0] + 120 - 2 * index, START[1] + 5)
        return [look_alike] if abs(target.x - look_alike.x) < 24 else [target, look_alike]

    track = create_track()
    run_track(track, 60, create_objects)
    assert get_centre(track.box) == create_objects(59)[0][:2]


def test_remapped_target_replaces_templates(track):
    step_track(track, [SceneObject(*START, 0.3, 0.1, is_remapped=True)])
    assert (track.status, track.template_action) == ("confident", "replace")


def test_track_waits_briefly_for_missing_camera(track):
    statuses = run_track(track, 12, [], is_camera_missing=True)
    assert statuses == ["uncertain"] * 7 + ["lost"] * 5


@pytest.mark.parametrize(("offset", "expected_speed"), [(10, 60), (200, 0)])
def test_correction_keeps_velocity_only_near_prediction(offset, expected_speed):
    track = create_track()
    target = move_target(track, 60, 1)
    box = create_centred_box(target.x + offset, target.y, 40, 30)
    track.correct(box, FRAME_SIZE)
    assert track.box == box
    assert track.target.motion.velocity == pytest.approx((expected_speed, 0), abs=2)


@pytest.mark.parametrize(("other_score", "expected_index"), [(0.901, 0), (0.95, 2)])
def test_track_selects_another_scale_only_when_it_beats_penalty(other_score, expected_index):
    track = create_track(scales=3)
    assert len(track.plan_search(FRAME_SIZE)) == 3
    candidates = [Candidate(*START, 36, 36, x, i) for i, x in enumerate((0.9, 0.5, other_score))]
    assert track.update(candidates, SimulatedProbe(track, [], 0)).search_index == expected_index
