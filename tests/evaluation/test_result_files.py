import json
from pathlib import Path

import numpy as np
import pytest

from edge_tracker.core.errors import InputError
from edge_tracker.datasets.clip_labels import ClipLabels
from edge_tracker.evaluation.clip_results import ClipResult
from edge_tracker.evaluation.one_pass import TrackingResults
from edge_tracker.evaluation.result_files import get_result_paths, write_results
from edge_tracker.evaluation.result_readers import read_results
from support.data import write_file

NAMES = ["x/../../../notes", "a/b", "a%2Fb", "a_b", "a.b", "A-b", "..", "a\0\\b", "é" * 300]
NAMES += ["é" * 301, "car", "red-car"]
TRACK_HEADER = "frame,target,x,y,w,h,score,state,timestamp"
TRACK_ROWS = [
    "2,0,2,2,3,4,1,tracking,0.2",
    "3,0,3,2,3,4,0.1,lost,0.3",
    "5,0,5,2,3,4,0.8,tracking,0.5",
]
TRACK_RECORDS = [dict(zip(TRACK_HEADER.split(","), x.split(","), strict=True)) for x in TRACK_ROWS]


def read_clip_result(directory, frame_indices):
    boxes = np.ones((4, 4))
    labels = ClipLabels("car", "video", Path(), boxes, Path(), frame_indices=frame_indices)
    return read_results(directory, [labels])["car"][0]


@pytest.mark.parametrize("protocol", ["otb", "gtot", "got10k", "anti-uav"])
def test_results_round_trip_within_directory_for_any_clip_name(tmp_path, protocol):
    confidences = np.array([1, np.nan])
    results = {
        x: ClipResult(np.array([[n, 2.0, 3, 4]] * 2), confidences) for n, x in enumerate(NAMES)
    }
    targets = [ClipLabels(name, "video", Path(), results[name].boxes, Path()) for name in NAMES]
    paths = get_result_paths(tmp_path, "model", protocol, NAMES, confidences=True)
    write_results(paths, TrackingResults(results, fps=100.0), protocol)
    assert all(path.resolve().is_relative_to(tmp_path / "model") for path in paths)
    for name, (result,) in read_results(tmp_path / "model", targets).items():
        np.testing.assert_equal(result.boxes[0], results[name].boxes[0])
        np.testing.assert_equal(result.confidences, confidences)


@pytest.mark.parametrize(
    ("file_name", "lines"),
    [
        ("car.csv", [TRACK_HEADER, *TRACK_ROWS]),
        ("car.csv", TRACK_ROWS),
        ("car.csv", [f"{TRACK_HEADER},class", *(f"{row}," for row in TRACK_ROWS)]),
        ("car.jsonl", list(map(json.dumps, TRACK_RECORDS))),
    ],
)
def test_track_output_is_aligned_by_frame_number(tmp_path, file_name, lines):
    write_file(tmp_path / file_name, "\n".join(lines))
    result = read_clip_result(tmp_path, np.arange(2, 6))
    np.testing.assert_equal(result.boxes[:, 0], [2, 3, np.nan, 5])
    np.testing.assert_equal(result.confidences, [1, np.nan, np.nan, 0.8])


@pytest.mark.parametrize(
    ("files", "expected_message"),
    [
        ({"car.csv": "\n".join(TRACK_ROWS)}, "covers frames 2 to 5"),
        ({"car.csv": "0,1,2,3,4\n1,1,2,3,4"}, "covers frames 0 to 1"),
        ({"car.csv": "0,a,1,2,3,4\n0,b,1,2,3,4"}, "two boxes"),
        ({"car.csv": "1,2,3,4\n,,,\n1,2,3,4\n1,2,3,4"}, "empty row"),
        (dict.fromkeys(["car.csv", "car.txt"], "1,2,3,4\n" * 4), r"car\.csv and .*car\.txt"),
    ],
)
def test_misaligned_results_are_rejected(tmp_path, files, expected_message):
    for name, text in files.items():
        write_file(tmp_path / name, text)
    with pytest.raises(InputError, match=expected_message):
        read_clip_result(tmp_path, None)
