"""Counts what was read from a data set, so that a misread is visible before it is used."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from edge_tracker.core.boxes import FloatArray
from edge_tracker.datasets.annotations import AnnotatedTrack
from edge_tracker.datasets.box_tables import is_valid_box
from edge_tracker.datasets.clip_labels import ClipLabels
from edge_tracker.datasets.frame_readers import FrameReference

_Size = tuple[float, float]


class DataSummary(NamedTuple):
    # A still image counts as a clip of one frame.
    clip_count: int
    target_count: int
    box_count: int
    absent_count: int
    # The width and height of the boxes with the smallest, the median and the largest area.
    min_size: _Size
    median_size: _Size
    max_size: _Size

    def format_line(self) -> str:
        are_images = self.box_count + self.absent_count == self.target_count
        counts = {"image" if are_images else "clip": self.clip_count, "target": self.target_count}
        counts |= {} if are_images else {"labelled frame": self.box_count + self.absent_count}
        text = ", ".join(f"{count} {noun}{'s' * (count != 1)}" for noun, count in counts.items())
        text += f" ({self.absent_count} absent)" * bool(self.absent_count)
        smallest, median, largest = map(format_size, self[-3:])
        return f"{text}; boxes from {smallest} to {largest} px, median {median}"


def summarise_labels(targets: Sequence[ClipLabels]) -> DataSummary:
    return _summarise_boxes(len({x.frames_path for x in targets}), [x.boxes for x in targets])


def summarise_tracks(tracks: Sequence[AnnotatedTrack]) -> DataSummary:
    def get_clip_path(track: AnnotatedTrack) -> object:
        image = track.get_annotation(0).image
        if isinstance(image, FrameReference):
            return image.reader.path
        return image.parent if has_sequences else image

    has_sequences = any(len(track.boxes) > 1 for track in tracks)
    return _summarise_boxes(len(set(map(get_clip_path, tracks))), [x.boxes for x in tracks])


def format_size(size: _Size) -> str:
    return f"{size[0]:.0f}x{size[1]:.0f}"


def _summarise_boxes(clip_count: int, target_boxes: list[FloatArray]) -> DataSummary:
    boxes = np.concatenate(target_boxes)
    sizes = boxes[is_valid_box(boxes), 2:]
    ranked = sizes[np.argsort(sizes.prod(1), kind="stable")] if len(sizes) else np.zeros((1, 2))
    extremes = map(tuple, ranked[[0, len(ranked) // 2, -1]].tolist())
    counts = len(target_boxes), len(sizes), len(boxes) - len(sizes)
    return DataSummary(clip_count, *counts, *extremes)
