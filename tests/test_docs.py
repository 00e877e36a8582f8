"""Runs the README's code and the examples, and checks the docs' links and options."""

import re
import shlex
import subprocess
import sys
from collections import Counter
from itertools import groupby
from pathlib import Path

import numpy as np
import pytest

from edge_tracker.cli import commands
from edge_tracker.core.boxes import compute_box_iou, get_centre
from edge_tracker.video.scene import as_thermal
from support.data import create_blob_sequence, format_rows, write_clip, write_file, write_video
from support.helpers import ROOT, run_cli

README = (ROOT / "README.md").read_text()
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("edge_tracker/weights/*/*.md")]


def find_code_blocks(language, text=README):
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def parse_shell_commands(text):
    lines = "".join(find_code_blocks("sh", text)).replace("\\\n", "").splitlines()
    return [arguments for line in lines if (arguments := shlex.split(line, comments=True))]


def run_python(*arguments, cwd):
    process = subprocess.run([sys.executable, *arguments], cwd=cwd, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return process.stdout


@pytest.fixture
def video_directory(tmp_path, clip):
    write_video(tmp_path / "flight.mp4", [frame for frame, _ in clip], "mp4v")
    write_video(tmp_path / "flight-ir.mp4", [as_thermal(frame) for frame, _ in clip], "mp4v")
    return tmp_path


@pytest.mark.slow
def test_readme_commands_run(video_directory):
    """CI and the install tests cover the `./run` and pip commands."""
    prefixes = {"edge-tracker": ["-m", "edge_tracker"], "python": []}
    python_commands = [
        prefixes[program] + arguments
        for program, *arguments in parse_shell_commands(README)
        if program in prefixes
    ]
    for arguments in python_commands:
        run_python(*arguments, cwd=video_directory)
    assert len(python_commands) >= 3
    assert (video_directory / "boxes.csv").read_text().count("tracking") == 30


def test_readme_python_program_runs(clip, capsys):
    (program,) = find_code_blocks("python")
    exec(program, {"first_frame": clip[0][0], "next_frame": clip[1][0]})
    assert "tracking" in capsys.readouterr().out


def run_example(name, *arguments, cwd=ROOT):
    """Return the fields of each line that the example prints."""
    output = run_python(ROOT / f"examples/{name}.py", *map(str, arguments), cwd=cwd)
    return [line.split() for line in output.splitlines()]


def assert_tracking_at(fields, expected_box):
    assert fields[0] == "tracking"
    # The car turns, and its box doubles in width, so the size may lag more than the centre.
    box = tuple(map(float, fields[1:5]))
    np.testing.assert_allclose(get_centre(box), get_centre(expected_box), atol=4)
    assert compute_box_iou(box, expected_box) > 0.55


def test_every_example_has_a_test():
    source = Path(__file__).read_text()
    assert [x.name for x in ROOT.glob("examples/*.py") if f'"{x.stem}"' not in source] == []


@pytest.mark.parametrize("name", ["in_place_of_opencv", "one_target", "thermal_and_masks"])
def test_example_tracks_demo_target(name, video_directory, clip):
    lines = run_example(name, "flight.mp4", *map(round, clip[0][1]), cwd=video_directory)
    assert_tracking_at(lines[-1], clip[-1][1])


def test_gimbal_example_keeps_target_centred_through_occlusion():
    states, errors = zip(*(line[:2] for line in run_example("follow_with_gimbal")), strict=True)
    assert [state for state, _ in groupby(states)] == ["tracking", "lost", "tracking"]
    assert max(map(float, errors)) < 20
    assert float(errors[-1]) < 6


def test_detector_example_keeps_one_id_for_each_car(clip):
    lines = run_example("track_detections")
    assert Counter(line[1] for line in lines) == dict.fromkeys("012", len(clip))
    assert {line[2] for line in lines[-3:]} == {"tracking"}
    boxes = np.array([line[3:] for line in lines[-3:]], float)
    assert np.abs(boxes - clip[-1][1]).max(1).min() < 8


def test_rig_example_tracks_in_narrower_thermal_view_after_colour_stops(tmp_path, clip):
    frames = [frame for frame, _ in clip]
    write_video(tmp_path / "colour.avi", frames[:10])
    write_video(tmp_path / "thermal.avi", [as_thermal(frame[20:, 80:]) for frame in frames])
    corners = [(x, y) for x in (100, 600) for y in (40, 320)]
    points = format_rows((x, y, (x - 80) / 2, (y - 20) / 2) for x, y in corners)
    write_file(tmp_path / "points.csv", points)
    process = run_cli("align", "colour.avi", "thermal.avi", "--points", "points.csv", cwd=tmp_path)
    assert process.returncode == 0, process.stderr
    arguments = "colour.avi", "thermal.avi", "alignment.json", *clip[0][1]
    lines = run_example("colour_and_thermal_rig", *arguments, cwd=tmp_path)
    assert_tracking_at(lines[-1], clip[-1][1])


def test_fine_tune_example_scores_both_models(tmp_path):
    pytest.importorskip("torch")
    for seed, split in enumerate(("train", "validation", "test")):
        write_clip(tmp_path / split / "clip", "otb", *create_blob_sequence(seed, 4))
    options = [f"--set={setting}" for setting in ("steps=1", "batch=2", "calibration_pairs=0")]
    lines = run_example("fine_tune", ".", "tuned", *options, cwd=tmp_path)
    (scores,) = (line[2::2] for line in lines if line[:2] == ["Test", "success:"])
    assert min(map(float, scores)) > 0.5
    assert lines[-1][0] in ("Deploy", "Keep")


@pytest.mark.parametrize("page", PAGES, ids=lambda path: str(path.relative_to(ROOT)))
def test_page_links_resolve_and_options_exist(page):
    text = page.read_text()
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        path = page.parent / target if target else page
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.+)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", x).lower().replace(" ", "-") for x in headings]
    for program, *arguments in parse_shell_commands(text):
        if program == "edge-tracker":
            option_names = {
                name
                for option in commands.get_command(None, arguments[0]).params
                for name in option.opts
            }
            assert {argument for argument in arguments if argument.startswith("--")} <= option_names
