"""Readers of the COCO, YOLO and MOTChallenge label formats, for training."""

import logging
from collections import defaultdict
from pathlib import Path

import msgspec
import numpy as np

from edge_tracker.core.boxes import Box, compute_bounding_box, create_centred_box
from edge_tracker.core.errors import InputError
from edge_tracker.datasets.annotations import AnnotatedTrack, Annotation, create_track
from edge_tracker.datasets.box_files import find_ignored_rows, find_row_frames
from edge_tracker.datasets.box_tables import is_valid_box, read_box_table
from edge_tracker.datasets.frame_sources import FrameSource
from edge_tracker.datasets.layouts import report_skipped
from edge_tracker.datasets.text_tables import TextRow, read_json, read_text_rows
from edge_tracker.video.images import list_images, read_image_size

_log = logging.getLogger(__name__)

_MIN_VISIBILITY = 0.6


class _CocoImage(msgspec.Struct):
    id: int | str
    file_name: str
    width: float | None = None
    height: float | None = None


class _CocoAnnotation(msgspec.Struct):
    image_id: int | str
    bbox: list[float] | None = None
    iscrowd: int | bool | None = 0


class _CocoFile(msgspec.Struct):
    images: list[_CocoImage]
    annotations: list[_CocoAnnotation]


def read_coco(image_directory: Path, label_path: Path) -> list[AnnotatedTrack]:
    """Skip crowds, and also missing images, so that a subset of the images can be used."""
    coco = read_json(label_path, _CocoFile, "COCO JSON")
    labels = [label for label in coco.annotations if not label.iscrowd]
    boxes = np.array([x.bbox if len(x.bbox or ()) == 4 else [0] * 4 for x in labels], float)
    is_valid = is_valid_box(boxes.reshape(-1, 4))
    if invalid_count := np.count_nonzero(~is_valid):
        _log.warning("Skipping %d empty or malformed boxes in %s", invalid_count, label_path)
    images = {str(image.id): image for image in coco.images}
    if len(images) < len(coco.images):
        raise InputError(f"{label_path} gives two images the same id")
    paths, scales, missing_paths = {}, {}, []
    for key in dict.fromkeys(str(label.image_id) for label in labels):
        if key not in images:
            raise InputError(f"{label_path} has an annotation for the unlisted image id {key}")
        if path := _find_coco_image(image_directory, images[key].file_name):
            paths[key], scales[key] = path, _compute_coco_scale(label_path, images[key], path)
        else:
            missing_paths.append(image_directory / images[key].file_name)
    report_skipped(missing_paths, f"{label_path} labels images that do not exist")
    keys = (str(label.image_id) for label in labels)
    return [
        create_track([Annotation(paths[key], tuple((box * scales[key]).tolist()))])
        for key, box, has_box in zip(keys, boxes, is_valid, strict=True)
        if has_box and key in paths
    ]


def read_yolo(image_root: Path, label_root: Path) -> list[AnnotatedTrack]:
    """Each image has one text file of normalised boxes or polygons, or none if it is background."""
    label_files = (x for x in label_root.rglob("[!.]*") if x.suffix.lower() == ".txt")
    paths = {x.relative_to(label_root).with_suffix(""): x for x in label_files}
    tracks, unused_paths = [], set(paths.values())
    for image in list_images(image_root, recursive=True):
        if path := paths.get(image.relative_to(image_root).with_suffix("")):
            unused_paths.discard(path)
            width, height = read_image_size(image)
            for row in read_text_rows(path):
                tracks.append(
                    create_track([Annotation(image, _parse_yolo_row(row, width, height))])
                )
    unused = sorted(path for path in unused_paths if path.name != "classes.txt")
    report_skipped(unused, f"no image in {image_root} has the same name")
    return tracks


def read_mot(root: Path) -> list[AnnotatedTrack]:
    """Each sequence has `img1/` and `gt/gt.txt`."""
    tracks: dict[tuple[Path, str], list[Annotation]] = defaultdict(list)
    for path in sorted(root.rglob("gt/gt.txt")):
        source, table = FrameSource(path.parent.parent / "img1", path), read_box_table(path)
        images, indices, names = (
            source.images,
            find_row_frames(table, source),
            table.get_names("target"),
        )
        if not table.rows:
            report_skipped([path], "it has no boxes")
            continue
        if indices is None or names is None or table.columns.dialect != "mot":
            raise table.rows[0].create_error("MOT's frame, id, left, top, width, height and score")
        is_used = (indices >= 0) & is_valid_box(table.boxes) & ~find_ignored_rows(table)
        if (visibilities := table.parse_numbers("visibility")) is not None:
            is_used &= (visibilities >= _MIN_VISIBILITY) | (visibilities == -1)
        rows = np.flatnonzero(is_used).tolist()
        for row in sorted(rows, key=lambda row: (indices[row], len(names[row]), names[row])):
            box = tuple(table.boxes[row].tolist())
            tracks[path, names[row]].append(Annotation(images[indices[row]], box))
    return list(map(create_track, tracks.values()))


def _find_coco_image(directory: Path, file_name: str) -> Path | None:
    """Also accept Windows separators, and a name that repeats the end of `directory`."""
    path = Path(file_name.replace("\\", "/"))
    candidates = [directory / file_name, directory / path]
    if directory.absolute().name in path.parts[:-1]:
        start = path.parts.index(directory.absolute().name) + 1
        candidates.append(directory.joinpath(*path.parts[start:]))
    return next(filter(Path.is_file, candidates), None)


def _compute_coco_scale(label_path: Path, image: _CocoImage, path: Path) -> Box:
    """Return the factors from the size that the label file states to the image's own."""
    if not image.width or not image.height:
        return 1, 1, 1, 1
    width, height = read_image_size(path)
    if width != height and (height, width) == (image.width, image.height):
        raise InputError(
            f"{label_path} states {height}x{width} for {path}, which is {width}x{height}; "
            "the image was labelled in another orientation"
        )
    return (width / image.width, height / image.height) * 2


def _parse_yolo_row(row: TextRow, width: int, height: int) -> Box:
    values = np.array(row._replace(fields=row.fields[1:]).parse_numbers())
    if len(values) < 4 or len(values) % 2:
        raise row.create_error("a class, and then cx cy w h or the points of a polygon")
    if not (np.abs(values) <= 1.5).all():
        raise row.create_error("fractions of the image size, and not pixels")
    points = values.reshape(-1, 2) * (width, height)
    return compute_bounding_box(points) if len(points) > 2 else create_centred_box(*points.flat)
