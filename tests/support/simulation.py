"""A scene of numbers, which drives a track in place of pixels and a network."""

import math
from typing import NamedTuple

from edge_tracker.core.boxes import create_centred_box
from edge_tracker.core.manifest import TrackingParameters
from edge_tracker.tracking.config import TrackerConfig
from edge_tracker.tracking.search import PROPOSAL_EXTENT, Candidate
from edge_tracker.tracking.track import Track

START, BOX_SIZE, FRAME_SIZE, CROP_SIZES = (200, 150), 36, (640, 480), (80, 112)


class SceneObject(NamedTuple):
    x: float
    y: float
    score: float = 0.9
    similarity: float = 0.9
    backward_score: float = 0.8
    size: float = BOX_SIZE
    is_remapped: bool = False
    is_occupied: bool = False


class SimulatedProbe:
    """Implements `Probe`. A search finds the best object of about the expected size."""

    def __init__(self, track, objects, budget, is_camera_missing=False, is_new_scene=False):
        self.target, self.objects, self.is_camera_missing = track.target, objects, is_camera_missing
        self.remaining_search_count, self.backward_checks = budget, []
        self._matches, self._is_new_scene = [], is_new_scene

    def search(self, region):
        self.remaining_search_count -= 1
        radius = 1.4 * self.target.size * region.size_factor * region.zoom
        background = SceneObject(region.x, region.y, 0.05, 0.1, 0, self.target.size)
        match = max(
            self._find_objects(region[:2], radius, region.size_factor),
            key=lambda x: x.score * (1 - region.window * math.dist(x[:2], region[:2]) / radius / 2),
            default=background,
        )
        self._matches.append(match)
        return Candidate(*match[:2], match.size, match.size, match.score, len(self._matches) - 1)

    def check_backwards(self, candidate, size_factor, *, first):
        self.remaining_search_count -= 1
        self.backward_checks.append("first" if first else "recent")
        return self._matches[candidate.search_index].backward_score

    def compare_appearance(self, candidate):
        return self._matches[candidate.search_index].similarity

    def find_proposals(self, centre, size_factor):
        radius = PROPOSAL_EXTENT * self.target.size * size_factor / 2
        return [
            x[:2] for x in self._find_objects(centre, radius, size_factor) if x.similarity > 0.6
        ]

    def find_remapped_target(self, centre):
        objects = self._find_objects(centre, self.target.size, 1)
        return next((x[:2] for x in objects if x.is_remapped), None)

    def has_scene_changed(self):
        return self._is_new_scene

    def is_occupied(self, candidate):
        return self._matches[candidate.search_index].is_occupied

    def _find_objects(self, centre, radius, size_factor):
        return [
            x
            for x in self.objects
            if max(abs(x.x - centre[0]), abs(x.y - centre[1])) <= radius
            and 0.7 < x.size / (size_factor * self.target.size) < 1.4
        ]


def create_track(centre=START, config=None, **parameters):
    box = create_centred_box(*centre, BOX_SIZE, BOX_SIZE)
    parameters = TrackingParameters(**parameters)
    return Track(box, FRAME_SIZE, parameters, CROP_SIZES, config or TrackerConfig())


def step_track(
    track,
    objects,
    seconds=1 / 30,
    *,
    frame_size=FRAME_SIZE,
    camera_motion=None,
    budget=2,
    **options,
):
    """Advance `track` by one frame, and return the probe that it used."""
    regions = track.plan_search(frame_size, seconds, camera_motion)
    probe = SimulatedProbe(track, objects, budget, **options)
    track.update([probe.search(region) for region in regions], probe)
    return probe


def run_track(track, frame_count, objects, **options):
    """Return each frame's status. `objects` is a list, or a function of the frame's index."""
    statuses = []
    for index in range(frame_count):
        step_track(track, objects(index) if callable(objects) else objects, **options)
        statuses.append(track.status)
    return statuses
