"""Finds the labelled targets in a directory tree. Result files can be scored from labels alone."""

import logging
import os
import re
from collections import Counter
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

from edge_tracker.core.errors import InputError
from edge_tracker.datasets.benchmark_layouts import read_benchmark_labels, read_flat_labels
from edge_tracker.datasets.clip_labels import ClipLabels
from edge_tracker.datasets.video_layout import (
    LabelDirectory,
    is_label_file,
    is_video,
    read_source_labels,
)
from edge_tracker.video.images import is_image

_log = logging.getLogger(__name__)

# Data sets come with these, and they hold no boxes.
_is_metadata = re.compile(r"(attri|readme|licen[cs]e|classes|list\.).*", re.IGNORECASE).fullmatch


def find_labels(
    root: Path, *, label_directory: Path | None = None, exclude: tuple[str, ...] = ()
) -> list[ClipLabels]:
    """Return every target in `root`: a video, a label file, a clip or a directory tree of clips.

    A video's label file has the same stem and relative path, under `label_directory` or `root`.
    """
    skipped: list[Path] = []
    if root.is_file():
        targets = _read_single_source(root, label_directory)
    else:
        targets = _walk_clips(root, label_directory or root, exclude, skipped)
        if not targets and not any(map(is_video, skipped)):
            targets = _read_single_source(root, label_directory) or read_flat_labels(root)
            skipped = [] if targets else skipped
    if not targets:
        raise InputError(
            f"{root} holds no labelled clips, such as CLIP/img/ with CLIP/groundtruth_rect.txt, "
            "or CLIP.mp4 with CLIP.txt" + f"; found {format_paths(skipped)}" * bool(skipped)
        )
    report_skipped(skipped, "no frames and labels belong together there")
    name_counts = Counter(labels.name for labels in targets)
    targets = [x if name_counts[x.name] == 1 else _qualify_name(x, root) for x in targets]
    by_name: dict[str, ClipLabels] = {}
    for labels in targets:
        if (other := by_name.setdefault(labels.name, labels)) is not labels:
            raise InputError(
                f"{other.frames_path} and {labels.frames_path} both give a clip named "
                f"{labels.name}; rename one of them"
            )
    return targets


def is_excluded(name: str, patterns: tuple[str, ...]) -> bool:
    return any(name == pattern or fnmatchcase(name, pattern) for pattern in patterns)


def report_skipped(paths: list[Path], reason: str) -> None:
    if paths:
        _log.warning("Skipping %s: %s", format_paths(paths), reason)


def format_paths(paths: list[Path], max_count: int = 5) -> str:
    remainder = f" and {len(paths) - max_count} more" if len(paths) > max_count else ""
    return ", ".join(map(str, paths[:max_count])) + remainder


def _walk_clips(
    root: Path, label_root: Path, exclude: tuple[str, ...], skipped: list[Path]
) -> list[ClipLabels]:
    """Append to `skipped` each video, image directory and label file that gives no clip."""

    def is_included(name: str) -> bool:
        stems = (name, Path(name).stem, Path(name).stem.removesuffix(".thermal"))
        return name[0] != "." and not any(is_excluded(stem, exclude) for stem in stems)

    def raise_error(error: OSError) -> None:
        raise error

    targets: list[ClipLabels] = []
    ancestors = {root.resolve(), *root.resolve().parents}
    visited = set(ancestors)
    for parent, subdirectories, file_names in os.walk(root, onerror=raise_error, followlinks=True):
        directory = Path(parent)
        benchmark_targets = read_benchmark_labels(directory, set(file_names))
        names = [] if benchmark_targets else sorted(filter(is_included, subdirectories))
        videos = [directory / x for x in sorted(file_names) if is_video(x) and is_included(x)]
        benchmark_paths = {x.frames_path for x in benchmark_targets}
        sources = [
            x for x in (*videos, *(directory / x for x in names)) if x not in benchmark_paths
        ]
        labels = LabelDirectory(label_root / directory.relative_to(root))
        targets += benchmark_targets + labels.read_labels(sources)
        used_paths = labels.used_paths | benchmark_paths
        skipped += (x for x in videos if x not in used_paths)
        if not benchmark_targets and not _is_metadata(directory.name):
            unused = (x for x in labels.files if x not in labels.used_paths)
            skipped += (x for x in unused if is_included(x.name) and not _is_metadata(x.name))
            if not videos and any(is_image(Path(name)) for name in file_names):
                skipped += [] if directory == root else [directory]
        subdirectories.clear()
        # A link may lead to a directory that is already read, or back to a parent.
        for path in sorted((directory / name for name in names), key=Path.is_symlink):
            if path.resolve() in visited:
                report_skipped([path], "it links to a parent directory, or to one that is read")
            elif path not in labels.used_paths:
                visited.add(path.resolve())
                subdirectories.append(path.name)
        subdirectories.sort()
    return targets


def _read_single_source(path: Path, label_directory: Path | None) -> list[ClipLabels]:
    """Read the video or image directory at `path`, or whichever frames the label file labels."""
    path = path if path.name not in ("", "..") else path.resolve()
    siblings = sorted(path.parent.iterdir())
    if path.is_file() and is_label_file(path):
        benchmark_targets = read_benchmark_labels(path.parent, {x.name for x in siblings})
        sources = [x for x in siblings if is_video(x) or x.is_dir()]
        return (
            [labels for labels in benchmark_targets if labels.path == path]
            or LabelDirectory(path.parent, [path]).read_labels(sources)
            or read_source_labels(path.stem, path, path.with_suffix(""))
        )
    labels = LabelDirectory(label_directory or path.parent)
    sources = [x for x in siblings if x == path or is_video(x) or x.name == f"{path.name}.thermal"]
    return labels.read_labels(sources, selected=path)


def _qualify_name(labels: ClipLabels, root: Path) -> ClipLabels:
    """Prefix the name with the directories between `root` and the clip."""
    clip_paths = {"video": labels.frames_path, "mot": labels.frames_path.parent}
    clip_path = clip_paths.get(labels.layout, labels.path.parent)
    parts = clip_path.relative_to(root).parts[:-1] if clip_path.is_relative_to(root) else ()
    return replace(labels, name="-".join([*parts, labels.name]))
