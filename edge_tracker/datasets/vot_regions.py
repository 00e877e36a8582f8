"""The VOT toolkit's rows: a rectangle, a polygon, a run-length mask, or a code for no region."""

import math
import re
from itertools import accumulate, pairwise

import numpy as np

from edge_tracker.core.boxes import Box, compute_bounding_box
from edge_tracker.datasets.text_tables import TextRow, is_number

_NO_BOX = (math.nan,) * 4
_is_mask_start = re.compile(r"m-?[0-9]+").fullmatch


def has_regions(rows: list[TextRow]) -> bool:
    """Whether `rows` are regions that are not simply all boxes or all quadrilaterals."""
    first_fields = [row.fields[0] for row in rows]
    if any(map(_is_mask_start, first_fields)):
        return True
    if not all(map(is_number, first_fields)):
        return False
    field_counts = {len(row.fields) for row in rows}
    if all(map(str.isdecimal, first_fields)) and min(field_counts, default=0) > 4:
        is_ascending = all(float(a) <= float(b) for a, b in pairwise(first_fields))
        if is_ascending and 8 not in field_counts:  # The first column holds frame numbers.
            return False
    return len(field_counts) > 1 or not field_counts <= {4, 8}


def parse_region(row: TextRow) -> Box:
    """Return the region's bounding box, or NaN if there is no region."""
    if _is_mask_start(row.fields[0]):
        return _parse_mask(row)
    values = row.parse_numbers()
    if values in ([0], [1], [2]) or all(map(math.isnan, values)):
        return _NO_BOX
    if len(values) < 4 or len(values) % 2:
        raise row.create_error("a box, a polygon, a mask, or one of the codes 0, 1 and 2")
    if len(values) == 4:
        return values[0], values[1], values[2], values[3]
    return compute_bounding_box(np.reshape(values, (-1, 2)))


def _parse_mask(row: TextRow) -> Box:
    """The runs alternate between background and object, in row-major order within a window."""
    numbers = row._replace(fields=[row.fields[0][1:], *row.fields[1:]]).parse_numbers()
    if len(numbers) < 4 or not all(map(float.is_integer, numbers)) or min(numbers[2:]) < 0:
        raise row.create_error("a mask: mX,Y,W,H and run lengths, all of them integers")
    x, y, width, height, *run_lengths = map(int, numbers)
    if sum(run_lengths) > width * height:
        raise row.create_error(f"run lengths that total at most {width} x {height}")
    offsets, corners = list(accumulate(run_lengths)), []
    for start, end in zip(offsets[::2], offsets[1::2], strict=False):
        if end > start:
            (top, left), (bottom, right) = divmod(start, width), divmod(end - 1, width)
            left, right = (left, right) if top == bottom else (0, width - 1)
            corners += [(x + left, y + top), (x + right + 1, y + bottom + 1)]
    return compute_bounding_box(np.array(corners, float)) if corners else _NO_BOX
