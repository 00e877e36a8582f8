"""Each benchmark's layout and result files, scored by `evaluate`."""

import json

import numpy as np
import pytest
from click.testing import CliRunner

from edge_tracker.cli.evaluate import evaluate
from edge_tracker.core.errors import InputError
from support.data import create_blob_sequence, format_rows, write_clip, write_file
from support.helpers import ON_CPU

BOX, HALF_BOX, DISTANT_BOX = [10, 10, 40, 20], [10, 10, 20, 20], [300, 300, 40, 20]
ABSENT = [np.nan] * 4


@pytest.fixture
def run_evaluate(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run_evaluate(files, arguments="data --results results"):
        for name, content in files.items():
            write_file(
                tmp_path / name, content if isinstance(content, str) else format_rows(content)
            )
        command_line = [*arguments.split(), "--json", *ON_CPU]
        return json.loads(CliRunner().invoke(evaluate, command_line, catch_exceptions=False).stdout)

    return run_evaluate


@pytest.mark.parametrize(
    "files",
    [
        {
            "data/cat-1/groundtruth.txt": [BOX] * 10,
            "data/cat-1/full_occlusion.txt": "0,1,1,0,0,0,0,0,0,0",
            "data/cat-1/out_of_view.txt": "0,0,1,1,1,0,0,0,0,0",
        },
        {"data/cat-1.txt": [BOX] * 10, "data/absent/cat-1.txt": "0\n1\n1\n1\n1\n" + "0\n" * 5},
    ],
    ids=["data set", "toolkit"],
)
def test_absent_frames_fail_on_lasot(run_evaluate, files):
    report = run_evaluate({**files, "results/cat-1.txt": [BOX] * 10})
    assert report["protocol"] == "lasot"
    assert (report["success"], report["precision"]) == pytest.approx((0.571, 0.6), abs=5e-4)


def test_got10k_pools_covered_frames_of_every_repetition(run_evaluate):
    report = run_evaluate(
        {
            "data/a/groundtruth.txt": [BOX] * 4,
            "data/a/cover.label": "8\n0\n3\n8\n",
            "results/a/a_001.txt": [DISTANT_BOX, DISTANT_BOX, BOX, HALF_BOX],
            "results/a/a_002.txt": [DISTANT_BOX, DISTANT_BOX, BOX, DISTANT_BOX],
            "results/a/a_time.txt": "0.1\n" * 4,
            "data/b/groundtruth.txt": [BOX] * 2,
            "data/b/meta_info.ini": "[METAINFO]\nresolution: (30, 100)\n",
            "results/b/b_001.txt": [BOX, HALF_BOX],
        }
    )
    assert (report["ao"], report["sr50"], report["sr75"]) == pytest.approx((0.7, 0.6, 0.6))


def test_got10k_test_split_is_tracked_for_submission(run_evaluate, tmp_path):
    frames, thermal, boxes = create_blob_sequence(count=4)
    write_clip(tmp_path / "data/a", "vot", frames, thermal, boxes)
    with pytest.raises(InputError, match="pass --save"):
        run_evaluate({"data/a/groundtruth.txt": boxes[:1]}, "data")
    assert "success" not in run_evaluate({}, "data --save out")
    saved = np.loadtxt(tmp_path / "out/rnsf-edge/a/a_001.txt", delimiter=",")
    np.testing.assert_allclose(saved, boxes, atol=8)
    assert (np.loadtxt(tmp_path / "out/rnsf-edge/a/a_time.txt")[1:] > 0).tolist() == [True] * 3


@pytest.mark.parametrize(
    ("directory", "protocol", "precision"), [("LasHeR/annos", "lasher", 2 / 3), ("own", "otb", 0.5)]
)
def test_flat_directory_protocol_depends_on_its_name(run_evaluate, directory, protocol, precision):
    files = {f"{directory}/a.txt": [BOX, [0] * 4, BOX], "results/a.txt": [DISTANT_BOX] * 3}
    report = run_evaluate(files, f"{directory} --results results")
    assert (report["protocol"], report["precision"]) == (protocol, pytest.approx(precision))


def test_results_are_not_rounded_for_lasher(run_evaluate):
    files = {"LasHeR/a.txt": [BOX] * 2, "results/a.txt": [BOX, [30.4, 10, 40, 20]]}
    assert run_evaluate(files, "LasHeR --results results")["precision"] == 0.5


def test_uav123_omits_absent_frames_and_scores_labels_at_the_edge(run_evaluate):
    labels = [BOX, ABSENT, [0, 0, 40, 20], BOX]
    results = [DISTANT_BOX, BOX, [0, 0, 40, 20], DISTANT_BOX]
    report = run_evaluate({"data/anno/UAV123/car2.txt": labels, "results/uav_car2.txt": results})
    assert (report["success"], report["precision"]) == pytest.approx((40 / 63, 2 / 3))


def test_dtb70_is_scored_as_otb(run_evaluate):
    files = {"DTB70/Car2/groundtruth_rect.txt": [BOX, [0] * 4, BOX], "results/Car2.txt": [BOX] * 3}
    report = run_evaluate(files, "DTB70 --results results")
    assert (report["success"], report["precision"]) == pytest.approx((40 / 63, 1))


@pytest.mark.parametrize("file_name", ["a.txt", "a_IR.txt"])
def test_anti_uav_state_accuracy_rewards_reported_absence(run_evaluate, file_name):
    labels = json.dumps({"exist": [1, 1, 1, 0, 0, 1], "gt_rect": [BOX] * 3 + [[]] * 3})
    results = json.dumps({"res": [BOX, HALF_BOX, [0], [], BOX, BOX]})
    files = {f"data/a/{camera}_label.json": labels for camera in ("IR", "RGB")}
    report = run_evaluate({**files, f"results/{file_name}": results})
    assert report["state_accuracy"] == pytest.approx((1 + 0.5 + 0 + 1 + 0) / 5)


def test_anti_uav_results_score_the_same_when_saved(run_evaluate, tmp_path):
    frames, _, boxes = create_blob_sequence(count=4)
    for index, frame in enumerate(frames):
        write_file(tmp_path / f"data/a/{index}.jpg", frame)
    files = {"data/a/IR_label.json": json.dumps({"exist": [1] * 4, "gt_rect": boxes.tolist()})}
    accuracy = run_evaluate(files, "data --camera thermal --save out")["state_accuracy"]
    assert accuracy > 0.6
    rescored = run_evaluate({}, "data --results out/rnsf-edge")
    assert rescored["state_accuracy"] == pytest.approx(accuracy, abs=1e-4)


@pytest.mark.parametrize(
    ("results", "confidences", "expected"),
    [
        ([BOX, BOX, BOX, HALF_BOX], None, (0.5, 0.75, 0.6)),
        ([BOX, ABSENT, BOX, HALF_BOX], None, (0.75, 0.75, 0.75)),
        ([[1], BOX, BOX, HALF_BOX], "\n0.2\n0.9\n0.5\n", (0.75, 0.75, 0.75)),
        ([BOX, ABSENT, ABSENT, ABSENT], None, (1, 0, 0)),
    ],
)
def test_long_term_scores_are_at_the_best_threshold(run_evaluate, results, confidences, expected):
    files = {"data/a/groundtruth.txt": [BOX, ABSENT, BOX, BOX], "results/a/a_001.txt": results}
    files |= {"results/a/a_001_confidence.value": confidences} if confidences else {}
    report = run_evaluate(files)
    scores = report["long_term_precision"], report["long_term_recall"], report["f_score"]
    assert scores == pytest.approx(expected)


def test_target_with_one_box_is_not_scored(run_evaluate, caplog):
    rows = [[0, 1, *BOX], [1, 1, *BOX], [1, 2, *BOX]]
    report = run_evaluate({"data/a.txt": rows, "results/a-1.txt": [BOX, DISTANT_BOX]})
    assert (list(report["sequences"]), "f_score" in report) == (["a-1"], False)
    assert "fewer than two frames: a-2" in caplog.text
