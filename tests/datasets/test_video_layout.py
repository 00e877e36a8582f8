import json

import numpy as np
import pytest

from edge_tracker.core.errors import InputError
from edge_tracker.datasets.clips import Clip
from edge_tracker.datasets.layouts import find_labels
from edge_tracker.video.images import write_image
from support.data import write_file, write_video
from support.videos import encode_video

FRAMES = [np.full((100, 200, 3), 20 * n, np.uint8) for n in range(8)]
ROWS = "1,2,3,4\n" * 8
ABSENT = [np.nan] * 4
CVAT_XML = """<?xml version="1.0" encoding="utf-8"?>
<annotations><version>1.1</version>
<meta><task>{source}<original_size><width>{width}</width><height>{height}</height></original_size>
</task></meta>{content}</annotations>"""
CVAT_TRACK = """<track id="3" label="car">
<box frame="1" outside="0" occluded="1" xtl="20" ytl="30" xbr="60" ybr="50"/>
<box frame="2" outside="1" xtl="20" ytl="30" xbr="60" ybr="50"/>
<box frame="5" outside="0" xtl="20" ytl="30" xbr="60" ybr="50" rotation="90"/>
<polygon frame="6" outside="0" points="10,20;30,10;20,40"/></track>"""


def write_files(root, files):
    for name, text in files.items():
        write_file(root / name, text)


def write_cvat(path, content=CVAT_TRACK, source="", size=(200, 100)):
    source = source and f"<source>{source}</source>"
    write_file(path, CVAT_XML.format(source=source, width=size[0], height=size[1], content=content))


def create_task(video, keyframes, frame_count=8, is_minimal=False):
    sequence = [
        {"frame": frame, "enabled": enabled, "x": x, "y": 10, "width": 20, "height": 30}
        for frame, x, enabled in keyframes
    ]
    value = {"sequence": sequence, "labels": ["car"], "framesCount": frame_count}
    if is_minimal:
        return {"video": video, "box": [value]}
    result = [{"type": "videorectangle", "value": value}, {"type": "choices", "value": {}}]
    cancelled = {"result": [], "was_cancelled": True}
    return {"data": {"video": video}, "annotations": [{"result": result}, cancelled]}


@pytest.mark.parametrize(
    ("files", "names"),
    [
        ({"clip.mp4": "", "clip.txt": ROWS, "clip.CSV": ROWS}, ["clip.txt", "clip.CSV"]),
        ({"clip.mp4": "", "clip.avi": "", "clip.txt": ROWS}, ["clip.mp4", "clip.avi"]),
        (
            {"a.mp4": "", "a.txt": ROWS, "a.thermal.mp4": "", "a.thermal.mkv": ""},
            ["a.thermal.mp4", "a.thermal.mkv"],
        ),
        (
            {
                "flight.mp4": "",
                "flight.txt": "0,1,5,5,9,9\n0,2,5,5,9,9",
                "flight-1.mp4": "",
                "flight-1.txt": ROWS,
            },
            ["flight.mp4", "flight-1.mp4"],
        ),
    ],
)
def test_ambiguous_pairing_names_both_files(tmp_path, files, names):
    write_files(tmp_path, files)
    with pytest.raises(InputError) as error:
        find_labels(tmp_path)
    assert all(name in str(error.value) for name in names)


def test_label_file_as_root_selects_that_file(tmp_path):
    write_files(tmp_path, {"clip.mp4": "", "clip.txt": ROWS, "clip.csv": "5,6,7,8"})
    (labels,) = find_labels(tmp_path / "clip.csv")
    assert (labels.frames_path.name, labels.boxes.tolist()) == ("clip.mp4", [[5, 6, 7, 8]])


@pytest.mark.parametrize("root", [".", "rgb.mp4"])
def test_thermal_video_may_have_another_suffix(tmp_path, root):
    sidecars = {"rgb.xml": "<NonRealTimeMeta/>", "rgb.json": "{}"}
    write_files(tmp_path, {"rgb.mp4": "", "rgb.thermal.MKV": "", "rgb.txt": ROWS, **sidecars})
    (labels,) = find_labels(tmp_path / root)
    assert labels.thermal_path.name == "rgb.thermal.MKV"


