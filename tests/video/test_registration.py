import json

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_tracker import Alignment, Tracker
from edge_tracker.core.boxes import compute_iou
from edge_tracker.core.crops import CropTransform
from edge_tracker.core.errors import InputError
from edge_tracker.video.registration import align_frames, align_points
from support.data import format_rows, write_file
from support.helpers import ON_CPU, assert_cli_error, run_cli

SIZES = (640, 360), (320, 256)
POINTS = np.array([[x, y] for x in (170.0, 320, 470) for y in (110, 180, 250)])


def create_homography(zoom=0.62, roll=3, x=0, y=0, tilt=5e-5):
    rotation = np.vstack([cv2.getRotationMatrix2D((0, 0), roll, zoom), [tilt, -tilt, 1]])
    return create_translation(160 + x, 128 + y) @ rotation @ create_translation(-320, -180)


def create_translation(x, y):
    return np.array([[1, 0, x], [0, 1, y], [0, 0, 1]])


def map_points(matrix, points):
    return cv2.perspectiveTransform(np.array([points], float), np.array(matrix))[0]


def simulate_thermal(frame, matrix):
    """Simulate a 16-bit thermal camera. `matrix` maps colour pixels to its pixels."""
    thermal = cv2.transform(frame, np.array([[0.3, -0.9, 1.0, 60]])).astype(np.uint16) * 3 + 29000
    centred = create_translation(-0.5, -0.5) @ matrix @ create_translation(0.5, 0.5)
    blurred = cv2.GaussianBlur(thermal, (0, 0), 0.7)
    return cv2.warpPerspective(blurred, centred, SIZES[1], borderMode=cv2.BORDER_REPLICATE)


MATRICES = st.builds(
    create_homography,
    st.floats(0.3, 0.8),
    st.floats(-15, 15),
    *[st.floats(-5, 5)] * 2,
    st.floats(-1e-4, 1e-4),
)


@given(MATRICES, st.sampled_from([0.5, 1, 3]), st.sampled_from([0.5, 1, 2]))
def test_align_points_recovers_homography_at_any_resolution(matrix, colour_scale, thermal_scale):
    fit = align_points(np.hstack([POINTS, map_points(matrix, POINTS)]) - 0.5, *SIZES)
    frames = (
        np.empty((int(height * scale), int(width * scale)))
        for (width, height), scale in zip(SIZES, (colour_scale, thermal_scale), strict=True)
    )
    transform = fit.alignment.map_transform(
        CropTransform.from_scale(300 * colour_scale, 200 * colour_scale, colour_scale), *frames
    )
    centre, right, below = map_points(matrix, [[300, 200], [301, 200], [300, 201]]) * thermal_scale
    expected = [*centre, *right - centre, *below - centre]
    np.testing.assert_allclose(
        [transform.x, transform.y, *transform.x_axis, *transform.y_axis], expected, atol=0.01
    )


@pytest.mark.parametrize(
    ("points", "expected_message"),
    [
        (np.hstack([POINTS, POINTS / 2])[:3], "4 pairs"),
        (np.hstack([POINTS, POINTS]), "outside its frame"),
        (np.outer(range(1, 7), [20, 10, 10, 5]), "on a line"),
        (
            np.hstack([POINTS, POINTS / 2 + 40 * np.eye(9)[4][:, None]]),
            "pair 5 has the largest error",
        ),
    ],
)
def test_align_points_rejects_invalid_points(points, expected_message):
    with pytest.raises(InputError, match=expected_message):
        align_points(points, *SIZES)


@pytest.mark.parametrize(
    "matrix", [create_homography(), create_homography(0.9, -5, 20, -12), create_homography(0.45, 0)]
)
def test_align_frames_recovers_homography(clip, matrix):
    fit = align_frames(
        [(frame, 65535 - simulate_thermal(frame, matrix)) for frame, _ in clip[::12]]
    )
    assert (
        np.abs(map_points(fit.alignment.homography, POINTS) - map_points(matrix, POINTS)).max() < 1
    )


def test_align_frames_rejects_unrelated_frames(clip):
    noise = cv2.resize(np.random.default_rng(0).integers(0, 256, (30, 40), np.uint8), SIZES[1])
    for thermal in (noise, noise * 0):
        with pytest.raises(InputError, match="too few matching edges"):
            align_frames([(clip[0][0], thermal)])


@pytest.mark.slow
def test_track_uses_output_of_align_when_colour_frames_are_dark(clip, tmp_path):
    matrix = create_homography(0.55, x=-15, y=20)
    for index, (frame, _) in enumerate(clip):
        write_file(tmp_path / f"colour/{index}.bmp", frame // 64 if index > 8 else frame)
        write_file(tmp_path / f"thermal/{index}.png", simulate_thermal(frame, matrix))
    write_file(
        tmp_path / "points.csv",
        "x,y,tx,ty\n" + format_rows(np.c_[POINTS, map_points(matrix, POINTS)] - 0.5),
    )
    for options in (["--points", "points.csv"], ["--preview", "preview.png"]):
        process = run_cli("align", "colour", "thermal", *options, cwd=tmp_path)
        assert process.returncode == 0, process.stderr
        estimate = Alignment.load(tmp_path / "alignment.json").homography
        assert np.abs(map_points(estimate, POINTS) - map_points(matrix, POINTS)).max() < 1
    assert cv2.imread(str(tmp_path / "preview.png")).shape == (360, 640, 3)
    box = ",".join(map(str, clip[0][1]))
    options = ("--thermal", "thermal", "--alignment", "alignment.json", "--format", "jsonl")
    process = run_cli("track", "colour", "--box", box, *options, *ON_CPU, cwd=tmp_path)
    boxes = [[row[key] for key in "xywh"] for row in map(json.loads, process.stdout.splitlines())]
    assert compute_iou(np.array(boxes), np.array([box for _, box in clip])).min() > 0.4
    process = run_cli("align", "colour", "thermal", "--output", "colour/1.bmp", cwd=tmp_path)
    assert_cli_error(process, "is an input")


@pytest.mark.parametrize(
    ("overrides", "expected_message"),
    [
        ({"format": 2}, "newer format"),
        ({"homography": [[1, 0, 0]] * 3}, "inverted"),
        ({"homography": [[1, 0, 0], [0, 1, 0], [-0.01, 0, 1]]}, "folds"),
        ({"colour_size": [0, 1]}, "colour_size"),
    ],
)
def test_tracker_rejects_invalid_alignment_file(tmp_path, overrides, expected_message):
    valid_fields = {
        "homography": np.eye(3).tolist(),
        "colour_size": SIZES[0],
        "thermal_size": SIZES[1],
    }
    with pytest.raises(InputError, match=expected_message):
        Tracker(
            "siammff-edge",
            alignment=write_file(tmp_path / "a.json", json.dumps(valid_fields | overrides)),
        )
