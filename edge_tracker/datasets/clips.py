"""One target's labels, with readers for its frames."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from edge_tracker.core.errors import InputError
from edge_tracker.core.images import FramePair, Image
from edge_tracker.datasets.clip_labels import ClipLabels
from edge_tracker.datasets.frame_readers import FrameReader, open_paired_reader
from edge_tracker.datasets.frame_sources import FrameSource
from edge_tracker.datasets.start_frames import OTB_START_INDICES

# Two recorders seldom stop together, so the last thermal frame stands in for this long.
_MAX_SHORTFALL_SECONDS = 0.25


@dataclass(frozen=True)
class Clip:
    labels: ClipLabels
    reader: FrameReader
    thermal_reader: FrameReader | None
    # The frame that each box belongs to.
    frame_indices: NDArray[np.int64]

    @classmethod
    def open(cls, labels: ClipLabels) -> "Clip":
        return open_clips([labels])[0]

    def get_timestamp(self, frame_index: int) -> float | None:
        """Return the frame's time in seconds. Only a video has timestamps."""
        timestamps = self.reader.timestamps
        return None if timestamps is None else float(timestamps[frame_index])

    def get_thermal_index(self, frame_index: int) -> int:
        return min(frame_index, len(self.thermal_reader or self.reader) - 1)

    def read_thermal_frames(self, indices: Sequence[int]) -> Iterator[Image]:
        assert self.thermal_reader is not None
        return self.thermal_reader.read(map(self.get_thermal_index, indices))

    def read_frames(self, indices: Sequence[int]) -> Iterator[FramePair]:
        has_thermal = self.thermal_reader is not None
        thermal_frames = self.read_thermal_frames(indices) if has_thermal else [None] * len(indices)
        return zip(self.reader.read(indices), thermal_frames, strict=True)


def open_clips(targets: Iterable[ClipLabels]) -> list[Clip]:
    """Open each video or directory once, however many targets it has."""
    readers: dict[Path, FrameReader] = {}

    def get_reader(path: Path, labels: ClipLabels) -> FrameReader:
        if path not in readers:
            readers[path] = FrameSource(path, labels.path).reader
        return readers[path]

    clips = []
    for labels in targets:
        reader, thermal = get_reader(labels.frames_path, labels), None
        if labels.thermal_path:
            thermal = open_paired_reader(reader, get_reader(labels.thermal_path, labels))
            _check_coverage(reader, thermal)
        clips.append(Clip(labels, reader, thermal, _get_frame_indices(labels, len(reader))))
    return clips


def _check_coverage(reader: FrameReader, thermal: FrameReader) -> None:
    if reader.timestamps is None or thermal.timestamps is None or not len(thermal):
        if len(thermal) != len(reader):
            raise InputError(
                f"{reader.path} has {len(reader)} frames, but {thermal.path} has {len(thermal)}"
            )
    elif (seconds := reader.timestamps[-1] - thermal.timestamps[-1]) > _MAX_SHORTFALL_SECONDS:
        raise InputError(f"{thermal.path} ends {seconds:.2f} s before {reader.path}")


def _get_frame_indices(labels: ClipLabels, frame_count: int) -> NDArray[np.int64]:
    box_count = len(labels.boxes) + labels.skipped_count
    if labels.frame_indices is not None and box_count:
        if labels.frame_indices[-1] >= frame_count:
            raise InputError(
                f"{labels.path} has a box for frame {labels.frame_indices[-1]}, but "
                f"{labels.frames_path} has only {frame_count} frames, which count from 0"
            )
        return labels.frame_indices
    start = OTB_START_INDICES.get(labels.name) if labels.layout == "otb" else None
    if frame_count == box_count or labels.is_withheld:
        start = 0
    elif start is None or not box_count or start + box_count > frame_count:
        raise InputError(f"{labels.path} has {box_count} boxes for {frame_count} frames")
    return start + np.arange(labels.skipped_count, box_count)
