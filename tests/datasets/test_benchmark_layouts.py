import json

import numpy as np
import pytest

from edge_tracker.core.errors import InputError
from edge_tracker.datasets.clips import Clip
from edge_tracker.datasets.detection_formats import read_mot
from edge_tracker.datasets.layouts import find_labels
from support.data import write_file


def write_images(directory, numbers):
    for number in numbers:
        write_file(directory / f"{number:06}.jpg")


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ("m10,20,4,3,0,12", [10, 20, 4, 3]),
        ("m10,20,4,3,5,2,2,1", [11, 21, 2, 2]),
        ("m10,20,4,3,3,2", [10, 20, 4, 2]),
        ("m0,0,0,0,0", [np.nan] * 4),
        ("0", [np.nan] * 4),
        ("10,20,14,20,12,23", [10, 20, 4, 3]),
    ],
)
def test_vot_regions_give_their_bounding_boxes(tmp_path, row, expected):
    write_file(tmp_path / "groundtruth.txt", f"1,2,3,4\n{row}\n")
    np.testing.assert_equal(find_labels(tmp_path)[0].boxes, [[1, 2, 3, 4], expected])


@pytest.mark.parametrize("row", ["7", "1,2,3", "m1,2,2,2,0,5", "m1,2,2,2,0.5"])
def test_malformed_vot_region_is_rejected(tmp_path, row):
    write_file(tmp_path / "groundtruth.txt", f"1,2,3,4\n{row}\n")
    with pytest.raises(InputError, match="line 2"):
        find_labels(tmp_path)


def test_vot_clip_may_have_several_targets(tmp_path):
    for suffix in ("1", "2", "_ignore"):
        write_file(tmp_path / f"ants/groundtruth_{suffix}.txt", "m10,20,4,3,0,12\n" * 2)
    assert [labels.name for labels in find_labels(tmp_path)] == ["ants-1", "ants-2"]


@pytest.mark.parametrize(
    ("name", "frame_count", "start"), [("car_031", 75, 50), ("car_031", 25, 0), ("car_030", 75, 0)]
)
def test_vtuav_labels_may_start_at_a_later_frame(tmp_path, name, frame_count, start):
    for camera in ("rgb", "ir"):
        write_images(tmp_path / name / camera, range(frame_count))
        write_file(tmp_path / name / f"{camera}.txt", "1 2 3 4\n" * 3)
    assert find_labels(tmp_path)[0].frame_indices.tolist() == [start, start + 10, start + 20]


@pytest.mark.parametrize(("subset", "start"), [("UAV123", 414), ("UAV123_10fps", 138)])
def test_uav123_parts_share_their_video(tmp_path, subset, start):
    for name in ("car16_1", "car16_2", "car1_s"):
        write_file(tmp_path / f"anno/{subset}/{name}.txt", "1,2,3,4\nNaN,NaN,NaN,NaN\n")
    (tmp_path / "data_seq" / subset).mkdir(parents=True)
    for root in (tmp_path, tmp_path / "anno" / subset):
        frames = tmp_path / "data_seq" / subset
        assert [(x.name, x.frames_path, x.frame_indices[0]) for x in find_labels(root)] == [
            ("car16_1", frames / "car16", 0),
            ("car16_2", frames / "car16", start),
            ("car1_s", frames / "car1_s", 0),
        ]


def test_anti_uav_has_a_clip_for_each_camera(tmp_path, caplog):
    text = json.dumps({"exist": [1, 0, 0], "gt_rect": [[1, 2, 3, 4], [], [5, 6, 7, 8]]})
    for name in ("a/IR_label.json", "b/infrared.json", "b/visible.json"):
        write_file(tmp_path / name, text)
    for name in ("a/1.jpg", "b/infrared.mp4", "b/visible.mp4"):
        write_file(tmp_path / name)
    targets = find_labels(tmp_path)
    assert [(x.name, x.camera, x.frames_path.name) for x in targets] == [
        ("a", "thermal", "a"),
        ("b", "thermal", "infrared.mp4"),
        ("b_visible", "visible", "visible.mp4"),
    ]
    np.testing.assert_equal(targets[0].boxes[:, 0], [1, np.nan, np.nan])
    assert not caplog.text


@pytest.mark.parametrize(
    ("image_numbers", "expected_numbers"),
    [
        ([2, 3, 4], {2: 2, 3: 3, 4: 4}),
        ([1, 2, 4, 5], {1: 1, 2: 2, 4: 4}),
        ([0, 1, 2, 3], {1: 0, 2: 1, 3: 2, 4: 3}),
        ([1, 4, 7, 10], {1: 1, 2: 4, 3: 7, 4: 10}),
        ([50, 51, 52, 53], {1: 50, 2: 51, 3: 52, 4: 53}),
    ],
    ids=["late start", "gap", "from zero", "subsampled", "other numbers"],
)
def test_mot_images_are_paired_by_file_name(tmp_path, image_numbers, expected_numbers):
    write_images(tmp_path / "street/img1", image_numbers)
    rows = (f"{n},7,{n + 1},1,5,5,1,1,1\n" for n in range(1, 5))
    write_file(tmp_path / "street/gt/gt.txt", "".join(rows))
    (clip,) = map(Clip.open, find_labels(tmp_path))
    numbers = np.array(image_numbers)[clip.frame_indices]
    assert dict(zip(clip.labels.boxes[:, 0], numbers, strict=True)) == expected_numbers
    (track,) = read_mot(tmp_path)
    annotations = map(track.get_annotation, track.row_indices)
    assert {x.box[0]: int(x.image.stem) for x in annotations} == expected_numbers
