import numpy as np
import pytest

from edge_tracker.datasets.frame_readers import VideoReader, open_paired_reader
from support.camera import decode_frame_index
from support.videos import encode_indexed_video, zero_packets


def read_indices(reader, indices):
    return list(map(decode_frame_index, reader.read(indices)))


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".ts"])
def test_video_reader_seeks_exact_frames_with_variable_frame_rate(tmp_path, suffix):
    times = np.cumsum(np.repeat([10, 70, 20], 150)) / 600
    reader = VideoReader(encode_indexed_video(tmp_path / f"phone{suffix}", 450, times=times))
    for indices in ([0, 1, 90, 91, 91, 260, 449], [170], [300, 420]):
        assert read_indices(reader, indices) == indices
    np.testing.assert_allclose(reader.timestamps, times - times[0], atol=1e-3)


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("clip.avi", "libx264", {}),
        ("clip.avi", "mpeg4", {"bf": "2"}),
        ("clip.h264", "libx264", {}),
        ("clip.mpg", "mpeg2video", {"bf": "2"}),
        ("clip.mp4", "libx264", {"x264-params": "open-gop=1"}),
        ("clip.ts", "libx264", {"x264-params": "intra-refresh=1"}),
    ],
)
def test_video_reader_seeks_exact_frames_in_any_structure(tmp_path, name, codec, options):
    reader = VideoReader(encode_indexed_video(tmp_path / name, 100, codec=codec, options=options))
    assert len(reader) == 100
    for index in range(3, 100, 8):
        assert read_indices(reader, [index]) == [index]


@pytest.mark.parametrize("suffix", [".avi", ".ts", ".mkv", ".mp4"])
def test_video_reader_keeps_indices_after_damage(tmp_path, caplog, suffix):
    path = encode_indexed_video(tmp_path / f"clip{suffix}", 150)
    zero_packets(path, 24, 29)
    for reader in (VideoReader(path), VideoReader(path)):  # The second one uses the cache.
        assert len(reader) == len(read_indices(reader, range(150))) == 150
        assert read_indices(reader, [10, 50, 140]) == [10, 50, 140]
    assert caplog.text.count("is damaged") == 2


def test_paired_reader_reads_the_nearest_thermal_frame(tmp_path):
    colour = VideoReader(encode_indexed_video(tmp_path / "colour.mp4", 60))
    thermal = VideoReader(encode_indexed_video(tmp_path / "thermal.mkv", 18, fps=9))
    reader = open_paired_reader(colour, thermal)
    assert len(reader) == 60
    assert read_indices(reader, [0, 1, 2, 30, 59]) == [0, 0, 1, 9, 17]


@pytest.mark.parametrize("content", [b"", b"damaged"])
def test_video_reader_rebuilds_damaged_index_cache(tmp_path, cache_directory, content):
    path = encode_indexed_video(tmp_path / "clip.mp4", 3)
    VideoReader(path)
    (cache_path,) = cache_directory.rglob("*.msgpack")
    cache_path.write_bytes(content)
    assert len(VideoReader(path)) == 3
    assert cache_path.read_bytes() != content
