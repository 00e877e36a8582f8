"""Re-detection: searches for a lost target on its predicted path, and then in the whole frame."""

import math
from typing import NamedTuple

from edge_tracker.tracking.motion import Homography
from edge_tracker.tracking.scanning import TILE_ZOOM, FrameScanner
from edge_tracker.tracking.search import (
    DEFAULT_FRAME_INTERVAL,
    Candidate,
    FrameSize,
    Probe,
    SearchRegion,
)
from edge_tracker.tracking.target import BACKWARD_REJECTION_SCORE, Target

# The evidence that a candidate may lack if it is on the prediction just after the loss. The
# allowance falls to 0 over this time, or over this distance in target sizes.
_MAX_ALLOWANCE, _ALLOWANCE_SECONDS, _ALLOWANCE_DISTANCE = 0.6, 3.0, 3.0
# After a cut, only the unchanged target resumes at once, as it does after a blank frame.
_CUT_ALLOWANCE = 0.01
# For this long, a backward check may confirm a low-scoring candidate on the path.
_WEAK_SECONDS = 0.5
# After this long, the path of a target that has left the frame holds only other objects.
_EXIT_SECONDS = 0.1
# An off-centre candidate scores lower, so one that lacks this much is searched again, centred.
# The allowance doubles if its size is a guess too.
_RECENTRING_ALLOWANCE = 0.15
_MIN_DISTANT_BACKWARD_SCORE = 0.4
_DISTRACTOR_MARGIN = 0.05


class Redetection(NamedTuple):
    candidate: Candidate
    size_factor: float
    is_on_path: bool


class Redetector:
    """Re-detection state of a lost track. A candidate from a scan is verified in the next frame."""

    def __init__(self, target: Target, search_size: int, *, scan: bool, has_path: bool) -> None:
        self._target, self._search_size, self._should_scan = target, search_size, scan
        self._max_allowance = _MAX_ALLOWANCE if has_path else _CUT_ALLOWANCE
        self.lost_seconds, self._weak_seconds = 0.0, _WEAK_SECONDS
        self._frame_count, self._is_path_empty = 0, False
        self._scanner = FrameScanner(target, search_size)
        self._pending_region: SearchRegion | None = None

    def change_view(self, camera_motion: Homography | None, frame_size: FrameSize) -> None:
        """Call this before the target's own `change_view`."""
        if frame_size != self._target.frame_size:
            self._scanner, self._pending_region = (
                FrameScanner(self._target, self._search_size),
                None,
            )
        elif camera_motion and (region := self._pending_region):
            x, y = camera_motion.map_point(region.x, region.y)
            self._pending_region = region._replace(x=x, y=y)

    def plan_search(self) -> SearchRegion:
        """Return the pending candidate's region, or else one on the predicted path, or a tile."""
        phase = self._frame_count % 4
        if self._pending_region:
            self._region = self._pending_region
        elif phase % 2 and self._is_scanning() and self._is_path_empty:
            self._region = self._scanner.get_next_tile()
        else:
            self._region = self._get_path_region(phase)
        return self._region

    def update(
        self, candidate: Candidate, probe: Probe, distractor_evidence: float
    ) -> Redetection | None:
        """Take the planned region's candidate, and spend the rest of the budget."""
        target, region, was_pending = self._target, self._region, bool(self._pending_region)
        self._frame_count += 1
        self._pending_region = None

        # 1. Verify a candidate that is on the path, or that has been seen in two frames.
        allowance = self._compute_allowance(candidate) if region.size_factor == 1 else 0.0
        may_resume = target.is_confident(candidate.score) or (
            self.lost_seconds < self._weak_seconds and not target.is_leaving_frame
        )
        min_evidence = max(distractor_evidence + _DISTRACTOR_MARGIN, 0)
        evidence = self._measure_evidence(candidate, probe)
        is_on_path = may_resume and allowance > 0 and evidence >= -allowance
        self._is_path_empty = not is_on_path
        if is_on_path or (was_pending and evidence >= min_evidence):
            if self._passes_backward_check(candidate, probe, is_on_path=is_on_path):
                return Redetection(candidate, region.size_factor, is_on_path)
            evidence = -math.inf
        if not was_pending:
            self._keep_if_promising(candidate, region, evidence - min_evidence)

        # 2. Scan the frame.
        if self._is_scanning():
            for index in range(probe.remaining_search_count):
                if self._pending_region:
                    break
                proposal = None if index % 2 else self._scanner.propose_region(probe)
                region = proposal or self._scanner.get_next_tile()
                candidate = probe.search(region)
                evidence = self._measure_evidence(candidate, probe)
                self._keep_if_promising(candidate, region, evidence - min_evidence)
        return None

    def _is_scanning(self) -> bool:
        delay = (self._target.parameters.sweep_after - 0.5) * DEFAULT_FRAME_INTERVAL
        return self._should_scan and self.lost_seconds >= delay

    def _get_path_region(self, phase: int) -> SearchRegion:
        """Every fourth region is the last position, as the target may have stopped there."""
        target, motion = self._target, self._target.motion
        position = motion.last_position if phase == 2 else (motion.steady.x, motion.steady.y)
        zoom = min(1 + math.sqrt(motion.steady.position_variance) / 4, TILE_ZOOM)
        return SearchRegion(*target.clamp_to_frame(*position), target.parameters.window, 1, zoom)

    def _keep_if_promising(self, candidate: Candidate, region: SearchRegion, margin: float) -> None:
        target, size_factor, allowance = self._target, 1.0, _RECENTRING_ALLOWANCE
        if region.size_factor != 1:
            size_factor = math.sqrt(candidate.width * candidate.height) / target.size
            allowance *= 2
        if margin >= -allowance:
            window = target.parameters.window
            self._pending_region = SearchRegion(candidate.x, candidate.y, window, size_factor)

    def _compute_allowance(self, candidate: Candidate) -> float:
        if self._target.is_leaving_frame and self.lost_seconds > _EXIT_SECONDS:
            return 0.0
        motion, position = self._target.motion, (candidate.x, candidate.y)
        path = motion.last_position, (motion.steady.x, motion.steady.y)
        distance = min(math.dist(position, point) for point in path) / self._target.size
        fraction = distance / _ALLOWANCE_DISTANCE + self.lost_seconds / _ALLOWANCE_SECONDS
        return self._max_allowance * max(1 - fraction, 0)

    def _measure_evidence(self, candidate: Candidate, probe: Probe) -> float:
        target = self._target
        is_inside = target.clamp_to_frame(candidate.x, candidate.y) == (candidate.x, candidate.y)
        if not is_inside or candidate.score < target.parameters.lost_below:
            return -math.inf
        if probe.is_occupied(candidate):
            return -math.inf
        return target.compute_evidence(candidate, probe.compare_appearance(candidate))

    def _passes_backward_check(
        self, candidate: Candidate, probe: Probe, *, is_on_path: bool
    ) -> bool:
        is_weak = is_on_path and not self._target.is_confident(candidate.score)
        if self._target.parameters.look_back_above >= 1:
            return not is_weak
        if probe.remaining_search_count < 1:
            return False
        score = probe.check_backwards(candidate, self._region.size_factor, first=not is_on_path)
        if is_weak:
            if score < BACKWARD_REJECTION_SCORE:
                self._weak_seconds = 0.0
            return self._target.is_confirmed_backwards(candidate.score, score)
        return score >= (BACKWARD_REJECTION_SCORE if is_on_path else _MIN_DISTANT_BACKWARD_SCORE)
