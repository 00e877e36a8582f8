"""Files of boxes: one target's, several targets', or a detector's."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from edge_tracker.core.boxes import FloatArray
from edge_tracker.core.errors import InputError
from edge_tracker.datasets.box_tables import BoxTable, is_valid_box, read_box_table
from edge_tracker.datasets.frame_sources import FrameSource
from edge_tracker.datasets.text_tables import is_number


class DuplicateBoxError(InputError):
    """A frame has two boxes, and no column distinguishes their targets."""


class TargetBoxes(NamedTuple):
    # Ascending, or None if every frame has a box.
    frame_indices: NDArray[np.int64] | None
    boxes: FloatArray


def read_boxes(path: Path, *, is_xyxy: bool = False, allow_regions: bool = False) -> FloatArray:
    """Return x, y, w, h for each frame. A polygon gives its bounding box."""
    table = read_box_table(path, is_xyxy=is_xyxy, allow_regions=allow_regions)
    indices = table.parse_frame_indices()
    if indices is not None and (np.diff(indices) != 1).any():
        raise InputError(f"{path} must have one box for each frame, in order")
    return np.where(table.parse_lost_flags()[:, None], np.nan, table.boxes)


def read_target_boxes(path: Path, source: FrameSource | None = None) -> dict[str, TargetBoxes]:
    """Return each target's boxes. `source` resolves the image names that some files use."""
    table = read_box_table(path)
    indices, is_lost = find_row_frames(table, source), table.parse_lost_flags()
    targets, classes = table.get_names("target"), table.get_names("class")
    names = targets or classes or [""] * len(table.rows)
    if indices is None:
        if 1 < len(set(names)) < len(names):
            raise InputError(f"{path} has several targets, so it needs a frame column")
        boxes = np.where(is_lost[:, None], np.nan, table.boxes)
        return {"": TargetBoxes(None, _insert_empty_rows(table, boxes, source))}
    if any(names):
        table.check_rows(np.array(list(map(bool, names))), "a target's name")
    has_duplicates = len(set(zip(names, indices.tolist(), strict=True))) < len(names)
    if targets and classes and (has_duplicates or table.columns.dialect == "darklabel"):
        names = list(map("-".join, zip(classes, targets, strict=True)))
    if len(names) > 2 and len(names) == len(set(names)) == len(set(indices.tolist())):
        raise InputError(
            f"{path} gives every row a different target, so nothing can be tracked; "
            "use a header in which track_id names the column that identifies each target"
        )
    rows = np.flatnonzero(~is_lost & (indices >= 0) & ~find_ignored_rows(table))
    return group_boxes(path, [names[row] for row in rows], indices[rows], table.boxes[rows])


def read_detections(path: Path, source: FrameSource | None = None) -> dict[int, FloatArray]:
    """Map each frame index that has detections to rows of x, y, w, h[, score[, class]].

    Frames and pixels count from 0. Class names are numbered from 0 in alphabetical order.
    `source` resolves image names and MOT's frame numbers.
    """
    table = read_box_table(path)
    indices, targets = find_row_frames(table, source), table.get_names("target") or []
    if not table.rows:
        return {}
    # A row index, such as pandas writes, counts detections and not frames.
    has_frames = "frame" in table.columns.role_indices or table.get_image_names()
    if indices is None or (not has_frames and np.array_equal(indices, np.arange(len(indices)))):
        raise InputError(f"{path} needs a frame column, as a frame may have several detections")
    # Without a header, frame,x,y,w,h,score resembles frame,target,x,y,w,h if a score exceeds 1.
    is_ambiguous = not table.has_header and len(table.rows[0].fields) == 6
    if is_ambiguous and len(set(targets)) > len(targets) / 2 and all(map(is_number, targets)):
        raise InputError(f"{path} needs a header, such as frame,x,y,w,h,score")
    columns, scores, classes = [table.boxes], table.parse_numbers("score"), _parse_classes(table)
    if scores is not None and (scores == -1).all():  # MOT's value for an unused column
        scores = None
    if scores is not None or classes is not None:
        columns.append(np.ones(len(indices)) if scores is None else scores)
    values = np.column_stack(columns if classes is None else [*columns, classes])
    table.check_rows(np.isfinite(values[:, 4:]).all(1), "a finite score and class")
    rows = np.flatnonzero(is_valid_box(table.boxes) & ~table.parse_lost_flags() & (indices >= 0))
    rows = rows[np.argsort(indices[rows], kind="stable")]
    frame_indices, starts = np.unique(indices[rows], return_index=True)
    return dict(zip(frame_indices.tolist(), np.split(values[rows], starts)[1:], strict=True))


def find_row_frames(table: BoxTable, source: FrameSource | None) -> NDArray[np.int64] | None:
    """Return each row's index into `source`, which is -1 if its image is missing."""
    if source and (image_names := table.get_image_names()):
        return source.find_named_frames(image_names)
    indices = table.parse_frame_indices()
    if source and indices is not None and table.columns.dialect == "mot":
        return source.find_mot_frames(indices)
    return indices


def find_ignored_rows(table: BoxTable) -> NDArray[np.bool_]:
    """MOT's ground truth gives a score of 0 to the boxes that are not evaluated."""
    scores = table.parse_numbers("score") if table.columns.dialect == "mot" else None
    return np.zeros(len(table.rows), bool) if scores is None else scores == 0


def group_boxes(
    path: Path, names: Sequence[str], frame_indices: NDArray[np.int64], boxes: FloatArray
) -> dict[str, TargetBoxes]:
    """Group the rows of the file at `path` by their `names`, and sort each group by frame."""
    rows_by_name: dict[str, list[int]] = {name: [] for name in names}
    for row in np.argsort(frame_indices, kind="stable").tolist():
        rows_by_name[names[row]].append(row)
    targets = {}
    for name, rows in rows_by_name.items():
        indices = frame_indices[rows]
        if len(duplicates := indices[1:][np.diff(indices) == 0]):
            raise DuplicateBoxError(
                f"{path} gives one target two boxes in frame {duplicates[0]}, counting from 0"
            )
        targets[name] = TargetBoxes(indices, boxes[rows])
    return targets


def _insert_empty_rows(
    table: BoxTable, boxes: FloatArray, source: FrameSource | None
) -> FloatArray:
    """A row of only separators is pandas' absent box or a spreadsheet's blank line.

    The number of frames decides which.
    """
    if not (table.empty_line_numbers and source and source.path.exists()):
        return boxes
    line_numbers = [row.line_number for row in table.rows]
    indices = np.searchsorted(line_numbers, table.empty_line_numbers)
    padded_boxes, frame_count = np.insert(boxes, indices, np.nan, axis=0), len(source.reader)
    is_absence = len(padded_boxes) >= frame_count and np.isnan(padded_boxes[frame_count:]).all()
    return padded_boxes[:frame_count] if is_absence else boxes


def _parse_classes(table: BoxTable) -> FloatArray | None:
    names = table.get_names("class")
    if not names or set(names) <= {"", "-1"}:
        return None
    if all(map(is_number, names)):
        return table.parse_numbers("class")
    table.check_rows(np.array(list(map(bool, names))), "a class")
    return np.unique(names, return_inverse=True)[1].astype(float)
