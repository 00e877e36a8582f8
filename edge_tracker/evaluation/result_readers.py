"""Reads one tracker's result files, as the benchmark toolkits and `track` write them."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec
import numpy as np
from numpy.typing import NDArray

from edge_tracker.core.boxes import FloatArray
from edge_tracker.core.errors import InputError
from edge_tracker.datasets.box_tables import BoxTable, is_valid_box, read_box_table
from edge_tracker.datasets.clip_labels import ClipLabels
from edge_tracker.datasets.frame_sources import FrameSource
from edge_tracker.datasets.text_tables import read_json, read_text
from edge_tracker.evaluation.clip_results import ClipResult
from edge_tracker.evaluation.result_files import CONFIDENCE_SUFFIX, encode_file_name

_RESULT_SUFFIXES = (".txt", ".csv", ".tsv", ".jsonl")


class _AntiUavResult(msgspec.Struct):
    res: list[list[float]]


def read_results(directory: Path, targets: Sequence[ClipLabels]) -> dict[str, list[ClipResult]]:
    """Return each clip's results, of which GOT-10k and VOT have one for each repetition."""
    paths = _find_repetitions(directory, targets) or _find_files(directory, targets)
    if missing_names := [target.name for target in targets if not paths.get(target.name)]:
        raise InputError(
            f"{directory} has no results for {len(missing_names)} of the {len(targets)} clips: "
            + ", ".join(missing_names[:5])
        )
    return {x.name: [_read_result(path, x) for path in paths[x.name]] for x in targets}


def _find_repetitions(directory: Path, targets: Sequence[ClipLabels]) -> dict[str, list[Path]]:
    """Find files such as CLIP/CLIP_001.txt."""
    files: dict[str, list[Path]] = defaultdict(list)
    for path in sorted(directory.glob("*/[!.]*_[0-9][0-9][0-9].txt")):
        stem = path.stem.rpartition("_")[0]
        if stem == path.parent.name:
            files[stem].append(path)
        elif stem.startswith(f"{path.parent.name}_"):  # One of a VOT clip's several targets
            files[stem.replace(f"{path.parent.name}_", f"{path.parent.name}-", 1)].append(path)
    return {x.name: paths for x in targets if (paths := files.get(encode_file_name(x.name)))}


def _find_files(directory: Path, targets: Sequence[ClipLabels]) -> dict[str, list[Path]]:
    """Find one file for each clip. The file names may have a common prefix."""
    files: dict[str, list[Path]] = defaultdict(list)
    for path in sorted(directory.glob("[!.]*")):
        if path.suffix.lower() in _RESULT_SUFFIXES:
            files[_normalise_name(path.stem)].append(path)
    stems = {target.name: _select_stem(target, files) for target in targets}
    key_counts = Counter(map(_normalise_name, stems.values()))
    splits = ((key[:index], key[index:]) for key in files for index in range(len(key)))
    counts = Counter(prefix for prefix, key in splits if key in key_counts and prefix[-1:] in "-")
    prefix, *alternatives = sorted(counts, key=lambda x: (-counts[x], len(x))) or [""]
    for other in alternatives:
        if counts[other] == len(key_counts) and not other.startswith(prefix):
            raise InputError(
                f"{directory} holds results of several trackers ({prefix}, {other}); "
                "use one directory per tracker"
            )
    paths = {}
    for name, stem in stems.items():
        candidates = files.get(prefix + (key := _normalise_name(stem)), [])
        # Clips such as a.b and a_b share a key, so only the exact spelling identifies their files.
        exact_matches = [path for path in candidates if path.stem.endswith(stem)]
        paths[name] = matches = exact_matches or (candidates if key_counts[key] == 1 else [])
        if len(matches) > 1:
            raise InputError(f"{matches[0]} and {matches[1]} both hold results for {name}")
    return paths


def _select_stem(labels: ClipLabels, files: Mapping[str, list[Path]]) -> str:
    """Return the first of the clip's alternative names that a file ends with, or else its name."""
    stems = {encode_file_name(labels.name)}  # --save encodes names, and other tools do not.
    if labels.camera == "thermal":  # Anti-UAV's toolkit may append the camera.
        stems |= {f"{labels.name}_IR", f"{labels.name}_infrared"}
    for stem in sorted(stems - {labels.name}):
        key = _normalise_name(stem)
        if any(name.endswith(key) for name in files):
            return stem
    return labels.name


