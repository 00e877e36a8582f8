"""`track` over time: timestamps, frame ranges, detections, damage and cameras that fail."""

import csv
import json
import signal
import subprocess
import sys

import numpy as np
import pytest

from edge_tracker.core.boxes import compute_iou
from edge_tracker.video.images import write_image
from edge_tracker.video.scene import as_thermal
from support.camera import BOX, RtspCamera
from support.data import format_rows, write_file
from support.helpers import ON_CPU, assert_cli_error, run_cli
from support.videos import count_frames, encode_video, zero_packets

FAST = {"preset": "ultrafast"}


@pytest.fixture(scope="module")
def video(tmp_path_factory, clip):
    path = tmp_path_factory.mktemp("track") / "clip.mp4"
    return encode_video(path, [frame for frame, _ in clip], fps=25, options=FAST)


def format_box(box):
    return ",".join(map(str, box))


def run_track(*arguments):
    process = run_cli("track", *arguments, *ON_CPU)
    assert process.returncode == 0, process.stderr
    return list(csv.DictReader(process.stdout.splitlines())), process.stderr


def compute_mean_iou(rows, clip):
    boxes = np.array([[row[key] for key in "xywh"] for row in rows], float)
    return compute_iou(boxes, np.array([clip[int(row["frame"])][1] for row in rows])).mean()


def test_track_starts_each_box_on_its_frame_within_the_range(video, clip):
    boxes = ("--box", f"12:{format_box(clip[12][1])}", "--box", "9,9,50,50")
    rows, _ = run_track(video, "--start-frame", 5, "--end-frame", 20, *boxes)
    first, second = ([row for row in rows if row["target"] == target] for target in "01")
    assert [int(row["frame"]) for row in first] == list(range(5, 21))
    assert [int(row["frame"]) for row in second] == list(range(12, 21))
    assert [float(row["timestamp"]) for row in rows] == [int(row["frame"]) / 25 for row in rows]
    assert compute_mean_iou(second, clip) > 0.6


def test_track_rejects_a_box_after_the_last_frame(video):
    assert_cli_error(run_cli("track", video, "--box", "30:9,9,50,50", *ON_CPU), "last frame is 29")


def test_track_fills_the_frames_between_mot_detections(video, clip, tmp_path):
    table = [[i + 1, -1, *np.add(clip[i][1], (1, 1, 0, 0)), 0.9, -1, -1, -1] for i in (2, 12, 22)]
    table.append([13, -1, 9, 9, 50, 50, 0.2, -1, -1, -1])
    rows, _ = run_track(video, "--detections", write_file(tmp_path / "det.txt", format_rows(table)))
    assert [(int(row["frame"]), row["target"]) for row in rows] == [(i, "0") for i in range(2, 30)]
    assert "class" not in rows[0]
    assert compute_mean_iou(rows, clip) > 0.6


def test_track_keeps_a_boxs_id_and_writes_its_detected_class(video, clip, tmp_path):
    table = format_rows([[index, *clip[index % 30][1], 0.9, 3] for index in (0, 10, 40)])
    path = write_file(tmp_path / "boxes.csv", f"frame,x,y,w,h,score,class\n{table}")
    rows, stderr = run_track(video, "--detections", path, "--box", format_box(clip[0][1]))
    assert [(row["target"], row["class"]) for row in rows] == [("0", "3")] * 30
    assert "go on to frame 40" in stderr


def test_track_matches_a_later_box_with_its_frames_detection(video, clip, tmp_path):
    path = write_file(tmp_path / "boxes.csv", format_rows([[2, *clip[2][1]]]))
    boxes = ("--box", "9,9,50,50", "--box", f"2:{format_box(clip[2][1])}")
    rows, _ = run_track(video, "--detections", path, *boxes, "--end-frame", 3)
    assert [row["target"] for row in rows] == list("000101")


def test_track_numbers_a_mot_sequences_frames_by_their_file_names(clip, tmp_path):
    for number in (2, 3, 5):
        write_image(tmp_path / "img1" / f"{number:06}.jpg", clip[number][0])
    path = write_file(tmp_path / "det.txt", format_rows([[3, -1, *clip[3][1], 0.9]]))
    process = run_cli("track", tmp_path / "img1", "--detections", path, "--format", "mot", *ON_CPU)
    assert [line.split(",")[0] for line in process.stdout.splitlines()] == ["3", "5"]


