"""Live capture, against a real RTSP stream on the loopback address."""

import json
import signal
import subprocess
import sys
import time

import pytest

from edge_tracker.core.errors import InputError
from edge_tracker.video.frames import TimedFrame
from edge_tracker.video.live import CameraState, select_frames
from edge_tracker.video.synced_capture import SyncedCapture
from support.camera import BOX, PASSWORD, RtspCamera, decode_frame_index
from support.helpers import ON_CPU, assert_cli_error, run_cli
from support.videos import count_frames


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_live_capture_yields_newest_frame_to_slow_reader(camera):
    with SyncedCapture(camera.url).open_frames() as frame_pairs:
        first_index = decode_frame_index(next(frame_pairs)[0])
        wait_until(lambda: camera.frame_count > first_index + 150)
        assert decode_frame_index(next(frame_pairs)[0]) > first_index + 75


def test_live_capture_reconnects_after_disconnection(camera, caplog):
    with SyncedCapture(camera.url).open_frames() as frame_pairs:
        next(frame_pairs)
        camera.is_online = False
        wait_until(lambda: "Lost the stream" in caplog.text)
        last_index, camera.is_online = camera.frame_count, True
        assert next(n for frame, _ in frame_pairs if (n := decode_frame_index(frame)) >= last_index)
    assert camera.session_count == 2
    assert "Reconnected to the stream" in caplog.text
    assert PASSWORD not in caplog.text


def test_live_capture_pairs_two_streams(camera):
    thermal_camera = RtspCamera()
    with SyncedCapture(camera.url, thermal_camera.url).open_frames() as frame_pairs:
        indices = [[*map(decode_frame_index, next(frame_pairs))] for _ in range(20)]
    thermal_camera.stop()
    assert all(a < b for a, b in zip(indices[0], indices[-1], strict=True))


@pytest.mark.parametrize("offset", [-0.4, 0.4])
def test_live_offset_delays_the_camera_with_less_latency(camera, offset):
    thermal_camera = RtspCamera()
    capture = SyncedCapture(camera.url, thermal_camera.url, thermal_offset=offset)
    with capture.open_synced_frames(end_index=0) as synced_frames:
        ((_, _, colour, thermal),) = synced_frames
    thermal_camera.stop()
    assert colour.timestamp == pytest.approx(thermal.timestamp, abs=0.25)
    with pytest.raises(InputError, match="within 2 s"):
        SyncedCapture(camera.url, camera.url, thermal_offset=10 * offset)


def test_live_capture_continues_when_one_camera_does_not_reconnect(camera, caplog):
    thermal_camera = RtspCamera()
    with SyncedCapture(camera.url, thermal_camera.url).open_synced_frames(None, 0) as frames:
        next(frames)
        thermal_camera.stop()
        wait_until(lambda: "Continuing with one camera" in caplog.text)
        assert next(x for x in frames if x.thermal is None).primary
        camera.is_online = False
        with pytest.raises(InputError, match="did not reconnect"):
            list(frames)


def run_selection(colour_times, thermal_times):
    """Return the colour and thermal times of each selection, as frames arrive at these times."""
    cameras, pairs = [CameraState(1 / 30), CameraState(1 / 30)], []
    arrivals = [(time, 0) for time in colour_times] + [(time, 1) for time in thermal_times]
    for arrival_time, camera_index in sorted(arrivals):
        cameras[camera_index].add_frame(TimedFrame.from_image(0, arrival_time, None))
        if selection := select_frames(cameras):
            pairs.append([frame and frame.timestamp for frame in selection[1]])
    return pairs


@pytest.mark.parametrize("steady_index", [0, 1], ids=["thermal degraded", "colour degraded"])
@pytest.mark.parametrize(
    "degraded_times",
    [[i / 9 for i in range(90)], [i / 30 for i in range(300) if not 150 <= i < 270]],
    ids=["slower", "cut"],
)
def test_select_frames_keeps_the_rate_of_the_steady_camera(steady_index, degraded_times):
    steady_times = [0.01 + i / 30 for i in range(300)]
    pairs = run_selection(*[steady_times, degraded_times][:: 1 - 2 * steady_index])
    # Detecting that the colour camera has stalled or is slower takes a few frames.
    assert len({pair[steady_index] for pair in pairs}) >= (290 if steady_index else 300)
    assert all(abs(colour - thermal) < 0.17 for colour, thermal in pairs if colour and thermal)
    assert all(time is not None for pair in pairs[-20:] for time in pair)


def test_live_timestamps_are_increasing_unix_times(camera):
    start_time = time.time()
    with SyncedCapture(camera.url).open_synced_frames(end_index=9) as synced_frames:
        timestamps = [frames.timestamp for frames in synced_frames]
    assert len(timestamps) == 10
    assert start_time - 0.2 < timestamps[0] < timestamps[-1] <= time.time()
    assert timestamps == sorted(set(timestamps))


def test_track_completes_outputs_on_signal_during_outage(camera, tmp_path):
    video = tmp_path / "out.mp4"
    arguments = [camera.url, "--box", BOX, "--format", "jsonl", "--video", video, *ON_CPU]
    command = [sys.executable, "-m", "edge_tracker", "track", *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        rows = [process.stdout.readline() for _ in range(10)]
        camera.is_online = False
        stderr = process.stderr.readline()
        process.send_signal(signal.SIGTERM)
        rows += process.stdout.readlines()
        stderr += process.stderr.read()
    assert process.returncode == 0
    assert b"Lost the stream" in stderr
    assert json.loads(rows[9])["x"] == pytest.approx(40, abs=4)
    assert count_frames(video) == len(rows)
    assert PASSWORD.encode() not in stderr + b"".join(rows) + video.read_bytes()


def test_live_capture_raises_after_reconnect_timeout(camera):
    with SyncedCapture(camera.url).open_frames(reconnect_timeout=0.3) as frame_pairs:
        next(frame_pairs)
        camera.is_online = False
        with pytest.raises(InputError, match="stream disconnected and did not reconnect"):
            list(frame_pairs)


@pytest.mark.parametrize(
    ("create_arguments", "expected_message"),
    [
        (lambda url: [url.replace("admin", "guest")], "stream cannot be opened"),
        (lambda url: [url.replace("://", ":/")], "does not exist"),
        (lambda url: [url.removeprefix("rtsp://")], "does not exist"),
        (lambda url: [url.replace("rtsp", "rstp")], "scheme must be one of"),
        (lambda url: [f"{url}\udcff"], "valid UTF-8"),
        (lambda url: [url.replace("rtsp", "csi")], "CSI address must be"),
        (lambda url: [url, url], "extra argument"),
        (lambda url: [url, f"--model={url}"], "neither"),
        (lambda url: [url, "--thermal", f"{url}?x".replace("admin", "guest")], "thermal stream"),
    ],
)
def test_track_error_omits_password(camera, create_arguments, expected_message):
    process = run_cli("track", *create_arguments(camera.url), "--box", BOX, *ON_CPU)
    assert_cli_error(process, expected_message)
    assert PASSWORD not in process.stderr + process.stdout
