"""The order in which re-detection covers the frame, over positions and scales."""

import itertools
import math
from collections import deque
from collections.abc import Iterator

from edge_tracker.core.boxes import lerp
from edge_tracker.tracking.search import PROPOSAL_EXTENT, FrameSize, Point, Probe, SearchRegion
from edge_tracker.tracking.target import Target

TILE_ZOOM = 1.3
# As fractions of a tile's size. Training offsets the target by 0.36 or more from the centre.
_TILE_SPACING, _PROPOSAL_SPACING = 0.72, 0.85
# Every second proposal is for the target's own size, and the others cycle through these factors.
# The first few test a zoom about the frame's centre instead, which needs no proposal.
_SIZE_FACTORS, _ZOOM_TEST_COUNT = (0.4, 2.5, 0.25, 0.7, 1.4, 0.5, 2, 1 / 3, 3), 3
_PROPOSAL_WINDOW = 0.5
_REMEMBERED_PROPOSAL_COUNT = 3
_NEAR_TILE_COUNT = 24  # Two rings.
_TILES_BEFORE_INTERLEAVING = 80


class FrameScanner:
    """Proposals cover the frame quickly. Plain tiles also find a target whose pixels changed."""

    def __init__(self, target: Target, search_size: int) -> None:
        self._target, self._search_size, self._proposal_count = target, search_size, 0
        # The plain tiles are under None, and the areas for proposals under their size factor.
        self._scans: dict[float | None, Iterator[Point]] = {}
        self._recent_proposals: deque[Point | None] = deque(maxlen=_REMEMBERED_PROPOSAL_COUNT)

    def get_next_tile(self) -> SearchRegion:
        extent = _TILE_SPACING * TILE_ZOOM * self._search_size
        spacing = extent * self._target.scale_x, extent * self._target.scale_y
        # Every position in a tile is equally likely, so tiles have no window.
        return SearchRegion(*self._advance_scan(None, spacing), 0, 1, TILE_ZOOM)

    def propose_region(self, probe: Probe) -> SearchRegion | None:
        target, (index, is_rescaled) = self._target, divmod(self._proposal_count, 2)
        size_factor = _SIZE_FACTORS[index % len(_SIZE_FACTORS)] if is_rescaled else 1
        self._proposal_count += 1
        if is_rescaled and index < _ZOOM_TEST_COUNT:
            axes = zip(target.motion.last_position, target.frame_size, strict=True)
            x, y = (lerp(length / 2, position, size_factor) for position, length in axes)
            return SearchRegion(*target.clamp_to_frame(x, y), _PROPOSAL_WINDOW, size_factor)
        extent = _PROPOSAL_SPACING * PROPOSAL_EXTENT * target.size * size_factor
        axes = zip(
            self._advance_scan(size_factor, (extent, extent)), target.frame_size, strict=True
        )
        x, y = (_move_inside(centre, extent, length) for centre, length in axes)
        points = probe.find_proposals((x, y), size_factor)
        if not is_rescaled:  # The best proposal may be a look-alike every time.
            for recent in filter(None, self._recent_proposals):
                points = [point for point in points if math.dist(point, recent) > target.size / 2]
            self._recent_proposals.append(points[0] if points else None)
        return SearchRegion(*points[0], _PROPOSAL_WINDOW, size_factor) if points else None

    def _advance_scan(self, key: float | None, spacing: Point) -> Point:
        if key not in self._scans:
            origin = self._target.clamp_to_frame(*self._target.motion.last_position)
            self._scans[key] = scan_frame(origin, spacing, self._target.frame_size)
        return next(self._scans[key])


def scan_frame(origin: Point, spacing: Point, frame_size: FrameSize) -> Iterator[Point]:
    """Yield tile centres from `origin` outwards, and start again when they cover the frame."""
    # Every second scan is centred on the tile boundaries of the previous one.
    for shift in itertools.cycle((0.0, 0.5)):
        x, y = (min(origin[axis] + shift * spacing[axis], frame_size[axis]) for axis in (0, 1))
        yield x, y
        tiles = generate_tiles((x, y), spacing, frame_size)
        first_tiles = []
        for tile in itertools.islice(tiles, _TILES_BEFORE_INTERLEAVING):
            first_tiles.append(tile)
            yield tile
        # Every third tile of a long scan is a near one, as most targets reappear nearby.
        near_tiles = itertools.cycle(first_tiles[:_NEAR_TILE_COUNT])
        for index, tile in enumerate(tiles):
            yield from (tile, next(near_tiles)) if index % 2 else (tile,)


def generate_tiles(origin: Point, spacing: Point, frame_size: FrameSize) -> Iterator[Point]:
    """Yield tile centres that cover the frame, in rings around `origin`, which is excluded."""
    columns, rows = map(_get_grid_range, origin, spacing, frame_size)
    for ring in range(1, max(-columns.start, columns[-1], -rows.start, rows[-1]) + 1):
        edges = (-ring, ring)
        cells = [(i, j) for j in edges if j in rows for i in _clip_range(columns, ring)]
        cells += [(i, j) for i in edges if i in columns for j in _clip_range(rows, ring - 1)]
        for i, j in sorted(cells, key=lambda cell: math.hypot(*cell)):
            yield origin[0] + i * spacing[0], origin[1] + j * spacing[1]


def _move_inside(centre: float, extent: float, length: int) -> float:
    """Return the nearest centre at which `extent` lies within 0 to `length`, or else covers it."""
    radius = min(extent, length) / 2
    return min(max(centre, radius), length - radius)


def _get_grid_range(start: float, spacing: float, length: int) -> range:
    """Return the grid indices that bring all of 0 to `length` within half a `spacing`."""
    return range(-math.ceil(start / spacing - 0.5), math.ceil((length - start) / spacing - 0.5) + 1)


def _clip_range(indices: range, radius: int) -> range:
    return range(max(indices.start, -radius), min(indices.stop, radius + 1))
