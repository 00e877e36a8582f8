"""The hardware decoder's path, with GStreamer's software elements in place of NVIDIA's."""

import shutil
import subprocess

import cv2
import numpy as np
import pytest

from edge_tracker.video import captures, jetson_decoder
from edge_tracker.video.sources import open_source
from support.camera import PASSWORD, decode_frame_index
from support.videos import encode_indexed_video, zero_packets

SOFTWARE_ELEMENTS = "avdec_h264 ! videoconvert"


def has_element(name):
    tool = shutil.which("gst-inspect-1.0")
    return tool and subprocess.run([tool, "--exists", name], check=False).returncode == 0


@pytest.fixture
def jetson(monkeypatch, tmp_path):
    monkeypatch.setattr(jetson_decoder, "_RELEASE_PATH", tmp_path)
    monkeypatch.setattr(jetson_decoder, "_DECODER_ELEMENTS", SOFTWARE_ELEMENTS)


@pytest.fixture
def gstreamer(jetson):
    if not all(map(has_element, ("avdec_h264", "h264parse", "matroskamux"))):
        pytest.skip("needs GStreamer's tools, with its good, bad and libav plugins")


def read_frames(path):
    return list(open_source(str(path)).frames)


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".ts"])
def test_hardware_frames_equal_ffmpegs(gstreamer, tmp_path, monkeypatch, caplog, suffix):
    times = np.cumsum([0, *[1, 3] * 20]) / 30
    path = encode_indexed_video(tmp_path / f"a ! b{suffix}", 40, times=times, colour_space=1)
    frames = read_frames(path)
    assert frames[-1].yuv_frame.key_frame  # Raw frames from the pipeline are all key frames.
    monkeypatch.setenv("EDGE_TRACKER_DECODER", "cpu")
    for frame, expected in zip(frames, read_frames(path), strict=True):
        assert frame.frame_index == expected.frame_index
        assert frame.timestamp == pytest.approx(expected.timestamp)
        np.testing.assert_array_equal(frame.get_image(), expected.get_image())
    assert not caplog.text


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
def test_ffmpeg_takes_over_at_damage(gstreamer, tmp_path, caplog, suffix):
    zero_packets(path := encode_indexed_video(tmp_path / f"clip{suffix}", 90), 44, 48)
    frames = read_frames(path)
    for frame in frames[:40] + frames[-20:]:
        assert frame.frame_index == decode_frame_index(frame.get_image())
    assert "on the CPU" in caplog.text
    assert "is damaged" in caplog.text


@pytest.mark.parametrize(
    "elements",
    [
        "absent",
        f"{SOFTWARE_ELEMENTS} ! videobalance brightness=0.1",
        f"{SOFTWARE_ELEMENTS} ! identity eos-after=20",
    ],
    ids=["no plugin", "wrong pixels", "early end"],
)
def test_ffmpeg_takes_over_from_a_faulty_decoder(
    gstreamer, tmp_path, monkeypatch, caplog, elements
):
    monkeypatch.setattr(jetson_decoder, "_DECODER_ELEMENTS", elements)
    frames = read_frames(encode_indexed_video(tmp_path / "clip.mp4", 30))
    assert [(x.frame_index, decode_frame_index(x.get_image())) for x in frames] == [
        (i, i) for i in range(30)
    ]
    assert "on the CPU" in caplog.text


def test_rtsp_pipeline_keeps_its_address_as_text(gstreamer, camera, tmp_path):
    pipeline = jetson_decoder.create_rtsp_pipeline(f'{camera.url}?a=" ! fakesink \\')
    sink = ["identity", "eos-after=4", "!", "filesink", f"location={tmp_path}/frames"]
    command = ["gst-launch-1.0", "--quiet", *pipeline.rpartition(" appsink")[0].split(), *sink]
    subprocess.run(command, timeout=30, check=True)
    frames = np.fromfile(tmp_path / "frames", np.uint8).reshape(-1, 96, 160, 4)
    assert np.diff(list(map(decode_frame_index, frames))).tolist() == [1, 1]


def test_rtsp_stream_falls_back_to_ffmpeg(jetson, camera, monkeypatch, caplog):
    monkeypatch.setattr(shutil, "which", lambda name: name)
    monkeypatch.setattr(cv2.videoio_registry, "hasBackend", lambda _: True)
    monkeypatch.setattr(captures, "open_pipeline", lambda _: cv2.VideoCapture())
    assert next(open_source(camera.url).frames).get_image().shape == (96, 160, 3)
    assert "on the CPU" in caplog.text
    assert PASSWORD not in caplog.text
