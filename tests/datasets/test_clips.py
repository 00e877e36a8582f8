import numpy as np
import pytest

from edge_tracker.core.errors import InputError
from edge_tracker.core.images import convert_to_grey
from edge_tracker.datasets.clips import open_clips
from edge_tracker.datasets.layouts import find_labels
from support.data import create_blob_sequence, format_rows, write_clip, write_file, write_video


def find_clips(root, **options):
    return open_clips(find_labels(root, **options))


def write_otb_clip(root, name, frame_count, label_counts):
    for number in range(1, frame_count + 1):
        write_file(root / name / "img" / f"{number}.JPG")
    for suffix, box_count in label_counts.items():
        write_file(root / name / f"groundtruth_rect{suffix}.txt", b"1,2,3,4\n" * box_count)


def test_clip_uses_published_frame_ranges_for_irregular_otb_clips(tmp_path):
    write_otb_clip(tmp_path, "David", 770, {"": 471})
    write_otb_clip(tmp_path, "Human4", 11, {".1": 0, ".2": 11})
    write_otb_clip(tmp_path, "Tiger1", 12, {"": 12})
    for ignored_name in ("Thumbs.db", "._1.JPG", ".DS_Store"):
        write_file(tmp_path / "Tiger1/img" / ignored_name)
    frame_ranges = [
        (c.labels.name, *c.frame_indices[[0, -1]] + 1, len(c.labels.boxes))
        for c in find_clips(tmp_path)
    ]
    assert frame_ranges == [("David", 300, 770, 471), ("Human4-2", 1, 11, 11), ("Tiger1", 6, 12, 7)]


def test_find_labels_qualifies_duplicate_names_and_applies_exclude(tmp_path):
    for parent in ("day", "night", "night/test"):
        write_otb_clip(tmp_path / parent, "car", 2, {"": 2})
    assert [x.name for x in find_labels(tmp_path, exclude=("te*",))] == ["day-car", "night-car"]


def test_clip_rejects_mismatched_frame_and_box_counts(tmp_path):
    write_otb_clip(tmp_path, "Clip", 3, {"": 2})
    with pytest.raises(InputError, match="2 boxes for 3 frames"):
        find_clips(tmp_path / "Clip")
    frames, thermal, boxes = create_blob_sequence()
    (write_clip(tmp_path / "pair", "gtot", frames, thermal, boxes) / "i/96i.png").unlink()
    with pytest.raises(InputError, match=r"12 frames, but .* has 11"):
        find_clips(tmp_path / "pair")
    video = write_video(tmp_path / "a.avi", frames)
    write_file(tmp_path / "a.txt", format_rows(boxes[:-2]))
    with pytest.raises(InputError, match="10 boxes for 12 frames"):
        find_clips(video)
    write_file(tmp_path / "a.txt", format_rows(np.c_[range(1, 13), boxes]))
    with pytest.raises(InputError, match="count from 0"):
        find_clips(video)


def test_find_labels_pairs_video_with_thermal_video_and_box_file(tmp_path, caplog):
    frames, thermal, boxes = create_blob_sequence()
    for name, content in (("é a", frames), ("é a.thermal", thermal), ("unlabelled", frames)):
        write_video(tmp_path / f"videos/{name}.avi", content)
    write_file(tmp_path / "labels/é a.txt", format_rows(boxes))
    (clip,) = find_clips(tmp_path / "videos", label_directory=tmp_path / "labels")
    ((frame, thermal_frame),) = clip.read_frames([7])
    assert np.abs(frame - frames[7].astype(int)).mean() < 3
    assert np.abs(thermal_frame[..., 0] - thermal[7].astype(int)).mean() < 3
    assert "unlabelled.avi" in caplog.text


def test_clip_reuses_the_last_frame_of_a_slightly_shorter_thermal_video(tmp_path):
    frames, thermal, boxes = create_blob_sequence()
    write_video(tmp_path / "a.avi", frames)
    write_file(tmp_path / "a.txt", format_rows(boxes))
    write_video(tmp_path / "a.thermal.mkv", thermal[:-2])
    (clip,) = find_clips(tmp_path)
    ((_, thermal_frame),) = clip.read_frames([11])
    assert np.abs(convert_to_grey(thermal_frame) - thermal[9].astype(int)).mean() < 3
    write_video(tmp_path / "a.thermal.mkv", thermal[:2])
    with pytest.raises(InputError, match=r"ends 0\.\d+ s before"):
        find_clips(tmp_path)
