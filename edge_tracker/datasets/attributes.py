"""Which clips have each of a benchmark's attributes, such as occlusion or low resolution."""

import re
from collections import defaultdict
from collections.abc import Iterable
from itertools import compress
from pathlib import Path
from typing import Any

from edge_tracker.core.errors import InputError
from edge_tracker.datasets.text_tables import (
    TextRow,
    fit_rows,
    parse_columns,
    read_flags,
    read_text_rows,
)

_DEFAULT_NAMES = ("attributes.txt", "attributes.csv", "attributes", "AttriSeqsTxt")


def find_attributes(dataset: Path) -> Path | None:
    """Search the directory `dataset` and, if it holds only labels, its parent."""
    dataset = dataset.resolve()
    directories = [dataset, dataset.parent] if dataset.name in ("labels", "annos") else [dataset]
    candidates = (directory / name for directory in directories for name in _DEFAULT_NAMES)
    return next(filter(Path.exists, candidates), None)


def read_attributes(path: Path) -> dict[str, list[str]]:
    """Return each attribute's clip names, from any of the four benchmarks' formats."""
    if path.is_file():
        return _parse_attribute_table(read_text_rows(path))
    files = sorted(path.glob("[!.]*.txt"))
    if (index_path := path / "SequencesName.txt") in files:  # RGBT234: one file per attribute
        clips = _split_names(read_text_rows(index_path))
        paths = sorted((file.stem, file) for file in files if file != index_path)
        return {name: list(compress(clips, read_flags(file, len(clips)))) for name, file in paths}
    order_path = path.parent / "Attributes_order.txt"  # LasHeR: one file per clip
    if not order_path.is_file():
        raise InputError(f"attributes in {path} need {index_path} or {order_path}")
    names = _split_names(read_text_rows(order_path))
    return _group_clips(names, [(file.stem, read_flags(file, len(names))) for file in files])


def _parse_attribute_table(rows: list[TextRow]) -> dict[str, list[str]]:
    """Parse one clip per row, with its attribute names or, under a header, a 0 or 1 for each."""
    if first_row := next((row for row in rows if {"0", "1"} & set(row.fields[1:])), None):
        header = next(row for row in rows if len(row.fields) == len(first_row.fields))
        if header is first_row:
            raise header.create_error("a header that names the attributes")
        rows, field_count = rows[rows.index(first_row) :], len(header.fields)
        flags = parse_columns(fit_rows(rows, field_count), range(1, field_count))
        clip_names = (row.fields[0] for row in rows)
        return _group_clips(header.fields[1:], zip(clip_names, flags, strict=True))
    clips_by_attribute: dict[str, list[str]] = defaultdict(list)
    for row in rows:
        clip_name, *names = _split_names([row])
        for name in names:
            clips_by_attribute[name].append(clip_name)
    return dict(sorted(clips_by_attribute.items()))


def _group_clips(names: list[str], clips: Iterable[tuple[str, Any]]) -> dict[str, list[str]]:
    """Group clip names by attribute. Each clip has one flag for each attribute in `names`."""
    clips_by_attribute: dict[str, list[str]] = {name: [] for name in names}
    for clip_name, flags in clips:
        for name in compress(names, flags):
            clips_by_attribute[name].append(clip_name)
    return clips_by_attribute


def _split_names(rows: list[TextRow]) -> list[str]:
    """Split at both commas and white space, which OTB's table mixes in one row."""
    return [name for row in rows for name in re.findall(r"[^\s,]+", " ".join(row.fields))]
