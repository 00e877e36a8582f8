"""Invariants of the state machine, over seeded random scenes of numbers."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_tracker import TrackerConfig
from edge_tracker.core.boxes import get_centre
from edge_tracker.tracking.motion import Homography, KalmanFilter
from support.simulation import FRAME_SIZE, START, SceneObject, create_track, step_track

SEEDS = st.integers(0, 2**32)


def generate_random_frames(seed, frame_count=60):
    """Yield the arguments of `step_track`: objects that come and go, jumps, gaps and new views."""
    rng, position, frame_size = np.random.default_rng(seed), np.array(START, float), FRAME_SIZE
    for _ in range(frame_count):
        position += rng.normal(0, rng.choice([2, 20, 200], p=[0.8, 0.15, 0.05]), 2)
        centres = [position, *rng.uniform(-50, 700, (2, 2))][rng.integers(2) :]
        objects = [
            SceneObject(*centre, *rng.random(2) ** 0.3, rng.uniform(-1, 1), rng.uniform(25, 50))
            for centre in centres
        ]
        if rng.random() < 0.03:
            frame_size = tuple(rng.integers(1, 1000, 2).tolist())
        matrix = np.eye(3) + rng.normal(0, 1, (3, 3)) * [[0.3, 0.3, 99], [0.3, 0.3, 99], [0.01] * 3]
        yield {
            "objects": objects,
            "seconds": float(
                rng.choice([0, 1 / 60, 1 / 30, 0.1, 1e4], p=[0.05, 0.3, 0.4, 0.2, 0.05])
            ),
            "frame_size": frame_size,
            "camera_motion": Homography(*map(tuple, matrix)) if rng.random() < 0.05 else None,
            "is_camera_missing": rng.random() < 0.1,
            "is_new_scene": rng.random() < 0.1,
        }


@given(SEEDS, st.integers(2, 8))
def test_outputs_stay_valid_and_within_budget(seed, budget):
    track = create_track(config=TrackerConfig(max_searches_per_frame=budget))
    for frame in generate_random_frames(seed):
        probe = step_track(track, budget=budget, **frame)
        assert probe.remaining_search_count >= 0
        assert len(probe.backward_checks) <= 1
        values = (*track.box, *track.predicted_box, *track.target.motion.velocity)
        assert all(map(math.isfinite, values))
        assert min(track.box[2:]) > 0
        for centre, length in zip(get_centre(track.box), frame["frame_size"], strict=True):
            assert -1e-6 <= centre <= length + 1e-6


@given(SEEDS)
def test_lost_track_holds_its_box_counts_time_and_learns_nothing(seed):
    track = create_track()
    for frame in generate_random_frames(seed):
        was_lost, centre = track.status == "lost", get_centre(track.box)
        lost_seconds, frame_size = track.lost_seconds, track.target.frame_size
        step_track(track, **frame)
        assert track.template_action != "update" or track.is_reliable
        if track.status != "lost":
            assert (track.lost_seconds, track.predicted_box) == (0, track.box)
        elif frame["frame_size"] == frame_size:
            assert get_centre(track.box) == pytest.approx(centre)
            assert not was_lost or track.lost_seconds == lost_seconds + frame["seconds"]


@given(SEEDS, st.sampled_from([10, 30, 60]))
def test_clutter_is_never_accepted_after_path_has_expired(seed, frame_rate):
    rng, track = np.random.default_rng(seed), create_track()
    step_track(track, [SceneObject(*START)])
    for seconds in (0.1, 3):
        step_track(track, [], seconds)
    for _ in range(100):
        clutter = [
            SceneObject(*rng.uniform(0, 480, 2), *rng.uniform(0, (0.8, 0.6))) for _ in range(9)
        ]
        step_track(track, clutter, 1 / frame_rate)
        assert track.status == "lost"


@given(SEEDS, st.sampled_from([10, 25, 60]))
def test_visible_target_is_never_lost_and_its_velocity_converges(seed, frame_rate):
    rng, track = np.random.default_rng(seed), create_track()
    velocity = rng.uniform(-70, 70, 2)
    for index in range(1, 2 * frame_rate):
        position = START + velocity * index / frame_rate + rng.normal(0, 0.5, 2)
        step_track(track, [SceneObject(*position, rng.uniform(0.8, 0.9))], 1 / frame_rate)
        assert track.status == "confident"
    assert track.target.motion.velocity == pytest.approx(velocity, abs=5)


@given(SEEDS)
def test_kalman_filter_matches_matrix_form(seed):
    rng, noise = np.random.default_rng(seed), 3.0
    kalman_filter = KalmanFilter(0, 0, noise)
    state, covariance = np.zeros(2), np.diag([kalman_filter.position_variance, 25])
    for dt, variance, measurement in rng.uniform(0.01, 1, (10, 3)):
        transition = np.array([[1, dt], [0, 1]])
        process = noise * np.array([[dt**3 / 3, dt**2 / 2], [dt**2 / 2, dt]])
        state, covariance = transition @ state, transition @ covariance @ transition.T + process
        gain = covariance[0] / (covariance[0, 0] + variance)
        state = state + gain * (measurement - state[0])
        covariance = covariance - np.outer(gain, covariance[0])
        kalman_filter.predict(dt)
        kalman_filter.update(measurement, 0, variance)
        assert (kalman_filter.x, kalman_filter.vx) == pytest.approx(state)
