"""Draws a sample of a data set's boxes on their frames."""

from collections.abc import Sequence
from typing import TypeVar

import cv2
import numpy as np

from edge_tracker.core.boxes import Box, get_centre
from edge_tracker.core.images import Image, convert_to_bgr, convert_to_uint8
from edge_tracker.datasets.annotations import AnnotatedTrack, Annotation
from edge_tracker.datasets.frame_readers import FrameReference
from edge_tracker.video.images import read_image

_Item = TypeVar("_Item")

_TILE_WIDTH, _TILE_HEIGHT, _CAPTION_HEIGHT = 320, 240, 20
_COLUMN_COUNT, _MAX_TILE_COUNT = 4, 96
# A tile shows at most this many box sizes, so that a small target stays visible.
_CONTEXT_FACTOR = 8
_BOX_COLOUR = (80, 255, 80)


def draw_contact_sheet(tracks: Sequence[AnnotatedTrack]) -> Image:
    """Return a BGR grid with a row of frames for each sampled track, or a tile for each still."""
    tracks = [track for track in tracks if len(track.row_indices)]
    tiles_per_track = _COLUMN_COUNT if any(len(x.row_indices) > 1 for x in tracks) else 1
    empty_tile, tiles = np.zeros((_CAPTION_HEIGHT + _TILE_HEIGHT, _TILE_WIDTH, 3), np.uint8), []
    for track in _sample_evenly(tracks, _MAX_TILE_COUNT // tiles_per_track):
        for row in _sample_evenly(track.row_indices.tolist(), tiles_per_track):
            tiles.append(_draw_annotation(empty_tile.copy(), track.name, track.get_annotation(row)))
        tiles += [empty_tile] * (-len(tiles) % tiles_per_track)
    tiles += [empty_tile] * (-len(tiles) % _COLUMN_COUNT if tiles else _COLUMN_COUNT)
    starts = range(0, len(tiles), _COLUMN_COUNT)
    return np.vstack([np.hstack(tiles[start : start + _COLUMN_COUNT]) for start in starts])


def _sample_evenly(items: Sequence[_Item], max_count: int) -> list[_Item]:
    indices = np.linspace(0, len(items) - 1, min(max_count, len(items)))
    return [items[round(index)] for index in indices]


def _draw_annotation(tile: Image, track_name: str, annotation: Annotation) -> Image:
    source = annotation.image
    if isinstance(source, FrameReference):
        frame = next(source.reader.read([source.frame_index]))
        caption = f"{source.frame_index}: {track_name}"
    else:
        frame, caption = read_image(source), f"{source.name}: {track_name}"
    left, top, right, bottom = _select_window(annotation.box, frame.shape[1], frame.shape[0])
    scale = min(_TILE_WIDTH / (right - left), _TILE_HEIGHT / (bottom - top))
    size = max(round((right - left) * scale), 1), max(round((bottom - top) * scale), 1)
    crop = convert_to_bgr(convert_to_uint8(frame[top:bottom, left:right]))
    image = cv2.resize(crop, size, interpolation=cv2.INTER_AREA)
    x, y, width, height = annotation.box
    corners = (np.array([[x, y], [x + width, y + height]]) - (left, top)) * scale
    start, end = corners.clip(-1e6, 1e6).round().astype(int).tolist()
    cv2.rectangle(image, start, end, _BOX_COLOUR)
    tile[_CAPTION_HEIGHT : _CAPTION_HEIGHT + size[1], : size[0]] = image
    caption = caption.encode("ascii", "replace").decode()  # OpenCV's fonts have no other glyphs.
    cv2.putText(tile, caption, (4, 14), cv2.FONT_HERSHEY_SIMPLEX, 0.45, (255,) * 3, 1, cv2.LINE_AA)
    return tile


def _select_window(box: Box, frame_width: int, frame_height: int) -> tuple[int, int, int, int]:
    """Return the left, top, right and bottom of a region around `box`, within the frame."""
    height = min(max(_CONTEXT_FACTOR * max(box[2:]), _TILE_HEIGHT / 2), frame_height)
    width = min(max(height * _TILE_WIDTH / _TILE_HEIGHT, 2 * box[2]), frame_width)
    x, y = get_centre(box)
    left = int(np.clip(x - width / 2, 0, frame_width - width))
    top = int(np.clip(y - height / 2, 0, frame_height - height))
    return left, top, left + int(width), top + int(height)
