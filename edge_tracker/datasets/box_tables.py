"""Parses a text file of boxes into arrays, with one entry for each row."""

import logging
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from edge_tracker.core.boxes import FloatArray
from edge_tracker.core.errors import InputError
from edge_tracker.datasets.box_columns import (
    EXPECTED_HEADER,
    POLYGON,
    BoxColumns,
    describes_columns,
    infer_columns,
    parse_header,
)
from edge_tracker.datasets.text_tables import (
    TextRow,
    fit_rows,
    is_number,
    parse_columns,
    read_text,
    split_header,
    split_text_rows,
)
from edge_tracker.datasets.vot_regions import has_regions, parse_region

_log = logging.getLogger(__name__)

# Six days at 30 FPS. Arrays with an entry for each frame must fit in memory.
MAX_FRAME_COUNT = 1 << 24

_FLAG_VALUES = {"true": "1", "yes": "1", "y": "1", "false": "0", "no": "0", "n": "0"}
_LOST_STATES = ("lost", "absent", "outside", "missing", "invisible", "hidden")
_VISIBLE_STATES = ("tracking", "tracked", "visible", "present", "ok", "active", "occluded")


@dataclass(frozen=True)
class BoxTable:
    path: Path
    rows: list[TextRow]
    columns: BoxColumns
    # x, y, w, h in pixels from 0. A row that marks the target as absent is NaN.
    boxes: FloatArray
    has_header: bool = False
    # The lines below any header that have only separators. They are not among `rows`.
    empty_line_numbers: Sequence[int] = ()

    def get_names(self, role: str) -> list[str] | None:
        """Return a column of names, spelled so that equal names compare equal."""
        if (index := self.columns.role_indices.get(role)) is None:
            return None
        return [_normalise_name(row.fields[index]) for row in self.rows]

    def get_image_names(self) -> list[str] | None:
        """Return each row's image file name, if the file has no frame numbers."""
        roles = self.columns.role_indices
        if (index := roles.get("frame", roles.get("image"))) is None:
            return None
        names = [row.fields[index] for row in self.rows]
        return names if len(set(names)) > 1 and not any(map(is_number, names)) else None

    def parse_numbers(self, role: str) -> FloatArray | None:
        index = self.columns.role_indices.get(role)
        return None if index is None else parse_columns(self.rows, [index])[:, 0]

    def parse_frame_indices(self) -> NDArray[np.int64] | None:
        """Return each row's frame index from 0, or None if the file has one row for each frame."""
        numbers = self.parse_numbers("frame" if "frame" in self.columns.role_indices else "index")
        if numbers is None:
            return None
        start = int(self.columns.dialect == "mot")
        is_valid = (numbers == numbers.round()) & (numbers >= start) & (numbers < MAX_FRAME_COUNT)
        hint = "; MOT rows count from 1, so add a header if these count from 0" * start
        self.check_rows(is_valid, f"a whole frame number from {start} to 2^24{hint}")
        return numbers.astype(np.int64) - start

    def parse_lost_flags(self) -> NDArray[np.bool_]:
        """Return True for each row whose `state` column says that the tracker lost the target."""
        states = self.get_names("state") or ["tracking"] * len(self.rows)
        self.check_rows(np.isin(states, _LOST_STATES + _VISIBLE_STATES), "tracking or lost")
        return np.isin(states, _LOST_STATES)

    def check_rows(self, is_valid: NDArray[np.bool_], expected: str) -> None:
        if not is_valid.all():
            raise self.rows[int(is_valid.argmin())].create_error(expected)


