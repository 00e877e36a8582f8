"""The annotated tracks that every training reader returns."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from edge_tracker.core.boxes import Box, FloatArray
from edge_tracker.datasets.box_tables import is_valid_box
from edge_tracker.datasets.clips import Clip
from edge_tracker.datasets.frame_readers import FrameReference
from edge_tracker.datasets.text_tables import read_flags

Attribute = Literal["fast_motion", "occlusion", "scale", "crossover", "illumination"]

_TAG_FILES: dict[Attribute, str] = {
    "fast_motion": "fast_motion.tag",
    "occlusion": "occlusion.tag",
    "scale": "size_change.tag",
    "crossover": "thermal_crossover.tag",
    "illumination": "illum_change.tag",
}


class Annotation(NamedTuple):
    """One object in one image."""

    image: Path | FrameReference
    box: Box
    mask: Path | None = None
    thermal: Path | FrameReference | None = None


class AnnotatedTrack(NamedTuple):
    """One object's annotations in time order. A still image gives a track of length 1."""

    name: str
    boxes: FloatArray
    # Creates the annotation for a row of `boxes`; a large data set has too many to store.
    get_annotation: Callable[[int], Annotation]
    # The indices of the usable rows of `boxes`, and each attribute's flag for every row.
    row_indices: NDArray[np.int64]
    tags: dict[Attribute, NDArray[np.bool_]]


def create_track(annotations: Sequence[Annotation]) -> AnnotatedTrack:
    """Return a track of image files, named after their directory."""
    name = cast(Path, annotations[0].image).parent.name
    boxes = np.array([annotation.box for annotation in annotations], np.float64)
    return AnnotatedTrack(name, boxes, annotations.__getitem__, np.arange(len(boxes)), {})


def create_clip_track(clip: Clip) -> AnnotatedTrack:
    labels, start = clip.labels, clip.labels.skipped_count
    boxes = labels.camera_boxes[0] if labels.camera_boxes else labels.boxes

    def read_clip_flags(file_name: str) -> NDArray[np.bool_]:
        path = labels.path.parent / file_name
        if labels.layout == "video" or not path.is_file():
            return np.zeros(len(boxes), bool)
        return read_flags(path, start + len(boxes))[start:]

    rows = np.flatnonzero(is_valid_box(boxes))
    tags = {attribute: read_clip_flags(name) for attribute, name in _TAG_FILES.items()}
    return AnnotatedTrack(labels.name, boxes, partial(_create_annotation, clip, boxes), rows, tags)


def _create_annotation(clip: Clip, boxes: FloatArray, row_index: int) -> Annotation:
    frame_index, box = int(clip.frame_indices[row_index]), tuple(boxes[row_index].tolist())
    reader = clip.thermal_reader
    thermal = FrameReference(reader, clip.get_thermal_index(frame_index)) if reader else None
    return Annotation(FrameReference(clip.reader, frame_index), box, None, thermal)
