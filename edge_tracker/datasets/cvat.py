"""CVAT's XML export, version 1.1, of one task or job: "CVAT for video" or "CVAT for images"."""

import logging
import math
from collections.abc import Callable
from functools import partial
from pathlib import Path, PureWindowsPath
from xml.etree import ElementTree

import numpy as np

from edge_tracker.core.boxes import Box, compute_bounding_box, create_centred_box
from edge_tracker.core.errors import InputError
from edge_tracker.datasets.box_files import TargetBoxes, group_boxes
from edge_tracker.datasets.box_tables import MAX_FRAME_COUNT
from edge_tracker.datasets.frame_sources import FrameSource

_log = logging.getLogger(__name__)

_SHAPES = ("box", "polygon", "ellipse", "mask")
_UNSUPPORTED_SHAPES = {"polyline", "points", "cuboid", "skeleton"}
_SNIFF_BYTES = 4096


def is_export(path: Path) -> bool:
    with path.open("rb") as file:
        return b"<annotations" in file.read(_SNIFF_BYTES).replace(b"\0", b"")  # NUL: UTF-16


def has_exported_frames(path: Path) -> bool:
    """Whether `path` is the directory in which an export saves a video's frames."""
    return path.name == "images" and any(path.glob("frame_[0-9]*"))


def read_export(path: Path) -> list[tuple[str, Callable[[FrameSource], dict[str, TargetBoxes]]]]:
    """Return the video's name, which a job's export lacks, and a reader of its targets."""
    try:
        root = ElementTree.parse(path).getroot()
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise InputError(f"{path} is not CVAT XML: {error}") from None
    if len(root.findall("meta/project/tasks/task")) > 1:
        raise InputError(f"{path} holds several CVAT tasks; export each task separately")
    video_name = PureWindowsPath(root.findtext("meta//source", "").strip()).name
    return [(video_name, partial(_read_targets, path, root))]


def _read_targets(
    path: Path, root: ElementTree.Element, source: FrameSource
) -> dict[str, TargetBoxes]:
    if shapes := {shape.tag for shape in root.iterfind("*/*")} & _UNSUPPORTED_SHAPES:
        _log.warning("Skipping these shapes in %s: %s", path, ", ".join(sorted(shapes)))
    names, frames, boxes = [], [], []
    images = [image for image in root.iterfind("image") if len(image)]
    if images and source.path.is_dir():
        image_frames = source.find_named_frames([x.get("name", "") for x in images]).tolist()
    else:
        image_frames = [_parse_frame_index(path, image, "id") for image in images]
    for image, frame in zip(images, image_frames, strict=True):
        for shape in (x for x in image if x.tag in _SHAPES and frame >= 0):
            track_id = shape.findtext("attribute[@name='track_id']")
            names.append("-".join(filter(None, (shape.get("label"), track_id))))
            frames.append(frame)
            boxes.append(_parse_shape(path, shape))
    tracked = [(x, shape) for x in root.iterfind("track") for shape in x if shape.tag in _SHAPES]
    track_frames = [_parse_frame_index(path, shape, "frame") for _, shape in tracked]
    # The images of a job, or of a task with a start frame or a step, keep the video's numbers.
    if tracked and has_exported_frames(source.path):
        track_frames = source.find_named_frames([f"frame_{x:06}" for x in track_frames]).tolist()
    for (track, shape), frame in zip(tracked, track_frames, strict=True):
        if frame >= 0:
            names.append("-".join(filter(None, (track.get("label"), track.get("id")))))
            frames.append(frame)
            boxes.append(_parse_shape(path, shape))
    values = np.array(boxes, float).reshape(-1, 4)
    if source.path.exists() and (stated_size := _parse_frame_size(path, root)):
        values *= source.compute_scale(stated_size)
    targets = group_boxes(path, names, np.array(frames, np.int64), values)
    return {name: _fill_absences(target) for name, target in targets.items()}


def _parse_shape(path: Path, shape: ElementTree.Element) -> Box:
    """Return the shape's bounding box, or NaN if the target is outside the frame."""

    def parse_attributes(*names: str) -> list[float]:
        return [_parse_number(path, shape, name, shape.get(name)) for name in names]

    if _parse_number(path, shape, "outside", shape.get("outside", "0")):
        return math.nan, math.nan, math.nan, math.nan
    if shape.tag == "polygon":
        fields = shape.get("points", "").replace(";", ",").split(",")
        numbers = [_parse_number(path, shape, "points", field) for field in fields]
        if len(numbers) % 2:
            raise InputError(f"{path} has a <polygon> with an odd number of coordinates")
        return compute_bounding_box(np.reshape(numbers, (-1, 2)))
    if shape.tag == "mask":
        left, top, width, height = parse_attributes("left", "top", "width", "height")
        return left, top, width, height
    angle = math.radians(_parse_number(path, shape, "rotation", shape.get("rotation", "0")))
    cos, sin = abs(math.cos(angle)), abs(math.sin(angle))
    if shape.tag == "ellipse":
        x, y, radius_x, radius_y = parse_attributes("cx", "cy", "rx", "ry")
        width = 2 * math.hypot(radius_x * cos, radius_y * sin)
        return create_centred_box(x, y, width, 2 * math.hypot(radius_x * sin, radius_y * cos))
    left, top, right, bottom = parse_attributes("xtl", "ytl", "xbr", "ybr")
    x, y, width, height = (left + right) / 2, (top + bottom) / 2, right - left, bottom - top
    return create_centred_box(x, y, width * cos + height * sin, width * sin + height * cos)


def _parse_number(path: Path, element: ElementTree.Element, name: str, text: str | None) -> float:
    try:
        value = float(text or "nan")
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise InputError(f"{path}: {name} in <{element.tag}> must be a number; got {text!r}")
    return value


def _parse_frame_index(path: Path, element: ElementTree.Element, name: str) -> int:
    index = _parse_number(path, element, name, element.get(name))
    if not index.is_integer() or not 0 <= index < MAX_FRAME_COUNT:
        raise InputError(f"{path}: {name} must be a whole number from 0 to 2^24; got {index:g}")
    return int(index)


def _parse_frame_size(path: Path, root: ElementTree.Element) -> tuple[float, float] | None:
    if (size := root.find("meta//original_size")) is not None:
        texts = size.findtext("width"), size.findtext("height")
    elif (size := root.find("image[@width]")) is not None:
        texts = size.get("width"), size.get("height")
    else:
        return None
    width, height = (_parse_number(path, size, "the frame size", text) for text in texts)
    return (width, height) if min(width, height) > 0 else None


def _fill_absences(target: TargetBoxes) -> TargetBoxes:
    """CVAT writes only the first frame of an absence, which lasts until the track's next box."""
    indices, boxes = target
    assert indices is not None
    counts = np.where(np.isnan(boxes[:, 0]), np.diff(indices, append=indices[-1] + 1), 1)
    offsets = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
    return TargetBoxes(np.repeat(indices, counts) + offsets, np.repeat(boxes, counts, axis=0))