@pytest.mark.parametrize(
    ("files", "expected_name"),
    [
        ({"day/orphan.csv": ROWS}, "orphan.csv"),
        ({"unlabelled.mp4": ""}, "unlabelled.mp4"),
        ({"lone.thermal.mp4": ""}, "lone.thermal.mp4"),
        ({"clip.thermal.mp4": "", "clip.thermal.txt": ROWS}, "clip.thermal.txt"),
        ({"stills/1.png": ""}, "stills"),
        ({"b.mp4": "", "b.txt": ""}, "b.txt"),
        ({"b.mp4": "", "b.txt": "0,1,2,3,4\n0,1,2,3,4"}, "b.txt"),
        ({"b.mp4": "", "b.json": "{}"}, "b.json"),
    ],
)
def test_every_skipped_file_is_reported(tmp_path, caplog, files, expected_name):
    write_files(tmp_path, {"clip.mp4": "", "clip.txt": ROWS, "README.txt": "", **files})
    assert [labels.name for labels in find_labels(tmp_path)] == ["clip"]
    assert expected_name in caplog.text
    assert "README" not in caplog.text


@pytest.mark.parametrize("target", ["..", "../..", "."])
def test_link_to_parent_directory_gives_one_clip(tmp_path, target):
    write_files(
        tmp_path, {"data/day/a.mp4": "", "data/day/a.txt": ROWS, "b.mp4": "", "b.txt": ROWS}
    )
    (tmp_path / "data/day/link").symlink_to(target)
    assert [labels.name for labels in find_labels(tmp_path / "data")] == ["a"]


@pytest.mark.parametrize("root", [".", "bike", "bike.txt"])
@pytest.mark.parametrize(
    ("text", "expected_indices"),
    [
        ("1,2,3,4\n" * 3, [0, 1, 2]),
        ("f9.png,car,0,1,2,3,4\nf11.png,car,0,1,2,3,4", [0, 2]),
        ("filename,x,y,w,h\nbike\\f11.png,1,2,3,4\nf10.png,1,2,3,4\nf99.png,1,2,3,4", [1, 2]),
    ],
)
def test_image_directory_is_labelled_by_its_sibling_file(tmp_path, root, text, expected_indices):
    write_files(tmp_path, {"bike.txt": text, **{f"bike/f{n}.png": "" for n in (9, 10, 11)}})
    (clip,) = map(Clip.open, find_labels(tmp_path / root))
    assert (clip.labels.name, clip.frame_indices.tolist()) == ("bike", expected_indices)


@pytest.mark.parametrize(
    ("file_name", "source", "scale"),
    [("clip.xml", "renamed.avi", 1), ("annotations.xml", "clip.avi", 1), ("job.xml", "", 2)],
)
def test_cvat_tracks_are_read(tmp_path, file_name, source, scale):
    write_video(tmp_path / "clip.avi", FRAMES)
    write_cvat(tmp_path / file_name, source=source, size=(200 * scale, 100 * scale))
    (labels,) = find_labels(tmp_path)
    assert labels.frame_indices.tolist() == [1, 2, 3, 4, 5, 6]
    expected = [[20, 30, 40, 20], *[ABSENT] * 3, [30, 20, 20, 40], [10, 10, 20, 30]]
    np.testing.assert_allclose(labels.boxes * scale, expected)


