"""Reads one of a recipe's data sources, and samples pairs of annotations from it."""

import hashlib
import logging
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from edge_tracker.core.alignment import IDENTITY_ALIGNMENT, Alignment
from edge_tracker.core.errors import InputError
from edge_tracker.datasets.annotations import (
    AnnotatedTrack,
    Annotation,
    Attribute,
    create_clip_track,
)
from edge_tracker.datasets.clips import Clip, open_clips
from edge_tracker.datasets.formats import TRACK_READERS
from edge_tracker.datasets.frame_readers import FrameReference, VideoReader
from edge_tracker.datasets.layouts import find_labels, is_excluded
from edge_tracker.datasets.summary import summarise_tracks
from edge_tracker.training.recipe import DatasetConfig
from edge_tracker.video.images import list_images

_log = logging.getLogger(__name__)

# A seek in a video decodes many frames, so each one serves several pairs.
_PAIRS_PER_SEEK = 6
_FINGERPRINT_TRACK_COUNT, _FINGERPRINT_BYTES = 64, 1 << 20


class SampledPair(NamedTuple):
    source: DatasetConfig
    template: Annotation
    search: Annotation
    recent: Annotation | None
    # The requested attribute, if the data has no tags for it and augmentation must simulate it.
    synthetic_attribute: Attribute | None

    def list_annotations(self) -> list[Annotation]:
        return [self.template, self.search, *([self.recent] if self.recent else [])]


def read_clips(source: DatasetConfig, root: Path) -> list[Clip]:
    images, labels = _resolve_paths(source, root)
    label_directory = labels if source.labels else None
    return open_clips(find_labels(images, label_directory=label_directory, exclude=source.exclude))


def load_alignment(source: DatasetConfig, root: Path) -> Alignment:
    return Alignment.load(root / source.alignment) if source.alignment else IDENTITY_ALIGNMENT


def compute_fingerprint(tracks: list[AnnotatedTrack], alignment: Alignment) -> str:
    """Hash every label and a sample of the images. The result does not depend on their paths."""
    checksum = hashlib.sha256(repr(alignment.homography).encode())
    for track in tracks:
        checksum.update(track.boxes[track.row_indices].tobytes())
    for track in tracks[:: len(tracks) // _FINGERPRINT_TRACK_COUNT + 1]:
        image = track.get_annotation(0).image
        path = image.reader.path if isinstance(image, FrameReference) else image
        with (list_images(path)[0] if path.is_dir() else path).open("rb") as file:
            checksum.update(file.read(_FINGERPRINT_BYTES))
    return checksum.hexdigest()


class PairSampler:
    """Samples `source`, whose paths are relative to `root`, except the clips in `held_out`."""

    def __init__(self, source: DatasetConfig, root: Path, held_out: Collection[Path] = ()) -> None:
        self._source, self._root = source, root
        images, labels = _resolve_paths(source, root)
        if source.format == "clips":
            clips = (x for x in read_clips(source, root) if x.reader.path.resolve() not in held_out)
            tracks = list(map(create_clip_track, clips))
        else:
            tracks = TRACK_READERS[source.format](images, labels)
        self._tracks: list[AnnotatedTrack] = []
        for track in tracks:
            rows = track.row_indices[track.boxes[track.row_indices, 2:].min(1) >= source.least_side]
            if len(rows) and not is_excluded(track.name, source.exclude):
                self._tracks.append(track._replace(row_indices=rows))
        if not self._tracks:
            raise InputError(
                f"{images} holds no labelled objects in the {source.format} format"
                + " outside the validation clips" * bool(held_out)
            )
        _log.info("%s: %s", images, summarise_tracks(self._tracks).format_line())
        self.alignment = load_alignment(source, root)
        self.fingerprint = compute_fingerprint(self._tracks, self.alignment)
        # For each attribute, the tracks that have it, each with the tagged indices into its rows.
        self._tagged: dict[Attribute, list[tuple[AnnotatedTrack, NDArray[np.int64]]]] = {}
        for track in self._tracks:
            for attribute, flags in track.tags.items():
                if len(indices := np.flatnonzero(flags[track.row_indices])):
                    self._tagged.setdefault(attribute, []).append((track, indices))
        self._queued_templates: list[tuple[AnnotatedTrack, int]] = []

    def reset(self) -> None:
        """Make the following samples depend only on their random generator."""
        self._queued_templates.clear()

    def sample_pair(
        self, attribute: Attribute | None, rng: Generator, has_recent: bool = False
    ) -> SampledPair:
        if attribute in self._tagged:
            track, indices = self._tagged[attribute][rng.integers(len(self._tagged[attribute]))]
            search_index, attribute = int(rng.choice(indices)), None
            template_index = self._sample_nearby_index(track, search_index, rng)
        else:
            track, template_index = self._sample_template(rng)
            search_index = self._sample_nearby_index(track, template_index, rng)
        recent = None
        if has_recent:
            # Never the search frame, or the network would learn to rely on the recent template.
            offset = int((search_index - template_index) * rng.uniform(0.3, 0.9))
            recent = self._get_annotation(track, template_index + offset)
        template, search = (self._get_annotation(track, x) for x in (template_index, search_index))
        return SampledPair(self._source, template, search, recent, attribute)

    def _sample_template(self, rng: Generator) -> tuple[AnnotatedTrack, int]:
        if self._queued_templates:
            return self._queued_templates.pop()
        track = self._tracks[rng.integers(len(self._tracks))]
        index, image = int(rng.integers(len(track.row_indices))), track.get_annotation(0).image
        if isinstance(image, FrameReference) and isinstance(image.reader, VideoReader):
            for _ in range(1, _PAIRS_PER_SEEK):
                self._queued_templates.append((track, self._sample_nearby_index(track, index, rng)))
        return track, index

    def _sample_nearby_index(self, track: AnnotatedTrack, index: int, rng: Generator) -> int:
        gap = self._source.gap
        return int(rng.integers(max(index - gap, 0), min(index + gap + 1, len(track.row_indices))))

    def _get_annotation(self, track: AnnotatedTrack, index: int) -> Annotation:
        annotation = track.get_annotation(int(track.row_indices[index]))
        if not self._source.thermal or not isinstance(path := annotation.image, Path):
            return annotation
        images, thermal = self._root / self._source.images, self._root / self._source.thermal
        if not path.is_relative_to(images):
            raise InputError(f"`thermal` needs every image to be under {images}; got {path}")
        return annotation._replace(thermal=thermal / path.relative_to(images))


def _resolve_paths(source: DatasetConfig, root: Path) -> tuple[Path, Path]:
    for path in (source.images, source.labels, source.thermal, source.alignment):
        if not (root / path).exists():
            raise InputError(f"{root / path} does not exist; recipe paths are relative to --data")
    return root / source.images, root / source.labels
