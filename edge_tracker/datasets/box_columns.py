"""Identifies the columns of a box file, from its header or else from its values."""

import re
import unicodedata
from typing import Literal, NamedTuple

from edge_tracker.datasets.text_tables import TextRow, is_number

POLYGON = ("x1", "y1", "x2", "y2", "x3", "y3", "x4", "y4")
# In order of precedence: beside corners, width and height are often the image's, and MOT's x and y
# are world coordinates.
_BOX_FORMATS = (
    POLYGON,
    ("x1", "y1", "x2", "y2"),
    ("x1", "y1", "w", "h"),
    ("cx", "cy", "w", "h"),
    ("x", "y", "w", "h"),
    ("x", "y", "x2", "y2"),
)
# Names are in lower case, without punctuation. In `_ROLES`, an earlier one has precedence.
_COORDINATE_ALIASES = {
    "x": "posx xpos positionx",
    "y": "posy ypos positiony",
    "x1": "xmin minx left l xleft leftx xtl tlx topleftx xtopleft ulx xul startx xstart",
    "y1": "ymin miny top ytop topy ytl tly toplefty ytopleft uly yul starty ystart",
    "x2": "xmax maxx right r xright rightx xbr brx bottomrightx xbottomright lrx xlr endx xend",
    "y2": "ymax maxy bottom b ybottom bottomy ybr bry bottomrighty ybottomright lry ylr endy yend",
    "cx": "xc xcenter xcentre centerx centrex xmid midx centroidx xcentroid xctr ctrx",
    "cy": "yc ycenter ycentre centery centrey ymid midy centroidy ycentroid yctr ctry",
    "w": "width",
    "h": "height",
}
_COORDINATES = {
    **{name: name for box_format in _BOX_FORMATS for name in box_format},
    **{alias: name for name, aliases in _COORDINATE_ALIASES.items() for alias in aliases.split()},
}
_ROLES = {
    "frame": "frame frame0 frameindex frameidx framenumber framenum frameno framenr frameid fn",
    "image": "image imagename imagefile imagepath filename file iname img",
    "index": "imageindex imageid index idx",
    "target": "trackid trackerid trackingid track tracknumber trackno tid target targetid objectid "
    "objid instanceid identity id object instance",
    "class": "classid categoryid class cls category label classname cname objectclass type name",
    "score": "score confidence conf probability prob",
    "state": "state status",
    "absent": "outside absent absence lost outofview outofframe invisible hidden missing "
    "notvisible fullocclusion fullyoccluded",
    "visibility": "visibility visible vis exist exists present presence inview valid",
    "angle": "angle rotation theta",
}
_ROLE_NAMES = {role: names.split() for role, names in _ROLES.items()}
# Names such as video_frame and drone_id, for a role that no known name has.
_ROLE_PATTERNS = {
    "frame": re.compile(r"frame[\W_]*(id|idx|index|n[or]|num|number)?\W*$", re.IGNORECASE),
    "target": re.compile(r"[\W_](?i:id)$|[a-z]I[dD]$"),
}
# These cannot change the meaning of a box.
_UNUSED_NAMES = {"", "unnamed0", "timestamp", "time", "occluded", "keyframe", "zorder", "z"}
_KNOWN_NAMES = _UNUSED_NAMES.union(_COORDINATES, *_ROLE_NAMES.values())
_AFFIXES = re.compile(r"^(boundingbox|bbox|bb|box|rect|roi|gt|is)|(px|pixels?)$")

# Terms with which a title says that the rows are not x, y, w, h in pixels and frames from 0.
_FORMAT_TERMS = re.compile(
    r"corners?\b|cent(er|re|roid)|normali[sz]|percent|xyxy|yxyx|ltrb|tlbr|cxcy|xcyc|yxhw|yolo|\bvoc\b"
    r"|\b(1|one)\W(based|indexed)|\b(from|at) (1|one)\b",
    re.IGNORECASE,
)

EXPECTED_HEADER = (
    "a header that names each box's columns once, such as x,y,w,h or x1,y1,x2,y2 or cx,cy,w,h"
)
_MOT_HEADER = "frame target x y w h score"


class BoxColumns(NamedTuple):
    box_format: tuple[str, ...]
    box_indices: list[int]
    # The column index of each role in `_ROLES` that the file has.
    role_indices: dict[str, int]
    # MOT counts frames and pixels from 1. DarkLabel numbers each class's targets separately.
    dialect: Literal["plain", "mot", "darklabel"] = "plain"
    unknown_names: tuple[str, ...] = ()


