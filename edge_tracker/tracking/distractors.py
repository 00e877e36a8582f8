"""Keeps a track from look-alikes: those elsewhere in the frame, and those that cross in front."""

import math

from edge_tracker.core.boxes import compute_box_iou, create_centred_box
from edge_tracker.tracking.search import Candidate, Probe, SearchRegion
from edge_tracker.tracking.target import Target

# The interval doubles from the first value to the second.
_FIRST_SURVEY_INTERVAL, _MAX_SURVEY_INTERVAL = 0.1, 1.0
# Each survey lowers the evidence of earlier ones by this much.
_EVIDENCE_DECAY = 0.03
_MAX_SEPARATE_IOU = 0.1
_MAX_COURSE_CHECK_COUNT = 3
# In target sizes.
_MAX_COURSE_ERROR = 0.6
# The evidence that an object on the steady course may lack, relative to the one that left it.
_COURSE_ALLOWANCE = 0.1


class DistractorMonitor:
    def __init__(self, target: Target) -> None:
        self._target = target
        # The best evidence of an object that was in view together with the target.
        self.evidence = -1.0
        self._seconds_to_survey = self._survey_interval = _FIRST_SURVEY_INTERVAL
        self._survey_count = 0
        self._course_check_count = 0

    def survey(self, seconds: float, probe: Probe) -> None:
        """Periodically measure one of the objects that resemble the target, each in turn."""
        self._seconds_to_survey -= seconds
        if self._seconds_to_survey > 0 or probe.remaining_search_count < 1:
            return
        target, self._seconds_to_survey = self._target, self._survey_interval
        self._survey_interval = min(2 * self._survey_interval, _MAX_SURVEY_INTERVAL)
        self.evidence -= _EVIDENCE_DECAY
        proposals = [
            (x, y)
            for x, y in probe.find_proposals((target.x, target.y), 1)
            if abs(x - target.x) > target.width or abs(y - target.y) > target.height
        ]
        if proposals:
            other = probe.search(SearchRegion(*proposals[self._survey_count % len(proposals)], 1))
            self._survey_count += 1
            if compute_box_iou(other.box, target.box) <= _MAX_SEPARATE_IOU:
                self.evidence = max(self.evidence, self._measure_evidence(other, probe))

    def check_steady_course(self, candidate: Candidate, probe: Probe) -> Candidate:
        """Return the target: `candidate`, which left the steady course, or an object on it."""
        target, motion = self._target, self._target.motion
        position = motion.steady.x, motion.steady.y
        expected_box = create_centred_box(*position, target.width, target.height)
        if compute_box_iou(expected_box, candidate.box) > _MAX_SEPARATE_IOU:
            self._course_check_count = 0
            return candidate
        if probe.remaining_search_count < 1:
            return candidate
        other = probe.search(SearchRegion(*target.clamp_to_frame(*position), 1))
        if (
            math.dist((other.x, other.y), position) <= _MAX_COURSE_ERROR * target.size
            and compute_box_iou(other.box, candidate.box) <= 2 * _MAX_SEPARATE_IOU
            and target.is_confident(other.score)
            and not probe.is_occupied(other)
        ):
            evidence, other_evidence = (
                self._measure_evidence(x, probe) for x in (candidate, other)
            )
            self.evidence = max(self.evidence, min(evidence, other_evidence))
            if other_evidence >= evidence - _COURSE_ALLOWANCE:
                motion.resume_steady_course()
                return other
        self._course_check_count += 1
        if self._course_check_count >= _MAX_COURSE_CHECK_COUNT:
            self._course_check_count = 0
            motion.accept_manoeuvre()
        return candidate

    def _measure_evidence(self, candidate: Candidate, probe: Probe) -> float:
        return self._target.compute_evidence(candidate, probe.compare_appearance(candidate))
