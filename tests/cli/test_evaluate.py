import json
import re
import shutil

import cv2
import numpy as np
import pytest
from click.testing import CliRunner
from scipy.io import loadmat

from edge_tracker import Alignment
from edge_tracker.cli.evaluate import evaluate
from support.data import create_blob_sequence, format_rows, write_clip, write_file, write_video
from support.helpers import ON_CPU, assert_cli_error, run_cli

BOXES = create_blob_sequence()[2]


def invoke_evaluate(*arguments):
    """Return the standard output of `evaluate`, run in this process to avoid start-up time."""
    result = CliRunner().invoke(evaluate, [*map(str, arguments), *ON_CPU], catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    return result.stdout


def run_evaluate(*arguments):
    return json.loads(invoke_evaluate(*arguments, "--json"))


def test_evaluate_prints_same_score_as_table_and_json(otb_clip):
    report = run_evaluate(otb_clip.parent)
    assert report["success"] > 0.6
    assert report["precision"] == report["sequences"]["Lap"]["precision"] == 1
    table = run_cli("evaluate", otb_clip, *ON_CPU).stdout
    assert re.search(rf"Lap +{report['success']:.3f}", table)
    assert_cli_error(run_cli("evaluate", otb_clip / "img"), "no labelled clips")


@pytest.mark.parametrize(
    ("layout", "protocol", "file_name", "column_count"),
    [
        ("otb", "otb", "siammff-edge/car.txt", 4),
        ("gtot", "gtot", "siammff-edge/siammff-edge_car.txt", 8),
        ("rgbt234", "rgbt234", "siammff-edge/siammff-edge_car.txt", 8),
        ("vtuav", "rgbt234", "siammff-edge/siammff-edge_car.txt", 8),
        ("lasher", "lasher", "siammff-edge_tracking_result/car.txt", 4),
    ],
)
def test_saved_results_score_the_same_without_frames(
    tmp_path, layout, protocol, file_name, column_count
):
    model = "rnsf-edge" if layout == "otb" else "siammff-edge"
    saved_path = tmp_path / "saved" / file_name.replace("siammff-edge", model)
    root = tmp_path / layout
    for seed, name in enumerate(["car", "red_car", "van"]):
        write_clip(root / name, layout, *create_blob_sequence(seed))
    report = run_evaluate(root, "--model", model, "--save", tmp_path / "saved", "--jobs", 2)
    assert (report["protocol"], report["success"] > 0.6) == (protocol, True)
    assert len(re.split("[ ,]", saved_path.read_text().splitlines()[0])) == column_count
    for frame_directory in root.glob("*/*/"):
        shutil.rmtree(frame_directory, ignore_errors=True)
    assert run_evaluate(root, "--results", saved_path.parent)["sequences"] == report["sequences"]


def test_masks_and_camera_options_change_scores(tmp_path):
    frames, thermal, boxes = create_blob_sequence()
    clip = write_clip(tmp_path / "a", "rgbt234", frames[:1] * 12, thermal, boxes)
    thermal_report = run_evaluate(clip, "--camera", "thermal")
    assert run_evaluate(clip)["success"] < 0.5 < thermal_report["success"]
    clip = write_clip(tmp_path / "both", "rgbt234", frames, thermal, boxes)
    box_report = run_evaluate(clip, "--model", "siammff-edge")
    mask_report = run_evaluate(clip, "--model", "siammff-edge", "--masks")
    assert 0.4 < mask_report["success"] != box_report["success"]
    colour_clip = write_clip(tmp_path / "b", "otb", frames, thermal, boxes)
    assert_cli_error(
        run_cli("evaluate", colour_clip, "--model", "siammff-edge"), "no thermal frames"
    )


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("car", "van"):
        write_file(tmp_path / f"labels/{name}/groundtruth_rect.txt", format_rows(BOXES))
        write_file(tmp_path / f"good/Good_v2_{name}.txt", format_rows(BOXES[:-1]))
        write_file(
            tmp_path / f"_poor $1$/{name.upper()}.txt", format_rows(BOXES + 99 * (name == "van"))
        )
    return tmp_path


@pytest.mark.parametrize(
    "files",
    [
        {"attributes.txt": "car\tOCC, LR\r\nvan\tLR\r\n"},
        {"attributes.csv": "Attributes\nsequence,OCC,LR\nCar,1,1\nvan,0,1\n"},
        {
            "attributes/SequencesName.txt": "van\ncar\n",
            "attributes/OCC.txt": "0\n1\n\n",
            "attributes/LR.txt": "1\n1\n",
        },
        {
            "Attributes_order.txt": "OCC, LR ",
            "AttriSeqsTxt/car.txt": "1,1",
            "AttriSeqsTxt/van.txt": "0,1",
        },
    ],
    ids=["otb", "gtot", "rgbt234", "lasher"],
)
def test_evaluate_scores_several_trackers_by_attribute(workspace, files):
    for name, text in files.items():
        write_file(workspace / name, text)
    report = run_evaluate("labels", "--results", "good", "--results", "_poor $1$")
    assert report["precision"] == report["trackers"]["good"]["precision"] == 1
    attributes = report["trackers"]["_poor $1$"]["attributes"]
    assert {name: x["precision"] for name, x in attributes.items()} == pytest.approx(
        {"OCC": 1, "LR": 13 / 24}
    )


def test_plots_option_writes_one_plot_per_attribute(workspace):
    pytest.importorskip("matplotlib")
    write_file(workspace / "attributes.txt", "car OCC")
    run_evaluate("labels", "--results", "good", "--results", "_poor $1$", "--plots", "p")
    plots = [cv2.imread(str(workspace / f"p/{name}.png")) for name in ("all", "OCC")]
    assert (plots[0] != plots[1]).any()


def test_matlab_option_writes_otb_toolkit_fields(otb_clip, tmp_path):
    run_evaluate(otb_clip, "--save", tmp_path, "--matlab")
    run = loadmat(tmp_path / "Lap_rnsf-edge.mat")["results"][0, 0][0, 0]
    assert (run["type"], run["len"]) == ("rect", 30)
    text = np.loadtxt(tmp_path / "rnsf-edge/Lap.txt", delimiter=",")
    np.testing.assert_allclose(run["res"], text, atol=1e-4)


@pytest.mark.parametrize(
    ("files", "expected_message"),
    [
        ({"car.txt": 12}, "no results for 1 of the 2 clips: van"),
        ({"car.txt": 12, "van.txt": 9}, "9 boxes for the 12"),
        ({"car.txt": 12, "van.txt": 0}, "0 boxes"),
        (
            dict.fromkeys(["a_car.txt", "a_van.txt", "b_car.txt", "b_van.txt"], 12),
            "several trackers",
        ),
    ],
)
def test_evaluate_rejects_incomplete_or_ambiguous_results(workspace, files, expected_message):
    for name, box_count in files.items():
        write_file(workspace / "bad" / name, format_rows(BOXES[:box_count]))
    assert_cli_error(run_cli("evaluate", "labels", "--results", "bad"), expected_message)


def test_save_keeps_a_path_like_target_name_under_its_directory(tmp_path):
    lines = [
        f"{i},{n},{format_rows([box])}"
        for n in ("x/../../../notes", "y")
        for i, box in enumerate(BOXES)
    ]
    write_file(tmp_path / "clip.csv", "frame,target,x,y,w,h\n" + "".join(lines))
    video = write_video(tmp_path / "clip.avi", create_blob_sequence()[0])
    notes = write_file(tmp_path / "notes.txt", "user data")
    for _ in range(2):
        report = run_evaluate(video, "--save", tmp_path / "out")
    assert notes.read_text() == "user data"
    assert list(report["sequences"]) == ["clip-x/../../../notes", "clip-y"]
    rescored = run_evaluate(video, "--results", tmp_path / "out/rnsf-edge")
    assert rescored["sequences"] == report["sequences"]


def test_report_names_the_precision_that_ran(tmp_path, bundled_model):
    model = shutil.copytree(bundled_model.path, tmp_path / "int8-model")
    manifest = json.loads((model / "model.json").read_text())
    write_file(model / "model.json", json.dumps({**manifest, "precision": "int8"}))
    clip = write_clip(tmp_path / "clip", "otb", *create_blob_sequence(count=3))
    assert run_evaluate(clip, "--model", model)["network_precision"] == "fp32"
    table = invoke_evaluate(clip, "--precision", "fp16")
    assert "on onnxruntime, in simulated FP16" in table
    timings = run_cli("benchmark", "--model", model, "--precision", "int8", "--frames", 1, *ON_CPU)
    assert "int8-model, onnxruntime, fp32" in timings.stdout


@pytest.mark.parametrize("has_thermal_boxes", [False, True])
@pytest.mark.parametrize("camera", ["visible", "thermal"])
def test_alignment_converts_thermal_pixels(tmp_path, camera, has_thermal_boxes):
    frames, thermal, boxes = create_blob_sequence()
    # The thermal view is shifted, and is recorded at twice the size that it was aligned at.
    thermal = [cv2.resize(np.roll(frame, 70, 1), (400, 400)) for frame in thermal]
    homography = ((1, 0, 70), (0, 1, 0), (0, 0, 1))
    alignment = Alignment(homography=homography, colour_size=(200, 200), thermal_size=(200, 200))
    alignment.save(tmp_path / "alignment.json")
    # Featureless colour frames leave only the thermal camera to track with.
    frames = [np.full_like(frame, 5) for frame in frames]
    clip = write_clip(tmp_path / "clip", "rgbt234", frames, thermal, boxes)
    if has_thermal_boxes:
        write_file(clip / "infrared.txt", format_rows(np.add(boxes, (70, 0, 0, 0)) * 2))
        # Only the converted thermal boxes can then match the results.
        write_file(clip / "visible.txt", format_rows([boxes[0], *boxes[1:] + 500]))
    report = run_evaluate(clip, "--camera", camera, "--alignment", tmp_path / "alignment.json")
    assert (report["precision"], report["success"] > 0.5) == (1, True)


def test_evaluate_compares_precisions_in_one_report(tmp_path):
    clip = write_clip(tmp_path / "clip", "otb", *create_blob_sequence(count=3))
    trackers = run_evaluate(clip, "--precision", "fp32", "--precision", "fp16")["trackers"]
    assert {name: x["network_precision"] for name, x in trackers.items()} == {
        "rnsf-edge-fp32": "fp32",
        "rnsf-edge-fp16": "fp16",
    }


def test_pandas_index_column_does_not_change_the_score(tmp_path):
    video = write_video(tmp_path / "clip.avi", create_blob_sequence()[0])
    write_file(tmp_path / "clip.csv", format_rows(BOXES))
    expected = run_evaluate(video)["sequences"]
    rows = format_rows(np.c_[range(12), range(12), BOXES])
    write_file(tmp_path / "clip.csv", f",frame,x,y,w,h\n{rows}")
    assert run_evaluate(video)["sequences"] == expected
