import json

import numpy as np
import pytest

from edge_tracker.core.errors import InputError
from edge_tracker.datasets.detection_formats import read_coco, read_mot, read_yolo
from edge_tracker.datasets.masks import read_masked_images, read_masked_videos
from support.data import write_file


def list_images_and_boxes(tracks):
    return [[track.get_annotation(row)[:2] for row in track.row_indices] for track in tracks]


@pytest.mark.parametrize("foreground_value", [1, 255])
def test_mask_readers_return_bounding_boxes(tmp_path, foreground_value):
    mask = np.zeros((20, 30), np.uint8)
    mask[5:9, 10:17] = foreground_value
    for name in ("a/0", "a/1", "b/0"):
        write_file(tmp_path / f"images/{name}.jpg")
        write_file(tmp_path / f"masks/{name}.png", mask)
    directories = (tmp_path / "images", tmp_path / "masks")
    assert [len(track.row_indices) for track in read_masked_videos(*directories)] == [2, 1]
    boxes = [track.get_annotation(0).box for track in read_masked_images(*directories)]
    assert boxes == [(10, 5, 7, 4)] * 3
    write_file(tmp_path / "masks/0.png", mask)
    with pytest.raises(InputError, match="2 images"):
        read_masked_images(*directories)


def test_read_coco_skips_crowds_and_missing_images(tmp_path):
    write_file(tmp_path / "1.jpg")
    images = [{"id": n, "file_name": f"{n}.jpg"} for n in (1, 2)]
    labels = [
        {"image_id": n, "bbox": [n, 2, 3, 4], "iscrowd": c} for n, c in ((1, 0), (1, 1), (2, 0))
    ]
    path = write_file(
        tmp_path / "coco.json", json.dumps({"images": images, "annotations": labels}).encode()
    )
    assert list_images_and_boxes(read_coco(tmp_path, path)) == [
        [(tmp_path / "1.jpg", (1, 2, 3, 4))]
    ]


def test_read_mot_skips_ignored_and_occluded_rows(tmp_path):
    frames = [write_file(tmp_path / f"clip/img1/{n}.jpg") for n in (1, 2, 3)]
    rows = b"2,7,3,3,5,5,1,1,1\n1,7,2,2,5,5,1,1,1\n3,7,4,4,5,5,1,1,0.1\n1,8,1,1,5,5,0,1,1\n"
    write_file(tmp_path / "clip/gt/gt.txt", rows)
    assert list_images_and_boxes(read_mot(tmp_path)) == [
        [(frames[0], (1, 1, 5, 5)), (frames[1], (2, 2, 5, 5))]
    ]


@pytest.mark.parametrize("directory", [".", "images"])
def test_read_coco_accepts_windows_paths_empty_boxes_and_resized_images(
    tmp_path, caplog, directory
):
    image = write_file(tmp_path / "images/a.jpg", np.zeros((100, 200), np.uint8))
    images = [{"id": 1, "file_name": "images\\a.jpg", "width": 400, "height": 200}]
    images.append({"id": 2, "file_name": "gone.jpg"})
    boxes = [(1, []), (1, None), ("1", [40, 40, 160, 80]), (2, [1, 2, 3, 4])]
    labels = [{"image_id": image_id, "bbox": box} for image_id, box in boxes]
    path = write_file(tmp_path / "coco.json", json.dumps({"images": images, "annotations": labels}))
    tracks = read_coco(tmp_path / directory, path)
    assert list_images_and_boxes(tracks) == [[(image, (20, 20, 80, 40))]]
    assert "Skipping 2 empty" in caplog.text
    assert "gone.jpg" in caplog.text


def test_read_yolo_reads_boxes_and_polygons(tmp_path, caplog):
    write_file(tmp_path / "images/a.png", np.zeros((100, 200), np.uint8))
    path = write_file(tmp_path / "labels/a.txt", "0 0.1 0.2 0.5 0.2 0.3 0.6\n1 0.3 0.4 0.4 0.4")
    write_file(tmp_path / "labels/orphan.txt")
    tracks = read_yolo(tmp_path / "images", tmp_path / "labels")
    assert [track.boxes.tolist() for track in tracks] == [[[20, 20, 80, 40]]] * 2
    assert "orphan.txt" in caplog.text
    for text in ("class x1 y1 x2 y2\n0 0.1 0.2 0.5 0.6", "0 20 20 80 40", "0 0.3 0.4 0.4"):
        write_file(path, text)
        with pytest.raises(InputError, match="line 1"):
            read_yolo(tmp_path / "images", tmp_path / "labels")
