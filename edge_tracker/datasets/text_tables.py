"""Text files with one row of numbers per line."""

import csv
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from edge_tracker.core.boxes import FloatArray
from edge_tracker.core.errors import InputError

_Value = TypeVar("_Value")

is_number = re.compile(r"[-+]?(\d+([.,]\d*)?|\.\d+)(e[-+]?\d+)?|-?nan", re.IGNORECASE).fullmatch
_is_grouped_integer = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}").fullmatch
# NaN, as R, spreadsheets, Python and databases write it.
_is_missing_value = re.compile(r"#?n/?a|<na>|none|null", re.IGNORECASE).fullmatch
_has_letter = re.compile(r"[^\W\d_]").search
_QUOTED_TEXT = re.compile(r'"[^"]*"')
# A quote inside a field, as in 5" drone, does not start one.
_QUOTED_FIELD = re.compile(r'(?<![^,;\t\n])("[^"]*")+(?![^,;\t\n])')
_COMMENT_PREFIX = re.compile(r"^(#+|%+|//)\s*([\w ]+:\s*)?")
# A box and a point pair both have four numbers, which a title rarely has.
_MIN_DATA_NUMBER_COUNT = 4
# A line with one of these is a sentence, even if it has a word for each column.
_has_prose = re.compile(
    r"\b(the|for|of|by|from|in|on|at|with|and|is|are|my|truth|labels|annotations|boxes|video|clip)\b",
    re.IGNORECASE,
).search
_SEPARATORS = ";\t,"


class TextRow(NamedTuple):
    path: Path
    line_number: int
    fields: list[str]
    separator: str | None = None
    # The number of empty fields that were removed from the end of `fields`.
    trailing_count: int = 0

    def parse_numbers(self) -> list[float]:
        return parse_columns([self], range(len(self.fields)))[0].tolist()

    def create_error(self, expected: str) -> InputError:
        location, text = f"{self.path}, line {self.line_number}", " | ".join(self.fields)[:80]
        return InputError(f"{location}: expected {expected}; got {text!r}")


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(
            f"{path} is not UTF-8 text; save it as UTF-8 (Excel's CSV UTF-8)"
        ) from None


def read_json(path: Path, schema: type[_Value], format_name: str) -> _Value:
    try:
        return msgspec.json.decode(read_text(path), type=schema, strict=False)
    except (msgspec.MsgspecError, RecursionError) as error:
        raise InputError(f"{path} is not {format_name}: {error}") from None


def read_text_rows(path: Path) -> list[TextRow]:
    """Split each non-blank line at semicolons, tabs, commas or spaces."""
    return split_text_rows(path)[0]


def split_text_rows(path: Path) -> tuple[list[TextRow], list[int]]:
    """Return the rows that have values, and the line numbers of those that have only separators."""
    rows = [_split_line(path, *line) for line in _split_lines(read_text(path))]
    filled_rows = [row for row in rows if row.fields]
    if not any(row.fields[0] for row in filled_rows):  # The table does not start in column A.
        start = min((list(map(bool, x.fields)).index(True) for x in filled_rows), default=0)
        filled_rows = [row._replace(fields=row.fields[start:]) for row in filled_rows]
    return filled_rows, [x.line_number for x in rows if not x.fields and x.trailing_count > 1]


def split_header(
    rows: list[TextRow],
    parse_header: Callable[[list[str]], _Value | None],
    describes_columns: Callable[[str], bool],
    expected: str,
) -> tuple[_Value | None, list[TextRow]]:
    """Return the parsed header, if there is one, and the rows below it, without comments.

    `parse_header` returns None for names that it does not understand. Without a header that is
    understood, text that may name the columns, or that `describes_columns` accepts, raises
    InputError, which quotes `expected`. Other text above the data is a title.
    """
    preamble = list(takewhile(lambda row: not _is_data(row), rows))
    field_count = len(rows[len(preamble)].fields) if len(preamble) < len(rows) else 0
    for index in reversed(range(len(preamble))):
        names = _remove_comment_marker(preamble[index], field_count)
        if (header := parse_header(names)) is not None:
            # Joined files repeat their header.
            body = [row for row in rows[index + 1 :] if row.fields != preamble[index].fields]
            return header, fit_rows(_remove_comments(body, describes_columns), len(names))
    title_count = len(list(takewhile(_is_text, preamble)))
    for row in reversed(preamble[:title_count]):
        names = _remove_comment_marker(row, field_count)
        text = " ".join(row.fields)
        is_list = row.separator is not None or len(names) in (field_count - 1, field_count)
        has_names = is_list and len(list(filter(_has_letter, names))) >= _MIN_DATA_NUMBER_COUNT
        is_sentence = row.separator is None and _has_prose(text)
        if not field_count or describes_columns(text) or (has_names and not is_sentence):
            raise row.create_error(expected)
    return None, _remove_comments(rows[title_count:], describes_columns)


def fit_rows(rows: Sequence[TextRow], field_count: int) -> list[TextRow]:
    """Return `rows` with exactly `field_count` fields each, or raise InputError."""
    fitted_rows = []
    for row in rows:
        missing_count = field_count - len(row.fields)
        if not 0 <= missing_count <= row.trailing_count:
            raise row.create_error(f"{field_count} values, with '.' as the decimal separator")
        fitted_rows.append(
            row._replace(fields=row.fields + [""] * missing_count) if missing_count else row
        )
    return fitted_rows


