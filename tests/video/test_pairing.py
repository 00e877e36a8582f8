"""Pairing two recordings."""

import numpy as np
import pytest

from edge_tracker.core.errors import InputError
from edge_tracker.video.synced_capture import SyncedCapture
from support.camera import create_indexed_frame, decode_frame_index
from support.data import write_file
from support.videos import encode_indexed_video


@pytest.fixture(scope="module")
def colour(tmp_path_factory):
    return encode_indexed_video(tmp_path_factory.mktemp("pairing") / "colour.mp4", 30)


def read_thermal_indices(colour, thermal, **options):
    with SyncedCapture(str(colour), str(thermal), **options).open_synced_frames() as synced_frames:
        return [x.thermal and decode_frame_index(x.thermal.get_image()) for x in synced_frames]


def write_images(directory, indices, name="{}.png"):
    for index in indices:
        write_file(directory / name.format(index), create_indexed_frame(index))
    return directory


@pytest.mark.parametrize(
    ("frame_count", "options"),
    [
        (9, {"fps": 9}),
        (29, {}),
        (30, {"fps": 15}),
        (60, {"fps": 60}),
        (20, {"times": np.cumsum([0, *[1, 2] * 10]) / 30}),
    ],
    ids=["9 Hz", "one frame short", "equal length at 15 FPS", "faster", "variable rate"],
)
def test_recordings_are_paired_by_timestamp(colour, tmp_path, caplog, frame_count, options):
    thermal = encode_indexed_video(tmp_path / "thermal.mkv", frame_count, **options)
    times = options.get("times", np.arange(frame_count) / options.get("fps", 30))[:frame_count]
    expected = [np.abs(times - index / 30).round(6).argmin() for index in range(30)]
    assert (read_thermal_indices(colour, thermal), caplog.text) == (expected, "")


def test_offset_shifts_pairs_and_leaves_uncovered_frames_unpaired(colour, caplog):
    later = read_thermal_indices(colour, colour, thermal_offset=1 / 3)
    assert (later[:6], later[10:]) == ([None] * 6, list(range(20)))
    earlier = read_thermal_indices(colour, colour, thermal_offset=-1 / 3)
    assert (earlier[:20], earlier[-6:]) == (list(range(10, 30)), [None] * 6)
    assert caplog.text.count("has no frame within") == 2


def test_images_are_paired_with_a_video_in_order(tmp_path):
    video = encode_indexed_video(tmp_path / "clip.mp4", 12, fps=9)
    images = write_images(tmp_path / "images", range(12))
    assert (
        read_thermal_indices(video, images) == read_thermal_indices(images, video) == [*range(12)]
    )


def test_unequal_image_directories_are_paired_only_by_name(tmp_path):
    colour, indices = write_images(tmp_path / "colour", range(6)), [0, 1, 3, 4, 5]
    assert read_thermal_indices(colour, write_images(tmp_path / "a", indices)) == [0, 1, 1, 3, 4, 5]
    with pytest.raises(InputError, match=r"6 frames and .* 5"):
        read_thermal_indices(colour, write_images(tmp_path / "b", indices, "ir{}.png"))


def test_fps_sets_the_timestamps_of_images_only(colour, tmp_path):
    capture = SyncedCapture(str(write_images(tmp_path, range(6))), fps=10)
    with capture.open_synced_frames(start_index=2, end_index=4) as synced_frames:
        assert [frames[:2] for frames in synced_frames] == [(2, 0.2), (3, 0.3), (4, 0.4)]
    with pytest.raises(InputError, match="its own timestamps"):
        SyncedCapture(str(colour), fps=10)