def test_track_rejects_a_later_box_outside_the_frame_before_any_row(video):
    process = run_cli("track", video, "--box", "9,9,50,50", "--box", "20:9000,9,5,5", *ON_CPU)
    assert_cli_error(process, "outside")
    assert not process.stdout


def test_track_imports_no_other_command_and_no_progress_bar(video):
    arguments = ["track", video, "--box", "9,9,50,50", "--end-frame", "1", *ON_CPU]
    command = [sys.executable, "-v", "-m", "edge_tracker", *arguments]
    stderr = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "import 'edge_tracker.cli.track'" in stderr
    for name in ("edge_tracker.evaluation", "edge_tracker.datasets", "tqdm", "scipy"):
        assert f"import '{name}'" not in stderr


def test_evaluate_scores_tracks_output_for_a_damaged_video(clip, tmp_path):
    (tmp_path / "data").mkdir()
    video = encode_video(tmp_path / "data/clip.mp4", [frame for frame, _ in clip], options=FAST)
    write_file(tmp_path / "data/clip.txt", format_rows([box for _, box in clip]))
    zero_packets(video, 19, 19)
    rows, stderr = run_track(video, "--box", format_box(clip[0][1]), "--video", tmp_path / "o.mp4")
    assert [int(row["frame"]) for row in rows] == [*range(19), *range(20, 30)]
    assert "frame 19 is missing" in stderr
    assert count_frames(tmp_path / "o.mp4") == 29
    with write_file(tmp_path / "results/clip.csv").open("w") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    arguments = ("--results", tmp_path / "results", "--model", "rnsf-edge", "--json", *ON_CPU)
    process = run_cli("evaluate", tmp_path / "data", *arguments)
    scores = {name: x["success"] for name, x in json.loads(process.stdout)["trackers"].items()}
    assert scores["results"] == pytest.approx(scores["rnsf-edge"], abs=0.04)
    assert scores["results"] > 0.55


def test_track_continues_after_a_slower_thermal_recording_ends(video, clip, tmp_path):
    images = [as_thermal(frame) for frame, _ in clip[:15:3]]
    times, options = np.arange(5) * 3 / 25, {"image_format": "gray", "options": FAST}
    thermal = encode_video(tmp_path / "thermal.mkv", images, times=times, **options)
    rows, stderr = run_track(video, "--thermal", thermal, "--box", format_box(clip[0][1]))
    assert [row["state"] for row in rows] == ["tracking"] * 30
    assert compute_mean_iou(rows, clip) > 0.5
    assert "has no frame within" in stderr


@pytest.mark.parametrize(
    ("cut_index", "cut_seconds"), [(1, 4), (0, 1.5)], ids=["thermal", "colour"]
)
def test_track_loses_neither_rows_nor_target_while_a_stream_is_cut(
    tmp_path, cut_index, cut_seconds
):
    cameras, video = [RtspCamera(fps=15) for _ in range(2)], tmp_path / "out.mp4"
    arguments = [cameras[0].url, "--thermal", cameras[1].url, "--box", BOX, "--format", "jsonl"]
    command = [sys.executable, "-m", "edge_tracker", "track", *arguments, "--video", video, *ON_CPU]
    rows = []

    def read_rows(seconds):
        start_index = len(rows)
        while (
            len(rows) == start_index
            or rows[-1]["timestamp"] < rows[start_index]["timestamp"] + seconds
        ):
            rows.append(json.loads(process.stdout.readline()))
        return len(rows) - start_index

    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            read_rows(0.5)
            steady_camera, cameras[cut_index].is_online = cameras[1 - cut_index], False
            start_count = steady_camera.frame_count
            for camera in cameras:
                camera.start_moving()
            row_count, sent_count = read_rows(cut_seconds), steady_camera.frame_count - start_count
            cameras[cut_index].is_online = True
            messages = [process.stderr.readline() for _ in range(2)]
            read_rows(0.5)
        finally:
            process.send_signal(signal.SIGTERM)
            rows += map(json.loads, process.stdout)
            process.stderr.read()
            for camera in cameras:
                camera.stop()
    assert (process.returncode, count_frames(video)) == (0, len(rows))
    assert [message.split()[0] for message in messages] == [b"Lost", b"Reconnected"]
    assert row_count > sent_count / 4  # A loaded machine drops stale frames.
    assert {row["state"] for row in rows} == {"tracking"}
    assert rows[-1]["x"] == pytest.approx(40 + steady_camera.get_shift(), abs=5)