def parse_columns(rows: Sequence[TextRow], indices: Sequence[int]) -> FloatArray:
    """Return the numbers at `indices` of `rows`, with either a decimal point or a decimal comma."""
    fields = [row.fields[index] for row in rows for index in indices]
    for field_index, field in enumerate(fields):
        if is_number(field):
            continue
        fields[field_index] = "nan"
        if not _is_missing_value(field):
            raise rows[field_index // len(indices)].create_error(f"a number in place of {field!r}")
    has_comma = "," in "".join(fields)
    if has_comma or (rows and rows[0].separator == ";"):
        if (position := _find_ambiguous_number(fields)) is not None:
            raise rows[position // len(indices)].create_error(
                f"one decimal separator and no thousands separator, unlike {fields[position]!r}"
            )
        fields = [field.replace(",", ".") for field in fields]
    return np.array(list(map(float, fields))).reshape(len(rows), len(indices))


def read_numbers(path: Path, count: int, fill_value: float = 0) -> FloatArray:
    """Read a column or a row of numbers, truncated or padded with `fill_value` to `count`."""
    numbers = [value for row in read_text_rows(path) for value in row.parse_numbers()][:count]
    return np.array(numbers + [fill_value] * (count - len(numbers)), float)


def read_flags(path: Path, flag_count: int) -> NDArray[np.bool_]:
    return read_numbers(path, flag_count) != 0


def _split_lines(text: str) -> Iterator[tuple[int, str]]:
    """Yield each row's line number and text. A quoted field may span several lines."""
    if '"' in text:  # `read_text` has translated every carriage return, so one can mark the breaks.
        text = _QUOTED_FIELD.sub(lambda match: match[0].replace("\n", "\r"), text)
    line_number = 1
    for line in text.split("\n"):
        if not line.startswith("sep="):
            yield line_number, line.replace("\r", " ")
        line_number += 1 + line.count("\r")


def _find_separator(line: str) -> str | None:
    """Return the first separator that yields a box's numbers, as a text field may hold another."""
    separators = [character for character in _SEPARATORS if character in line]
    for separator in separators if len(separators) > 1 else ():
        fields = (field.strip() for field in line.split(separator))
        if sum(1 for field in fields if is_number(field)) >= _MIN_DATA_NUMBER_COUNT:
            return separator
    return separators[0] if separators else None


def _split_line(path: Path, line_number: int, line: str) -> TextRow:
    """Split at only one separator, so that a decimal comma or an empty field is detected."""
    has_quotes = '"' in line
    unquoted = (_QUOTED_TEXT.sub("_", line) if has_quotes else line).strip().rstrip(",; \t")
    separator = _find_separator(unquoted) if unquoted else _find_separator(line)
    if separator is None and (end := line.strip()[-1:]) in (",", ";"):
        separator = None if " " in unquoted else end
    if separator != "\t":
        line = line.strip().rstrip(",; \t".replace(separator or "", ""))
    try:
        if has_quotes:
            fields = next(csv.reader([line], delimiter=separator or " ", skipinitialspace=True))
        else:
            fields = line.split(separator)
    except csv.Error as error:
        raise InputError(f"{path}, line {line_number}: {error}") from None
    fields, field_count = [field.strip() for field in fields], len(fields)
    while fields and not fields[-1]:
        fields.pop()
    return TextRow(path, line_number, fields, separator, field_count - len(fields))


def _count_numbers(row: TextRow) -> int:
    return sum(1 for field in row.fields if is_number(field) or _is_missing_value(field))


def _is_comment(row: TextRow) -> bool:
    """A value may also start with a comment marker, as #N/A and a target named #1 do."""
    first_field = row.fields[0]
    if not first_field.startswith(("#", "%", "//")):
        return False
    is_marker = not first_field.split()[0].strip("#%/")
    return is_marker or _count_numbers(row) < (1 if row.separator else _MIN_DATA_NUMBER_COUNT)


def _is_data(row: TextRow) -> bool:
    return _count_numbers(row) >= _MIN_DATA_NUMBER_COUNT and not _is_comment(row)


def _is_text(row: TextRow) -> bool:
    """Whether `row` is words, as opposed to a row of numbers with a mistake in it."""
    has_words = bool(_has_letter(row.fields[0])) and 2 * _count_numbers(row) <= len(row.fields)
    return has_words or _is_comment(row) or not _count_numbers(row)


def _remove_comments(
    rows: list[TextRow], describes_columns: Callable[[str], bool]
) -> list[TextRow]:
    """Keep a comment that may redefine the columns of the later rows, so that it is rejected."""
    return [x for x in rows if not _is_comment(x) or describes_columns(" ".join(x.fields))]


def _remove_comment_marker(row: TextRow, field_count: int) -> list[str]:
    """Return the names in a header such as `# x y w h`. A bare # may also name a row index."""
    if row.separator is None:
        names = _COMMENT_PREFIX.sub("", " ".join(row.fields)).split()
        return ["", *names] if row.fields[0] == "#" and len(names) == field_count - 1 else names
    first_name = _COMMENT_PREFIX.sub("", row.fields[0])
    is_marker = row.fields[0] and not first_name and len(row.fields) > field_count
    return row.fields[1:] if is_marker else [first_name, *row.fields[1:]]


def _find_ambiguous_number(fields: list[str]) -> int | None:
    """Return the index of a field whose point or comma may separate thousands, as in 1,234."""
    marked = {index: field for index, field in enumerate(fields) if "," in field or "." in field}
    grouped_indices = [index for index, field in marked.items() if _is_grouped_integer(field)]
    if len({"," in field for field in marked.values()}) > 1:
        return next(iter(grouped_indices or marked))
    number_count = sum(field.casefold() != "nan" for field in fields)
    return grouped_indices[0] if 0 < len(grouped_indices) == len(marked) < number_count else None
