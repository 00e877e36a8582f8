import json

import cv2
import numpy as np
import pytest
from click.testing import CliRunner

from edge_tracker.cli import commands
from edge_tracker.core.errors import InputError
from support.data import create_blob_sequence, format_rows, write_blobs, write_file, write_video
from support.helpers import ON_CPU

SUMMARY = (
    "1 clip, 2 targets, 5 labelled frames (1 absent); boxes from 8x6 to 40x50 px, median 40x50"
)


def invoke_command(*arguments):
    result = CliRunner().invoke(commands, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    return result.stdout


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_video(tmp_path / "data/clip.avi", [np.zeros((240, 320, 3), np.uint8)] * 4)
    rows = [[0, 1, 20, 30, 60, 80, 0], [1, 1, 0, 0, 9, 9, 1], [3, 1, 20, 30, 60, 80, 0]]
    rows += [[1, 2, 5, 5, 13, 11, 0], [2, 2, 5, 5, 13, 11, 0]]
    write_file(tmp_path / "data/clip.csv", "frame,id,xtl,ytl,xbr,ybr,outside\n" + format_rows(rows))


def test_inspect_and_evaluate_print_the_same_summary():
    _, first_target, _, summary, _ = invoke_command("inspect", "data").splitlines()
    assert " ".join(first_target.split()) == "clip-1 video clip.csv - 4 0-3 2 1 20,30,40,50 40x50"
    assert summary == SUMMARY == invoke_command("evaluate", "data", *ON_CPU).splitlines()[0]
    report = json.loads(invoke_command("inspect", "data", "--json"))
    assert (report["target_count"], report["targets"][1]["first_box"]) == (2, [5, 5, 8, 6])


def test_contact_sheet_has_a_row_for_each_target_with_its_box():
    invoke_command("inspect", "data", "--output", "sheet.png")
    sheet = cv2.imread("sheet.png")
    assert sheet.shape == (2 * 260, 4 * 320, 3)
    is_outline = (sheet[20:260, :320] == (80, 255, 80)).all(2)
    assert cv2.boundingRect(is_outline.astype(np.uint8)) == (20, 30, 41, 51)


def test_contact_sheet_follows_the_overwrite_rule(tmp_path):
    photo = write_file(tmp_path / "contact-sheet.jpg", "user data")
    with pytest.raises(InputError, match="--overwrite"):
        invoke_command("inspect", "data")
    assert photo.read_text() == "user data"
    invoke_command("inspect", "data", "--overwrite")
    invoke_command("inspect", "data")


def test_contact_sheet_is_not_written_among_the_frames(tmp_path):
    frames, _, boxes = create_blob_sequence(count=2)
    for index, frame in enumerate(frames):
        write_file(tmp_path / f"bike/{index}.png", frame)
    write_file(tmp_path / "bike.txt", format_rows(boxes))
    with pytest.raises(InputError, match="one of the frames"):
        invoke_command("inspect", "bike", "--output", "bike/sheet.jpg")


def test_inspect_reads_training_formats(tmp_path):
    write_blobs(tmp_path, 3)
    text = invoke_command("inspect", "images", "--format", "masks", "--labels", "masks")
    assert text.startswith("3 images, 3 targets; boxes from")
    assert cv2.imread("contact-sheet.jpg").shape == (260, 4 * 320, 3)


def test_train_prints_the_summary_of_each_source(tmp_path):
    pytest.importorskip("torch")
    # The missing second source stops the command before it trains.
    sources = 'data = [{ images = "data" }, { images = "missing" }]'
    write_file(tmp_path / "recipe.toml", f'start_from = "rnsf-edge"\nsteps = 1\n{sources}')
    result = CliRunner().invoke(commands, ["train", "recipe.toml", "--output", "model"])
    assert "missing does not exist" in str(result.exception)
    assert result.stdout == f"data: {SUMMARY}\n"
