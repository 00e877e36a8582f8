import resource
import signal
from contextlib import closing, contextmanager
from pathlib import Path

import av
import numpy as np
import pytest

from edge_tracker import Result
from edge_tracker.video.drawing import draw_results
from edge_tracker.video.sources import open_source
from edge_tracker.video.writers import VideoWriter
from support.data import create_blob_sequence
from support.videos import count_frames, encode_video

FRAMES = create_blob_sequence()[0]


@contextmanager
def limit_file_size(byte_count):
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (byte_count, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


def write_frames(path, frames, fps=29.97):
    with closing(VideoWriter(path, fps)) as writer:
        for frame in frames:
            writer.write(frame)


@pytest.mark.parametrize("name", ["vid\udce9o.mp4", "tee:a|b.mkv", "%03d.mov"])
def test_video_writer_never_interprets_the_file_name(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    write_frames(Path(name), FRAMES)
    assert [(path.name, count_frames(path)) for path in tmp_path.iterdir()] == [(name, len(FRAMES))]


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".avi"])
def test_video_writer_writes_browser_h264_at_any_rate_and_size(tmp_path, suffix):
    frames = [frame[:199, :151] for frame in FRAMES[:6]] + list(FRAMES[6:])
    write_frames(path := tmp_path / f"out{suffix}", frames, fps=119.937)
    with av.open(str(path)) as container:
        decoder = container.streams.video[0].codec_context
        assert (decoder.name, decoder.pix_fmt, decoder.profile) == (
            "h264",
            "yuv420p",
            "Constrained Baseline",
        )
    decoded = list(open_source(str(path)).frames)
    np.testing.assert_allclose([x.timestamp for x in decoded], np.arange(12) / 119.937, atol=1e-3)
    assert np.abs(decoded[0].get_image()[:199, :151] - frames[0].astype(int)).mean() < 5


@pytest.mark.parametrize("colour_space", [1, 6], ids=["BT.709", "BT.601"])
def test_video_writer_draws_on_decoded_planes_as_on_bgr(tmp_path, colour_space):
    source_path = encode_video(
        tmp_path / "in.mp4", FRAMES[:3], times=[0, 0.1, 0.5], colour_space=colour_space
    )
    mask = np.zeros((200, 200), bool)
    mask[120:160, 30:90] = True
    polygon = np.float32([[30, 120], [90, 120], [90, 160], [30, 160]])
    results = {0: Result((30, 120, 60, 40), 0.5, "tracking", mask, polygon)}
    frames = list(open_source(str(source_path)).frames)
    with closing(VideoWriter(tmp_path / "out.mp4", 30)) as writer:
        for frame in frames:
            writer.write_results(frame, results, "")
    for frame, output in zip(frames, open_source(str(tmp_path / "out.mp4")).frames, strict=True):
        errors = np.abs(
            output.get_image() - draw_results(frame.get_image(), results, "").astype(int)
        )
        assert frame.yuv_frame is not None
        assert output.timestamp == pytest.approx(frame.timestamp)
        assert errors[125:155, 35:85].mean() < 12  # The mask.
        assert errors[82:98, 66:80].mean() < 5  # The saturated blob.


def test_draw_results_draws_visible_edges_of_huge_box():
    canvas = draw_results(FRAMES[0], {0: Result.from_initial_box((50, 60, 1e300, 1e300))}, "")
    assert canvas[60, -1].tolist() == canvas[-1, 50].tolist() == [80, 255, 80]


@pytest.mark.parametrize("suffix", [".mp4", ".mov", ".mkv", ".avi"])
@pytest.mark.parametrize("repeat_count", [1, 25], ids=["within buffer", "beyond buffer"])
def test_video_writer_raises_wherever_the_file_is_truncated(tmp_path, suffix, repeat_count):
    path, frames = tmp_path / f"out{suffix}", FRAMES * repeat_count
    write_frames(path, frames)
    size = path.stat().st_size
    for byte_count in (size // 2, size - 1):
        with pytest.raises(OSError, match="not written in full"), limit_file_size(byte_count):
            write_frames(path, frames)


def test_video_that_cannot_be_created_fails_on_the_first_frame(tmp_path):
    (path := tmp_path / "out.mp4").symlink_to(tmp_path / "missing" / "out.mp4")
    with pytest.raises(OSError, match="was not written"):
        VideoWriter(path, 30).write(np.zeros((48, 64, 3), np.uint8))
