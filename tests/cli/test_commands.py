import csv
import json
import re
import resource
import signal
import subprocess
import sys

import cv2
import numpy as np
import pytest

from edge_tracker.core.boxes import get_centre
from edge_tracker.core.outputs import check_outputs
from edge_tracker.video.scene import as_thermal
from edge_tracker.video.sources import open_source
from support.data import write_file, write_video
from support.helpers import ON_CPU, assert_cli_error, run_cli, track_clip
from support.videos import count_frames


@pytest.fixture
def box(clip):
    return ",".join(map(str, clip[0][1]))


@pytest.mark.slow
def test_track_matches_api_with_built_model(otb_clip, clip, box, tmp_path):
    model, boxes, video = tmp_path / "model", tmp_path / "new/boxes.csv", tmp_path / "out.mp4"
    build_process = run_cli("--output", model, *ON_CPU, module="edge_tracker.build_engine")
    assert "ONNX Runtime" in build_process.stdout
    outputs = ("--output", boxes, "--video", video)
    process = run_cli("track", otb_clip / "img", "--box", box, "--model", model, *outputs, *ON_CPU)
    assert re.search(r"30 frames.* \d+ FPS.*\n.*crop .*network .*write", process.stderr)
    header, first_row, *rows = csv.reader(boxes.read_text().splitlines())
    assert header == ["frame", "target", "x", "y", "w", "h", "score", "state", "timestamp"]
    np.testing.assert_allclose(np.array(first_row[:7], float), [0, 0, *clip[0][1], 1], atol=0.01)
    np.testing.assert_allclose(
        np.array([row[2:6] for row in rows], float), track_clip(clip), atol=0.01
    )
    assert count_frames(video) == len(clip)

    second_process = run_cli("track", video, "--box", box, "--box", "9,9,50,50", *ON_CPU)
    ids = [tuple(arguments.split(",")[:2]) for arguments in second_process.stdout.splitlines()[1:]]
    assert ids == [(str(frame), target) for frame in range(30) for target in "01"]


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("img --box 1,2,3", "four numbers"),
        ("img --box 900,2,3,4 --output groundtruth_rect.txt --overwrite", "outside"),
        ("img", "--box"),
        ("img --box one:1,2,3,4", "frame index"),
        ("img --box 4:1,2,3,4 --start-frame 5", "outside the range"),
        ("img --box 1,2,3,4 --start-frame 30", "past the last frame"),
        ("img --box 1,2,3,4 --model absent", "neither a bundled model"),
        ("img --box 1,2,3,4 --output img/2.bmp", "is an input"),
        ("img --box 1,2,3,4 --output a.avi --video a.avi", "same file"),
        ("img --box 1,2,3,4 --video out.gif", ".mp4"),
        ("img --box 1,2,3,4 --output /dev/full", "No space"),
        ("img --box 1,2,3,4 --model siammff-edge", "needs a thermal frame"),
        ("img --box 1,2,3,4 --model rnsf-edge --thermal img", "reads one camera"),
        ("absent.mp4 --box 1,2,3,4", "does not exist"),
        ("broken.mp4 --box 1,2,3,4", "not a readable video"),
        (". --box 1,2,3,4", "no images"),
    ],
)
def test_track_prints_one_line_and_changes_no_file_on_invalid_input(
    otb_clip, arguments, expected_message
):
    (otb_clip / "broken.mp4").write_bytes(b"not a video")
    sizes = {path: path.stat().st_size for path in otb_clip.rglob("*.*")}
    assert_cli_error(run_cli("track", *arguments.split(), *ON_CPU, cwd=otb_clip), expected_message)
    assert {path: path.stat().st_size for path in otb_clip.rglob("*.*")} == sizes


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_track_leaves_complete_rows_and_playable_video_on_signal(
    otb_clip, box, tmp_path, signal_number
):
    for index in range(31, 3000):
        (otb_clip / "img" / f"{index}.bmp").symlink_to("30.bmp")
    arguments = [
        sys.executable,
        "-m",
        "edge_tracker",
        "track",
        otb_clip / "img",
        "--box",
        box,
        *ON_CPU,
    ]
    with subprocess.Popen(
        [*arguments, "--video", tmp_path / "out.mp4"], stdout=subprocess.PIPE
    ) as process:
        process.stdout.readline()
        process.send_signal(signal_number)
        rows = process.stdout.read().decode().splitlines()
    assert process.returncode == 130
    assert count_frames(tmp_path / "out.mp4") == len(rows) < 2999


def test_track_writes_same_results_in_every_format(otb_clip, box, tmp_path):
    cv2.imwrite(str(otb_clip / "img/31.bmp"), np.zeros((360, 640), np.uint8))
    arguments = ("track", otb_clip / "img", "--box", box, *ON_CPU)
    table = list(csv.DictReader(run_cli(*arguments).stdout.splitlines()))
    run_cli(*arguments, "--output", tmp_path / "boxes.jsonl")
    objects = list(map(json.loads, (tmp_path / "boxes.jsonl").read_text().splitlines()))
    assert objects == [
        {k: v if k == "state" else float(v) for k, v in row.items()} for row in table
    ]
    assert [row["state"] for row in table] == ["tracking"] * 30 + ["lost"]
    mot = np.loadtxt(run_cli(*arguments, "--format", "mot").stdout.splitlines(), delimiter=",")
    values = np.array([list(row.values())[:7] for row in objects[:30]])
    np.testing.assert_allclose(mot[:, :7] - values, [[1, 1, 1, 1, 0, 0, 0]] * 30, atol=0.011)
    assert (mot[:, 7:] == -1).all()


def test_track_writes_masks_to_files_and_video(otb_clip, clip, box, tmp_path):
    thermal = write_video(tmp_path / "thermal.avi", [as_thermal(frame) for frame, _ in clip])
    arguments = ("track", otb_clip / "img", "--box", box, "--thermal", thermal, *ON_CPU)
    arguments += ("--mask-folder", "masks", "--video", "out.avi", "--format", "jsonl")
    last_row = json.loads(run_cli(*arguments, cwd=tmp_path).stdout.splitlines()[-1])
    mask = cv2.imread(str(tmp_path / "masks/0/000029.png"), cv2.IMREAD_GRAYSCALE) > 0
    centre = np.argwhere(mask).mean(0)[::-1]
    np.testing.assert_allclose(
        [np.mean(last_row["polygon"], 0), centre], [get_centre(clip[-1][1])] * 2, atol=4
    )
    *_, last_frame = open_source(str(tmp_path / "out.avi")).frames
    annotated_frame = last_frame.get_image()
    assert annotated_frame[mask][:, 1].mean() > clip[-1][0][mask][:, 1].mean() + 50


def test_track_reports_full_disk_when_writing_video(otb_clip, box, tmp_path):
    def limit_file_size():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    arguments = ("track", otb_clip / "img", "--box", box, "--video", tmp_path / "out.mp4", *ON_CPU)
    assert_cli_error(run_cli(*arguments, preexec_fn=limit_file_size), "not written in full")


def test_demo_reports_success_and_writes_video(tmp_path):
    process = run_cli("demo", *ON_CPU, cwd=tmp_path)
    output_names = ("model/model.json", "demo.mp4", "demo.jpg")
    write_file(tmp_path / "edge-tracker-demo/model/notes.txt", "notes")
    check_outputs("demo", [tmp_path / "edge-tracker-demo" / name for name in output_names])
    assert float(re.search(r"success ([\d.]+), \d+ FPS", process.stdout)[1]) > 0.55
    assert count_frames(tmp_path / "edge-tracker-demo/demo.mp4") == 300
