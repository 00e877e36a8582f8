"""Files of corresponding points in a colour frame and a thermal frame."""

import re
from pathlib import Path

from edge_tracker.core.boxes import FloatArray
from edge_tracker.datasets.text_tables import fit_rows, parse_columns, read_text_rows, split_header

_COLUMNS = [("colour", "x"), ("colour", "y"), ("thermal", "x"), ("thermal", "y")]
_CAMERAS = {
    **dict.fromkeys(("colour", "color", "rgb", "bgr", "visible", "vis", "eo", "c"), "colour"),
    **dict.fromkeys(("thermal", "therm", "infrared", "ir", "tir", "lwir", "th", "t"), "thermal"),
}
_AXES = {"x": "x", "u": "x", "col": "x", "column": "x", "y": "y", "v": "y", "row": "y"}
_CAMERA_PATTERN, _AXIS_PATTERN = "|".join(_CAMERAS), "|".join(_AXES)
_COLUMN_NAME = re.compile(f"({_CAMERA_PATTERN})?({_AXIS_PATTERN})({_CAMERA_PATTERN})?(px|pixels?)?")
_EXPECTED_HEADER = (
    "a header that identifies each camera's x and y; "
    "name the columns x, y, thermal_x and thermal_y, in any order"
)


def read_point_pairs(path: Path) -> FloatArray:
    """Read rows of x, y, thermal x, thermal y. A header, if there is one, gives the order."""
    indices, rows = split_header(
        read_text_rows(path), _find_column_indices, _describes_columns, _EXPECTED_HEADER
    )
    return parse_columns(rows, indices) if indices else parse_columns(fit_rows(rows, 4), range(4))


def _describes_columns(text: str) -> bool:
    """Whether `text` names a camera or an axis, and so may give the columns another order."""
    words = re.findall(r"[a-z]+", text.casefold())
    return any(word in _CAMERAS or _COLUMN_NAME.fullmatch(word) for word in words)


def _find_column_indices(header: list[str]) -> list[int] | None:
    """Return the index in `header` of each of `_COLUMNS`, or None if any is ambiguous."""
    columns: dict[int, tuple[str | None, str]] = {}
    for index, name in enumerate(header):
        match = _COLUMN_NAME.fullmatch(re.sub(r"[\W_]", "", name.casefold()))
        if match and not (match[1] and match[3]):
            columns[index] = _CAMERAS.get(match[1] or match[3]), _AXES[match[2]]
    # A bare x or y belongs to the camera that the header does not name.
    named_cameras = {camera for camera, _ in columns.values() if camera}
    default_camera = "thermal" if named_cameras == {"colour"} else "colour"
    indices = {(camera or default_camera, axis): i for i, (camera, axis) in columns.items()}
    if not len(columns) == len(indices) == len(_COLUMNS):
        return None
    return [indices[column] for column in _COLUMNS]