def test_cvat_images_are_paired_by_name(tmp_path):
    write_files(tmp_path, {f"images/{name}.png": FRAMES[0] for name in "abc"})
    box = '<box label="car" xtl="1" ytl="2" xbr="4" ybr="6"/>'
    content = f'<image id="0" name="b.png">{box}</image><image id="1" name="c.png">{box}</image>'
    write_cvat(tmp_path / "annotations.xml", content)
    (labels,) = find_labels(tmp_path)
    assert (labels.frame_indices.tolist(), labels.boxes.tolist()) == ([1, 2], [[1, 2, 3, 4]] * 2)


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"content": "<track>"}, "not CVAT XML"),
        ({"content": CVAT_TRACK.replace('xtl="20"', 'xtl="2,5"')}, "xtl in <box>"),
        ({"size": (100, 200)}, "aspect ratio"),
    ],
)
def test_malformed_cvat_file_is_rejected(tmp_path, options, expected_message):
    write_video(tmp_path / "clip.avi", FRAMES)
    write_cvat(tmp_path / "clip.xml", **options)
    with pytest.raises(InputError, match=expected_message):
        find_labels(tmp_path)


@pytest.mark.parametrize("is_minimal", [False, True])
def test_label_studio_keyframes_are_interpolated(tmp_path, caplog, is_minimal):
    for name in ("my clip", "b"):
        write_video(tmp_path / f"{name}.avi", FRAMES)
    keyframes = [(2, 10, True), (4, 20, False), (7, 50, True)]
    tasks = [
        create_task("/data/upload/1/0a1b2c3d-my_clip.avi", keyframes, 8, is_minimal),
        # Labelled at half the video's frame rate
        create_task(
            "/data/local-files/?d=x%2Fb.avi", [(1, 0, True), (3, 20, False)], 4, is_minimal
        ),
        create_task("missing.avi", keyframes, 8, is_minimal),
    ]
    write_file(tmp_path / "project-1.json", json.dumps(tasks))
    slow, labels = find_labels(tmp_path)
    assert (labels.name, labels.frame_indices.tolist()) == ("my clip", list(range(1, 8)))
    np.testing.assert_allclose(labels.boxes[:, 0], [20, 30, 40, np.nan, np.nan, 100, 100])
    assert labels.boxes[0].tolist() == [20, 10, 40, 30]
    assert slow.boxes[:, 0].tolist() == [0, 10, 20, 30, 40]
    assert "missing.avi" in caplog.text


@pytest.mark.parametrize(
    ("text", "absent_indices"),
    [
        ("x,y,w,h\n,,,\n" + "1,2,3,4\n" * 3 + ",,,\n" + "1,2,3,4\n" * 2 + ",,,\n", [0, 4, 7]),
        (",,,\nx,y,w,h\n,,,\n" + ROWS + ",,,\n", []),
    ],
)
def test_frame_count_decides_whether_empty_rows_are_absences(tmp_path, text, absent_indices):
    write_video(tmp_path / "clip.avi", FRAMES)
    write_file(tmp_path / "clip.csv", text)
    (labels,) = find_labels(tmp_path)
    assert len(labels.boxes) == len(FRAMES)
    assert np.flatnonzero(np.isnan(labels.boxes[:, 0])).tolist() == absent_indices


def test_cvat_tracks_are_matched_to_the_exported_frames_by_number(tmp_path):
    for number in (1, 2, 5, 6):
        write_image(tmp_path / "images" / f"frame_{number:06}.PNG", FRAMES[number])
    write_cvat(tmp_path / "annotations.xml", source="flight.mp4")
    (labels,) = find_labels(tmp_path)
    assert labels.frame_indices.tolist() == [0, 1, 2, 3]
    np.testing.assert_equal(labels.boxes[:2], [[20, 30, 40, 20], ABSENT])


@pytest.mark.parametrize(("project_fps", "first_index"), [(30, 2), (15, 4)])
def test_keyframe_times_give_the_frame_rate_without_a_frame_count(
    tmp_path, project_fps, first_index
):
    encode_video(tmp_path / "clip.mp4", FRAMES)
    task = create_task("clip.mp4", [(3, 10, True), (4, 10, True)], 0, is_minimal=True)
    (region,) = next(value for value in task.values() if isinstance(value, list))
    for keyframe in region["sequence"]:
        keyframe["time"] = keyframe["frame"] / project_fps
    write_file(tmp_path / "project.json", json.dumps([task]))
    assert find_labels(tmp_path)[0].frame_indices[0] == first_index
