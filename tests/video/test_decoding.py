"""Frame numbers, timestamps and pixels of recordings, damaged ones included."""

import struct

import av
import numpy as np
import pytest

from edge_tracker.video.sources import open_source
from support.camera import create_indexed_frame, decode_frame_index
from support.videos import (
    encode_indexed_video,
    encode_video,
    list_packet_ranges,
    zero_packets,
)

FORMATS = pytest.mark.parametrize(
    ("suffix", "options"),
    [
        *((suffix, {}) for suffix in (".mp4", ".mkv", ".ts", ".avi")),
        (".avi", {"codec": "mjpeg", "pixel_format": "yuvj420p"}),
        (".avi", {"codec": "mpeg4"}),
        (".ts", {"codec": "mpeg2video"}),
    ],
    ids=["mp4", "mkv", "ts", "avi", "mjpeg avi", "mpeg4 avi", "mpeg2 ts"],
)


def read_frames(path):
    return list(open_source(str(path)).frames)


def assert_indices_match_content(frames):
    assert [decode_frame_index(x.get_image()) for x in frames] == [x.frame_index for x in frames]
    np.testing.assert_allclose([x.timestamp * 30 - x.frame_index for x in frames], 0, atol=0.05)


@FORMATS
def test_undamaged_video_is_numbered_consecutively_without_warnings(
    tmp_path, caplog, suffix, options
):
    frames = read_frames(encode_indexed_video(tmp_path / f"clip{suffix}", 40, **options))
    assert_indices_match_content(frames)
    assert (len(frames), caplog.text) == (40, "")


@FORMATS
@pytest.mark.parametrize("packet_range", [(24, 28), (12, 33)], ids=["short", "long"])
def test_frames_keep_their_indices_after_damage(tmp_path, caplog, suffix, options, packet_range):
    path = encode_indexed_video(tmp_path / f"clip{suffix}", 70, **options)
    zero_packets(path, *packet_range)
    frames = read_frames(path)
    assert_indices_match_content(frames[:8] + frames[-20:])
    assert frames[-1].frame_index == 69
    assert "is damaged" in caplog.text


@pytest.mark.parametrize("suffix", [".mkv", ".ts"])
def test_frames_keep_their_indices_when_bytes_are_removed(tmp_path, suffix):
    path = encode_indexed_video(tmp_path / f"clip{suffix}", 70)
    content = path.read_bytes()
    start = len(content) // 3 // 188 * 188
    path.write_bytes(content[:start] + content[start + 50 * 188 :])
    assert_indices_match_content(read_frames(path)[-20:])


@pytest.mark.parametrize("packet_index", [23, 24, 25, 26, 57, 58, 59])
def test_one_zeroed_packet_loses_one_frame(tmp_path, caplog, packet_index):
    path = encode_indexed_video(
        tmp_path / "clip.mp4", 60, options={"g": "250", "sc_threshold": "0"}
    )
    zero_packets(path, packet_index, packet_index)
    indices = [frame.frame_index for frame in read_frames(path)]
    assert len(indices) == len(set(indices) & set(range(60))) == 59
    assert len(caplog.records) == 1


def test_frames_keep_their_indices_when_the_first_key_frame_is_lost(tmp_path):
    path = encode_indexed_video(tmp_path / "clip.mp4", 40)
    zero_packets(path, 0, 0)
    assert_indices_match_content(read_frames(path)[-20:])


@pytest.mark.parametrize("suffix", [".mkv", ".avi"])
def test_truncated_video_yields_its_complete_frames_and_a_warning(tmp_path, caplog, suffix):
    path = encode_indexed_video(tmp_path / f"clip{suffix}", 60, options={"bf": "0"})
    path.write_bytes(path.read_bytes()[: list_packet_ranges(path)[35][1] - 100])
    assert_indices_match_content(frames := read_frames(path)[:35])
    assert len(frames) == 35
    assert "of the 60 frames" in caplog.text


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".ts"])
def test_variable_rate_video_keeps_timestamps_and_has_no_gaps(tmp_path, caplog, suffix):
    times = np.cumsum([0, *np.random.default_rng(0).choice([1, 1, 1, 2, 7], 49)]) / 30
    frames = read_frames(encode_indexed_video(tmp_path / f"clip{suffix}", 50, times=times))
    np.testing.assert_allclose([frame.timestamp for frame in frames], times, atol=1e-3)
    assert ([frame.frame_index for frame in frames], caplog.text) == (list(range(50)), "")


def test_joined_transport_streams_continue_in_index_and_time(tmp_path):
    path = encode_indexed_video(tmp_path / "clip.ts", 30)
    path.write_bytes(path.read_bytes() * 2)
    frames = read_frames(path)
    assert [decode_frame_index(x.get_image()) for x in frames] == [*range(30)] * 2
    assert (frames[-1].frame_index, frames[-1].timestamp) == (59, pytest.approx(59 / 30))


