"""Pairs each video or directory of images with its label file and its thermal counterpart."""

import logging
import os
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from edge_tracker.core.errors import InputError
from edge_tracker.datasets import cvat, label_studio
from edge_tracker.datasets.box_files import DuplicateBoxError, TargetBoxes, read_target_boxes
from edge_tracker.datasets.box_tables import is_valid_box
from edge_tracker.datasets.clip_labels import ClipLabels, Layout
from edge_tracker.datasets.frame_sources import FrameSource
from edge_tracker.video.images import is_image

_log = logging.getLogger(__name__)

_VIDEO_SUFFIXES = {
    ".264", ".265", ".3gp", ".asf", ".avi", ".dav", ".flv", ".h264", ".h265", ".hevc", ".m2ts",
    ".m4v", ".mjpeg", ".mjpg", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".mxf", ".nut",
    ".ogv", ".ts", ".vob", ".webm", ".wmv", ".y4m",
}  # fmt: skip
_BOX_FILE_SUFFIXES = (".txt", ".csv", ".tsv")
# Each tool's module has `is_export`, and `read_export`, which maps video names to readers.
_TOOLS = {".xml": cvat, ".json": label_studio}
_THERMAL_SUFFIX = ".thermal"
# Label Studio adds this to the name of an uploaded file.
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")

_TargetReader = Callable[[FrameSource], dict[str, TargetBoxes]]


class _Candidate(NamedTuple):
    path: Path
    read_targets: _TargetReader


class LabelDirectory:
    """The label files in `directory`, or only those in `files`."""

    def __init__(self, directory: Path, files: list[Path] | None = None) -> None:
        if files is None:
            names = os.listdir(directory) if directory.is_dir() else []  # noqa: PTH208 (speed)
            files = [directory / x for x in sorted(names) if x[0] != "." and is_label_file(x)]
        self.files = [path for path in files if path.is_file()]
        # The label files, videos and image directories that `read_labels` has paired.
        self.used_paths: set[Path] = set()

    def read_labels(
        self, sources: Sequence[Path], selected: Path | None = None
    ) -> list[ClipLabels]:
        """Return the targets in `sources`, or only in `selected`, which is one of them."""
        if not sources or not self.files:
            return []
        sources_by_stem: dict[str, list[Path]] = defaultdict(list)
        for path in sources:
            sources_by_stem[path.name if path.is_dir() else path.stem].append(path)
        candidates_by_stem, targets = self._match_files(sources_by_stem), []
        for stem, paths in sources_by_stem.items():
            candidates = candidates_by_stem[stem]
            is_thermal = stem.endswith(_THERMAL_SUFFIX) and Path(stem).stem in sources_by_stem
            if not candidates or (selected not in paths if selected else is_thermal):
                continue
            source = selected or _select_source(paths)
            if source is None or (source.is_dir() and not _has_images(source)):
                continue
            _check_unique([candidate.path for candidate in candidates], f"label {source}")
            thermal = _select_source(sources_by_stem.get(stem + _THERMAL_SUFFIX, []))
            ((path, read_targets),) = candidates
            self.used_paths.update([path, source, thermal or source])
            targets += _create_labels(stem, path, source, thermal, "video", read_targets)
        return targets

    def _match_files(self, sources_by_stem: dict[str, list[Path]]) -> dict[str, list[_Candidate]]:
        candidates: dict[str, list[_Candidate]] = defaultdict(list)
        for path in self.files:
            stem = _remove_video_suffix(path.stem)  # clip.mp4.txt labels clip.mp4 too.
            if (tool := _TOOLS.get(path.suffix.lower())) is None:
                candidates[stem].append(_Candidate(path, partial(read_target_boxes, path)))
            elif tool.is_export(path):  # A camera's sidecar file has the video's name too.
                tasks = tool.read_export(path)
                for video_name, read_targets in tasks:
                    if len(tasks) == 1 and stem in sources_by_stem:
                        match: str | None = stem
                    else:
                        match = _find_named_source(video_name, sources_by_stem)
                    if not match and tool is cvat and "images" in sources_by_stem:
                        has_frames = cvat.has_exported_frames(sources_by_stem["images"][0])
                        match = "images" if has_frames else None
                    if match:
                        candidates[match].append(_Candidate(path, read_targets))
                    elif len(tasks) > 1:
                        _log.warning("Skipping %s in %s: the video is missing", video_name, path)
        return candidates


def read_source_labels(
    name: str, path: Path, frames_path: Path, layout: Layout = "video"
) -> list[ClipLabels]:
    """Return the targets in the label file at `path`, whose frames are known."""
    readers: list[_TargetReader] = [partial(read_target_boxes, path)]
    if tool := _TOOLS.get(path.suffix.lower()):
        readers = [read_targets for _, read_targets in tool.read_export(path)]
    if len(readers) != 1:
        raise InputError(f"{path} labels {len(readers)} videos; put them in the same directory")
    return _create_labels(name, path, frames_path, None, layout, readers[0])


def is_video(path: Path | str) -> bool:
    return os.path.splitext(path)[1].lower() in _VIDEO_SUFFIXES  # noqa: PTH122 (speed)


def is_label_file(path: Path | str) -> bool:
    return str(path).lower().endswith((*_BOX_FILE_SUFFIXES, *_TOOLS))


def _create_labels(
    stem: str,
    path: Path,
    source: Path,
    thermal: Path | None,
    layout: Layout,
    read_targets: _TargetReader,
) -> list[ClipLabels]:
    try:
        targets = read_targets(FrameSource(source, path))
    except DuplicateBoxError as error:
        _log.warning("Skipping %s: %s", source.name, error)
        return []
    labels = []
    for target, (indices, boxes) in targets.items():
        name = f"{stem}-{target}" if len(targets) > 1 else stem
        if is_valid_box(boxes).any():
            labels.append(ClipLabels(name, layout, path, boxes, source, thermal, None, indices))
        else:
            _log.warning("Skipping %s: %s has no visible box for it", name, path)
    if not targets:
        _log.warning("Skipping %s: %s has no boxes", source.name, path)
    return labels


def _remove_video_suffix(name: str) -> str:
    return Path(name).stem if is_video(name) else name


def _has_images(directory: Path) -> bool:
    return any(map(is_image, directory.iterdir()))


def _select_source(paths: list[Path]) -> Path | None:
    """Return the video in `paths` or else the directory, which often holds its extracted frames."""
    paths = list(filter(Path.is_file, paths)) or paths
    _check_unique(paths, "have the same stem")
    return paths[0] if paths else None


def _check_unique(paths: list[Path], predicate: str) -> None:
    if len(paths) > 1:
        raise InputError(f"{paths[0]} and {paths[1]} both {predicate}; remove or rename one")


def _find_named_source(video_name: str, sources_by_stem: dict[str, list[Path]]) -> str | None:
    """Return the stem of the source with `video_name` or, without a name, of the only source."""
    if not video_name:
        stems = [
            stem
            for stem, paths in sources_by_stem.items()
            if not stem.endswith(_THERMAL_SUFFIX) and (paths[0].is_file() or _has_images(paths[0]))
        ]
        return stems[0] if len(stems) == 1 else None
    stem = _remove_video_suffix(video_name)
    for name in (stem, _UPLOAD_PREFIX.sub("", stem)):
        if name in sources_by_stem:
            return name
    # An upload's name also has underscores in place of spaces, and loses its punctuation.
    key = re.sub(r"[\W_]", "", _UPLOAD_PREFIX.sub("", stem))
    stems = [stem for stem in sources_by_stem if re.sub(r"[\W_]", "", stem) == key]
    return stems[0] if len(stems) == 1 else None