def _normalise_name(name: str) -> str:
    """Return one key for Jogging-1, Jogging.1 and jogging_1, as toolkits write all three."""
    return re.sub(r"[._]", "-", name.casefold())


def _read_result(path: Path, labels: ClipLabels) -> ClipResult:
    if re.match(r'\s*\{\s*"res"', read_text(path)):  # Anti-UAV writes [0] or [] for no box.
        records = read_json(path, _AntiUavResult, "an Anti-UAV result file").res
        boxes = np.array([x if len(x) == 4 else [np.nan] * 4 for x in records]).reshape(-1, 4)
        confidences, rows = np.ones(len(boxes)), _align_by_count(path, len(boxes), labels)
    else:
        table = read_box_table(path, allow_regions=True)
        boxes, scores = table.boxes, table.parse_numbers("score")
        confidences = _read_confidences(path, len(boxes)) if scores is None else scores
        confidences[table.parse_lost_flags()] = np.nan
        rows = _align_table(table, labels)
    confidences[~is_valid_box(boxes)] = np.nan
    # Row -1 selects the appended NaN.
    return ClipResult(np.vstack([boxes, [np.nan] * 4])[rows], np.append(confidences, np.nan)[rows])


def _read_confidences(result_path: Path, row_count: int) -> FloatArray:
    """Read the VOT toolkit's file of confidences, whose blank lines mean 0."""
    path = result_path.with_name(result_path.stem + CONFIDENCE_SUFFIX)
    if not path.is_file():
        return np.ones(row_count)
    try:
        values = [float(line.strip() or 0) for line in read_text(path).splitlines()]
    except ValueError as error:
        raise InputError(f"{path} must have one number on each line: {error}") from None
    if len(values) < row_count or any(values[row_count:]):
        raise InputError(f"{path} has {len(values)} values for {row_count} boxes")
    return np.array(values[:row_count])


def _align_table(table: BoxTable, labels: ClipLabels) -> NDArray[np.int64]:
    """Return the row of `table` for each label, or -1 if it has none."""
    path, row_count, indices = table.path, len(table.rows), table.parse_frame_indices()
    label_count = len(labels.boxes)
    if indices is None or not row_count:
        line_count = table.rows[-1].line_number - table.rows[0].line_number + 1 if row_count else 0
        if row_count < label_count and line_count > row_count:
            raise InputError(f"{path} has an empty row and too few boxes; write NaN for no box")
        return _align_by_count(path, row_count, labels)
    if len(np.unique(indices)) < row_count:
        raise InputError(f"{path} has two boxes in one frame; use one file for each target")
    expected = labels.frame_indices
    is_mot = table.columns.dialect == "mot"
    if expected is None:
        if row_count == label_count and (np.diff(indices) == 1).all():
            return np.arange(row_count)
        expected = labels.skipped_count + np.arange(label_count)
    elif is_mot and labels.layout == "mot":
        indices = FrameSource(labels.frames_path, path).find_mot_frames(indices)
    first_index = expected[is_valid_box(labels.boxes).argmax()]
    # MOT has no row for a lost target, and any other file may lack only its last row.
    if indices.min() > first_index or (indices.max() < expected[-1] - 1 and not is_mot):
        raise InputError(
            f"{path} covers frames {indices.min()} to {indices.max()}, "
            f"but {labels.path} labels frames {first_index} to {expected[-1]}"
        )
    rows = {index: row for row, index in enumerate(indices.tolist())}
    return np.array([rows.get(index, -1) for index in expected.tolist()])


def _align_by_count(path: Path, row_count: int, labels: ClipLabels) -> NDArray[np.int64]:
    label_count, indices = len(labels.boxes), labels.frame_indices
    if indices is not None and row_count != label_count and row_count > indices[-1]:
        return indices  # Every frame has a box, but only some have a label.
    if row_count == label_count + labels.skipped_count:
        return np.arange(labels.skipped_count, row_count)
    # Some published files lack their last box.
    if not row_count or label_count - row_count not in (0, 1):
        raise InputError(f"{path} has {row_count} boxes for the {label_count} in {labels.path}")
    return np.minimum(np.arange(label_count), row_count - 1)