def parse_header(header: list[str]) -> BoxColumns | None:
    """Return None unless `header` names the four coordinates of a box, each exactly once."""
    names = list(map(_normalise_name, header))
    if "x0" in names:  # The corners are numbered from 0.
        names = [f"{n[0]}{int(n[1]) + 1}" if re.fullmatch("[xy][0-3]", n) else n for n in names]
    if {"l", "t"} <= set(names):  # Elsewhere, t is a time.
        names[names.index("t")] = "top"
    coordinates = [_COORDINATES.get(name) for name in names]
    box_format = next(filter(set(coordinates).issuperset, _BOX_FORMATS), None)
    if box_format is None or any(coordinates.count(name) > 1 for name in box_format):
        return None
    role_indices = {}
    for role, aliases in _ROLE_NAMES.items():
        if name := next((alias for alias in aliases if alias in names), None):
            role_indices[role] = names.index(name)
    known_indices = {index for index, name in enumerate(names) if name in _KNOWN_NAMES}
    for role, pattern in _ROLE_PATTERNS.items():
        matches = {index for index, text in enumerate(header) if pattern.search(text)}
        if role not in role_indices and len(matches := matches - known_indices) == 1:
            role_indices[role] = min(matches)
            known_indices |= matches
    if names[0] in ("", "unnamed0") and "target" not in role_indices:  # pandas' row index
        role_indices.setdefault("index", 0)
    is_mot = any(re.fullmatch(r"\W*bb_left\W*", name, re.IGNORECASE) for name in header)
    unknown_names = (name for index, name in enumerate(header) if index not in known_indices)
    box_indices = list(map(coordinates.index, box_format))
    dialect: Literal["plain", "mot"] = "mot" if is_mot else "plain"
    return BoxColumns(box_format, box_indices, role_indices, dialect, tuple(unknown_names))


def describes_columns(text: str) -> bool:
    """Whether `text`, which is not a header that is understood, may still define the columns."""
    names = {_normalise_name(word) for word in re.findall(r"\w+", text)}
    coordinates = {_COORDINATES[name] for name in names & _COORDINATES.keys()}
    is_only_names = len(names) > 1 and names <= _KNOWN_NAMES | {"bbox", "box", "rect"}
    has_joined_names = re.search(r"([xy][_\d]?(\d|min|max)){2}", text, re.IGNORECASE)
    return (
        len(coordinates) > 1
        or is_only_names
        or bool(has_joined_names or _FORMAT_TERMS.search(text))
    )


def infer_columns(rows: list[TextRow], *, is_xyxy: bool = False) -> BoxColumns:
    """Identify the columns of `rows`, which have no header and all have the same length."""
    first_fields = rows[0].fields if rows else [""] * 4
    field_count = len(first_fields)

    def has_fractions(index: int) -> bool:
        """Whether a column holds scores, which no column of heights can be mistaken for."""
        fields = (row.fields[index].replace(",", ".") for row in rows)
        return all(is_number(field) and abs(float(field)) <= 1 for field in fields)

    def create_columns(header: str) -> BoxColumns:
        columns = parse_header(header.split())
        assert columns is not None
        return columns

    column_numbers = first_fields if first_fields[0] else first_fields[1:]
    if len(rows) > 2 and column_numbers == list(map(str, range(len(column_numbers)))):
        raise rows[0].create_error(f"{EXPECTED_HEADER}, in place of pandas' column numbers")
    if field_count == 4:
        return create_columns("x1 y1 x2 y2" if is_xyxy else "x y w h")
    if field_count == 5:
        return create_columns("frame x y w h")
    if field_count in (6, 7) and is_number(first_fields[1]) and has_fractions(5):
        return create_columns("frame x y w h score" + " class" * (field_count == 7))
    if field_count == 6:
        return create_columns("frame target x y w h")
    if field_count >= 8 and first_fields[7] in ("tracking", "lost"):
        return create_columns(f"{_MOT_HEADER} state")
    if field_count == 7 and not is_number(first_fields[1]):
        if has_fractions(6):
            return create_columns(_MOT_HEADER)
        return create_columns("frame class target x y w h")._replace(dialect="darklabel")
    if field_count == 8 and not (has_fractions(6) and _can_be_mot(rows)):
        return create_columns(" ".join(POLYGON))
    is_detection = first_fields[1:2] in (["-1"], ["-1.0"])  # A detector's score has any scale.
    if (
        7 <= field_count <= 10
        and is_number(first_fields[-1])
        and (is_detection or has_fractions(6))
    ):
        # MOT15 ends in three world coordinates, and later editions in a class and a visibility.
        suffix = {8: " class", 9: " class visibility"}.get(field_count, "")
        return create_columns(_MOT_HEADER + suffix)._replace(dialect="mot")
    raise rows[0].create_error(f"{EXPECTED_HEADER}, above rows of {field_count} values")


def _can_be_mot(rows: list[TextRow]) -> bool:
    """Exclude quadrilaterals at the frame's left edge, whose last x looks like a score."""
    has_frame_numbers = all(re.fullmatch("[1-9][0-9]*", row.fields[0]) for row in rows)
    return has_frame_numbers and any(row.fields[1] != row.fields[3] for row in rows)


def _normalise_name(name: str) -> str:
    name = re.sub(r"[^\w%]|_", "", unicodedata.normalize("NFKC", name).casefold())
    return name if name in _KNOWN_NAMES else _AFFIXES.sub("", name) or name