@pytest.mark.parametrize(
    ("name", "codec", "pixel_format"),
    [
        ("clip.mkv", "ffv1", "gray16le"),
        ("clip.mov", "png", "gray16be"),
        ("clip.mkv", "ffv1", "gray14le"),
        ("clip.mkv", "ffv1", "gray10le"),
    ],
)
def test_grey_video_keeps_its_values(tmp_path, name, codec, pixel_format):
    image = np.random.default_rng(0).integers(700, 900, (48, 70), np.uint16)
    options = {"codec": codec, "pixel_format": pixel_format, "image_format": pixel_format}
    (frame,) = read_frames(encode_video(tmp_path / name, [image], **options))
    np.testing.assert_array_equal(frame.get_image(), image, strict=True)


def test_colour_video_keeps_more_than_8_bits(tmp_path):
    image = np.tile(np.linspace(29000, 29200, 64).astype(np.uint16)[:, None], (48, 1, 3))
    options = {"codec": "ffv1", "pixel_format": "yuv444p16le", "image_format": "rgb48le"}
    (frame,) = read_frames(encode_video(tmp_path / "clip.mkv", [image], **options))
    assert int(np.ptp(frame.get_image()[..., 1])) == pytest.approx(200, abs=10)


@pytest.mark.parametrize(
    "options",
    [
        {"options": {"flags": "+ildct+ilme", "x264-params": "tff=1"}},
        {"colour_space": 1},
        {"pixel_format": "yuvj420p"},
        {"pixel_format": "yuv444p"},
    ],
    ids=["interlaced", "BT.709", "full range", "4:4:4"],
)
def test_video_decodes_to_its_original_colours(tmp_path, options):
    image = create_indexed_frame(5)
    frame = read_frames(encode_video(tmp_path / "clip.mp4", [image] * 3, **options))[-1]
    points = [40, 10, 88, 88], [52, 10, 5, 15]
    np.testing.assert_allclose(frame.get_image()[points], image[points], atol=8)


@pytest.mark.parametrize(
    ("matrix", "transform"),
    [
        ((0, 1, -1, 0), lambda image: np.rot90(image, -1)),
        ((0, -1, 1, 0), np.rot90),
        ((-1, 0, 0, -1), lambda image: np.rot90(image, 2)),
        ((-1, 0, 0, 1), np.fliplr),
    ],
    ids=["clockwise", "anticlockwise", "inverted", "mirrored"],
)
def test_display_matrix_is_applied(tmp_path, matrix, transform):
    path = encode_video(tmp_path / "clip.mp4", [create_indexed_frame(5)] * 2)
    expected_image, content = (
        transform(read_frames(path)[1].get_image()),
        bytearray(path.read_bytes()),
    )
    a, b, c, d = (value << 16 for value in matrix)
    struct.pack_into(">5i", content, content.index(b"tkhd") + 44, a, b, 0, c, d)
    path.write_bytes(content)
    np.testing.assert_array_equal(read_frames(path)[1].get_image(), expected_image)


def test_video_with_audio_and_latin_1_tags_is_read_without_warnings(tmp_path, caplog):
    with av.open(str(path := tmp_path / "clip.mkv"), "w") as container:
        container.metadata["title"] = "cafe title"
        audio = container.add_stream("pcm_s16le", 8000, layout="mono")
        video = container.add_stream("mpeg4", 30, width=160, height=96)
        for index in range(20):
            samples = av.AudioFrame.from_ndarray(np.zeros((1, 800), np.int16), "s16", "mono")
            samples.sample_rate, samples.pts = 8000, 800 * index
            frame = av.VideoFrame.from_ndarray(create_indexed_frame(index), "bgr24")
            frame.pts = index + 5 * (index > 9)
            container.mux([*audio.encode(samples), *video.encode(frame)])
    path.write_bytes(path.read_bytes().replace(b"cafe title", b"caf\xe9 title"))
    assert ([x.frame_index for x in read_frames(path)], caplog.text) == (list(range(20)), "")


def test_variable_rate_avi_is_not_taken_for_a_damaged_one(tmp_path, caplog):
    times = np.cumsum([0, *[1, 1, 3, 12] * 5]) / 30
    frames = read_frames(encode_indexed_video(tmp_path / "clip.avi", 21, times=times))
    assert ([frame.frame_index for frame in frames], caplog.text) == (list(range(21)), "")


def test_frames_keep_their_indices_when_packets_before_the_first_frame_are_missing(tmp_path):
    path = encode_indexed_video(tmp_path / "clip.flv", 40)
    (_, first_end), (_, second_end) = list_packet_ranges(path)[:2]
    content = bytearray(path.read_bytes())
    content[first_end // 8 : second_end] = bytes(second_end - first_end // 8)
    path.write_bytes(content)
    assert_indices_match_content(read_frames(path)[-20:])


def test_recording_that_starts_between_key_frames_gets_a_warning(tmp_path, caplog):
    path = encode_indexed_video(tmp_path / "clip.ts", 40, options={"sc_threshold": "0"})
    path.write_bytes(path.read_bytes()[list_packet_ranges(path)[2][0] :])
    first_frame = read_frames(path)[0]
    assert (first_frame.frame_index, decode_frame_index(first_frame.get_image())) == (0, 10)
    assert "does not start with a key frame" in caplog.text