def read_box_table(path: Path, *, is_xyxy: bool = False, allow_regions: bool = False) -> BoxTable:
    """Read delimited text, or the JSON Lines of `track`.

    `is_xyxy` applies to four columns without a header. `allow_regions` admits VOT's other rows.
    """
    is_jsonl = path.suffix.lower() == ".jsonl"
    all_rows, empty_line_numbers = (
        (_read_json_lines(path), []) if is_jsonl else split_text_rows(path)
    )
    rows = all_rows
    if allow_regions and has_regions(rows):
        boxes = np.array(list(map(parse_region, rows)))
        return BoxTable(path, rows, infer_columns([]), boxes)
    columns, rows = split_header(rows, parse_header, describes_columns, EXPECTED_HEADER)
    has_header = columns is not None
    if columns is None:
        if rows and rows[0].fields[7:8] in (["tracking"], ["lost"]):  # Later columns are optional.
            rows = [row._replace(fields=row.fields[:8]) for row in rows]
        rows = fit_rows(rows, len(rows[0].fields) if rows else 4)
        columns = infer_columns(rows, is_xyxy=is_xyxy)
    elif columns.unknown_names:
        _log.warning("%s: ignoring the columns %s", path, ", ".join(columns.unknown_names))
    first_line = rows[0].line_number if rows else 0
    header_line = max((x.line_number for x in all_rows if x.line_number < first_line), default=0)
    empty_line_numbers = [number for number in empty_line_numbers if number > header_line]
    table = BoxTable(
        path, rows, columns, _parse_boxes(rows, columns), has_header, empty_line_numbers
    )
    if not is_xyxy and columns.box_format[2:] == ("x2", "y2"):
        table.check_rows(~(table.boxes[:, 2:] < 0).any(1), "x2 >= x1 and y2 >= y1")
    if (angles := table.parse_numbers("angle")) is not None:
        table.check_rows(angles == 0, "an angle of 0; give a rotated box as four corners")
    _check_pixel_units(table)
    if columns.dialect == "mot":
        table.boxes[:, :2] -= 1
    # A blank cell means that the target is not absent, but says nothing about its visibility.
    for role, is_absent, default in (("absent", np.not_equal, "0"), ("visibility", np.equal, "")):
        if (index := columns.role_indices.get(role)) is not None:
            table.boxes[is_absent(_parse_flags(rows, index, default), 0)] = np.nan
    return table


def is_valid_box(boxes: FloatArray) -> NDArray[np.bool_]:
    """Return False for a row with NaN or an empty size, which marks an absent target."""
    return np.logical_and(np.isfinite(boxes).all(1), (boxes[:, 2:] > 0).all(1))


def _parse_boxes(rows: list[TextRow], columns: BoxColumns) -> FloatArray:
    indices, box_format = columns.box_indices, columns.box_format
    # pandas and spreadsheets write NaN as an empty field.
    filled = [n for n, row in enumerate(rows) if any(row.fields[index] for index in indices)]
    values = np.full((len(rows), len(indices)), np.nan)
    values[filled] = parse_columns([rows[n] for n in filled], indices)
    if box_format == POLYGON:
        points = values.reshape(-1, 4, 2)
        values = np.hstack([points.min(1), points.max(1)])
    if box_format[2] == "x2":
        values[:, 2:] -= values[:, :2]
    if box_format[0] == "cx":
        values[:, :2] -= values[:, 2:] / 2
    return values


def _parse_flags(rows: list[TextRow], index: int, default: str) -> FloatArray:
    def convert_to_number(row: TextRow) -> TextRow:
        field = row.fields[index] or default
        return row._replace(fields=[_FLAG_VALUES.get(field.casefold(), field)])

    return parse_columns(list(map(convert_to_number, rows)), [0])[:, 0]


def _check_pixel_units(table: BoxTable) -> None:
    boxes = table.boxes[is_valid_box(table.boxes)]
    if len(boxes) and np.abs(boxes).max() <= 1.5 and boxes[:, 2:].min() < 1:
        raise InputError(
            f"{table.path} has boxes that are normalised to 0..1; give them in pixels, "
            "by multiplying them by the frame's width and height"
        )


def _normalise_name(name: str) -> str:
    name = unicodedata.normalize("NFKC", name).casefold().rstrip(".")
    return name.partition(".")[0] if is_number(name) and name.rstrip("0")[-1:] == "." else name


def _read_json_lines(path: Path) -> list[TextRow]:
    """Return a header of the first object's keys, and a row for each object."""
    rows: list[TextRow] = []
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if not line.strip():
            continue
        try:
            record = msgspec.json.decode(line, type=dict[str, Any])
        except msgspec.MsgspecError as error:
            raise InputError(f"{path}, line {number}: {error}") from None
        if not rows:
            rows.append(TextRow(path, number, [key for key in record if key != "polygon"] or [""]))
        values = (record.get(key) for key in rows[0].fields)
        rows.append(TextRow(path, number, ["" if x is None else str(x).strip() for x in values]))
    return rows
