"""The state machine of one track.

In each frame, `plan_search` returns regions, the runtime finds a candidate in each, and `update`
makes every decision. An ordinary frame needs nothing more. Otherwise `update` asks a `Probe` for
further measurements, within the frame's budget.
"""

import math
from collections.abc import Sequence
from typing import Literal

import msgspec

from edge_tracker.core.boxes import Box, compute_box_iou, create_centred_box, get_centre, lerp
from edge_tracker.core.manifest import TrackingParameters
from edge_tracker.tracking.config import DEFAULT_CONFIG, TrackerConfig
from edge_tracker.tracking.distractors import DistractorMonitor
from edge_tracker.tracking.motion import Homography, MotionModel
from edge_tracker.tracking.redetection import Redetector
from edge_tracker.tracking.search import (
    DEFAULT_FRAME_INTERVAL,
    Candidate,
    FrameSize,
    Probe,
    SearchRegion,
)
from edge_tracker.tracking.target import BACKWARD_REJECTION_SCORE, TYPICAL_SCORE, Target

# An uncertain track follows its candidate, but does not update its template.
TrackStatus = Literal["confident", "appearance_changed", "uncertain", "lost"]
# "replace" makes the current frame the first template.
TemplateAction = Literal["keep", "update", "replace"]

_UNCERTAIN_TIMEOUT, _MISSING_CAMERA_TIMEOUT = 0.09, 0.25
_CONFIRMATION_SECONDS = 0.3
_MAX_MISSED_DETECTION_COUNT, _UNDETECTED_TIMEOUT = 3, 0.9
_CHANGED_TEMPLATE_INTERVAL, _DIVERGENCE_TEMPLATE_DELAY = 0.06, 0.5
_BASELINE_RATE = 0.1
# Under this fraction of the baseline score, the candidate's pixels are compared with the target's.
_APPEARANCE_CHECK_FRACTION = 0.85
_LOW_SIMILARITY, _HIGH_SIMILARITY = 0.35, 0.7
_MIN_BACKWARD_CHECK_SCORE = 0.2
# Under this score, the last position is searched too, if it is this many sizes from the prediction.
_OVERSHOOT_SCORE, _MIN_OVERSHOOT = 0.3, 0.3
# Above this uncertainty, in target sizes, the search widens.
_WIDENING_UNCERTAINTY, _MAX_ZOOM = 0.4, 1.3


class Track:
    def __init__(
        self,
        box: Box,
        frame_size: FrameSize,
        parameters: TrackingParameters,
        crop_sizes: tuple[int, int],
        config: TrackerConfig = DEFAULT_CONFIG,
    ) -> None:
        """`crop_sizes` are the model's template and search sizes, in crop pixels."""
        if config.min_score is not None:
            parameters = msgspec.structs.replace(parameters, lost_below=config.min_score)
        self._parameters, self._min_score = parameters, config.min_score or 0.0
        self.target = Target(box, frame_size, parameters, crop_sizes[0])
        self._search_size = crop_sizes[1]
        powers = sorted(range(-(parameters.scales // 2), parameters.scales // 2 + 1), key=abs)
        self._size_factors = [parameters.scale_step**power for power in powers]
        interval = config.template_update_interval
        if interval is None:
            interval = parameters.refresh_every * DEFAULT_FRAME_INTERVAL
        self._template_interval = interval if parameters.recent_share else math.inf
        # With these two at 0, a model's scores have no threshold, and its tracks are never lost.
        self._can_be_lost = bool(parameters.lost_below or parameters.doubt_below)
        self.should_scan = config.global_redetection and self._can_be_lost
        # A featureless template matches any background, so its track is always lost.
        self.is_featureless = False
        self.status: TrackStatus = "confident"
        self.template_action: TemplateAction = "keep"
        self.score = 1.0
        self._seconds = self._template_age = self._unreliable_seconds = 0.0
        self._seconds_to_confirmation = 0.0
        self._previous_position = self.target.x, self.target.y
        self._redetector: Redetector | None = None
        # None until a detection has matched the track, as the detector may not know its class.
        self._missed_detection_count: int | None = None
        self._undetected_seconds = 0.0
        self._distractors = DistractorMonitor(self.target)

    @property
    def box(self) -> Box:
        return self.target.box

    @property
    def predicted_box(self) -> Box:
        if self.status != "lost":
            return self.box
        target, steady = self.target, self.target.motion.steady
        return create_centred_box(steady.x, steady.y, target.width, target.height)

    @property
    def lost_seconds(self) -> float:
        return self._redetector.lost_seconds if self._redetector else 0.0

    @property
    def is_reliable(self) -> bool:
        """Whether the current frame may serve as a template and as the backward reference."""
        is_confirmed = self._seconds_to_confirmation <= 0
        return is_confirmed and self.status in ("confident", "appearance_changed")

    @property
    def claim_strength(self) -> float:
        """Of two tracks on one object, the one with the greater value keeps it."""
        target, steady = self.target, self.target.motion.steady
        deviation = math.hypot(target.x - steady.x, target.y - steady.y) / target.size
        return self.is_reliable + self.score - min(deviation, 1) / 2

    def plan_search(
        self,
        frame_size: FrameSize,
        seconds: float = DEFAULT_FRAME_INTERVAL,
        camera_motion: Homography | None = None,
    ) -> list[SearchRegion]:
        """Advance by `seconds`, and return the regions to search: one for each scale."""
        target, redetector, self._seconds = self.target, self._redetector, seconds
        if camera_motion or frame_size != target.frame_size:
            if redetector:
                redetector.change_view(camera_motion, frame_size)
            target.change_view(frame_size, camera_motion)
        motion, self._previous_position = target.motion, (target.x, target.y)
        motion.predict(seconds)
        if redetector:
            redetector.lost_seconds += seconds
            return [redetector.plan_search()]
        x, y = target.clamp_to_frame(motion.agile.x, motion.agile.y)
        excess = motion.uncertainty - _WIDENING_UNCERTAINTY
        zoom = min(1 + excess, _MAX_ZOOM) if excess > 0 else 1.0
        window = self._parameters.window
        return [SearchRegion(x, y, window, factor, zoom) for factor in self._size_factors]

    def update(self, candidates: Sequence[Candidate], probe: Probe) -> Candidate:
        """Take a candidate for each planned region, and return the one that the track selects."""
        target, candidate = self.target, self._select_scale(candidates)
        self.template_action = "keep"
        self._template_age += self._seconds
        self._unreliable_seconds += self._seconds
        self._undetected_seconds += self._seconds
        self._seconds_to_confirmation -= self._seconds

        # 1. Decide whether the candidate is the target.
        status: TrackStatus
        if self.is_featureless:
            candidate, status = candidate._replace(score=0.0), "lost"
        elif self._missed_detection_count and self._exceeds_miss_limit():
            status = "lost"
        elif self._redetector:
            candidate, status = self._redetect(self._redetector, candidate, probe)
        else:
            candidate, status = self._classify_candidate(candidate, probe)
        self.score = candidate.score

        # 2. Coast on the prediction, if it is not.
        if status == "lost":
            self._coast(probe)
            return candidate

        # 3. After a change of course, check that a look-alike has not taken the track.
        self.status = status
        if target.motion.divergence_seconds and self._can_be_lost:
            candidate = self._distractors.check_steady_course(candidate, probe)
            self.score = candidate.score

        # 4. Follow the candidate.
        self._follow_candidate(candidate)

        # 5. Learn from a reliable frame.
        if self.is_reliable and self.template_action == "keep":
            if self._is_template_due():
                self.template_action, self._template_age = "update", 0.0
            elif self.should_scan:
                self._distractors.survey(self._seconds, probe)
        return candidate

    def mark_lost(self, *, has_path: bool = True) -> None:
        """Return to the previous frame's position, and start re-detection.

        Without `has_path`, as after a cut, no position is more likely than another.
        """
        self.status, self.template_action = "lost", "keep"
        if not self._redetector:
            self.target.x, self.target.y = self._previous_position
            self.target.motion.start_coasting(self.target.size)
            self.target.baseline_score = self.target.baseline_score or TYPICAL_SCORE
            has_path = has_path and self._seconds_to_confirmation <= 0
            self._redetector = Redetector(
                self.target, self._search_size, scan=self.should_scan, has_path=has_path
            )
            self._redetector.lost_seconds = self._unreliable_seconds or self._seconds

    def correct(self, box: Box, frame_size: FrameSize) -> None:
        """Move to `box`. The velocity is kept if `box` overlaps the prediction."""
        target, centre = self.target, get_centre(box)
        if frame_size != target.frame_size:
            target.change_view(frame_size, None)
        if self.status == "lost":
            self.score = 1.0
        if compute_box_iou(box, self.predicted_box) > 0:
            target.motion.move_to(*centre)
        else:
            target.motion, target.baseline_score = MotionModel(*centre), 0.0
        if self._missed_detection_count:
            self.record_detection()
        target.x, target.y = centre
        target.set_size(box[2], box[3])
        self.status, self.template_action, self._redetector = "confident", "keep", None
        self._template_age = self._unreliable_seconds = self._seconds_to_confirmation = 0.0

    def record_detection(self) -> None:
        """A detector has matched the track, and finds it again more cheaply than a scan does."""
        self.should_scan, self._missed_detection_count, self._undetected_seconds = False, 0, 0.0

    def record_missed_detection(self) -> None:
        """A track that its detector keeps missing has drifted, and waits for a detection."""
        if self._missed_detection_count is not None:
            self._missed_detection_count += 1
            if self._exceeds_miss_limit():
                self.mark_lost()

    def _exceeds_miss_limit(self) -> bool:
        is_missed = (self._missed_detection_count or 0) >= _MAX_MISSED_DETECTION_COUNT
        return is_missed and self._undetected_seconds > _UNDETECTED_TIMEOUT

    def _select_scale(self, candidates: Sequence[Candidate]) -> Candidate:
        """Any scale but the current one is penalised."""
        if len(candidates) == 1:
            return candidates[0]
        first, *others = (_compute_logit(candidate.score) for candidate in candidates)
        ranks = [first, *(x - (1 - self._parameters.scale_penalty) * abs(x) for x in others)]
        return candidates[ranks.index(max(ranks))]

    def _classify_candidate(
        self, candidate: Candidate, probe: Probe
    ) -> tuple[Candidate, TrackStatus]:
        target, score = self.target, candidate.score
        expected_score = _APPEARANCE_CHECK_FRACTION * (target.baseline_score or 1)
        if not self._can_be_lost or (score >= expected_score and target.is_confident(score)):
            return candidate, "confident"

        # The prediction overshoots a target that stops or turns abruptly.
        prediction = target.motion.agile.x, target.motion.agile.y
        last_position = target.motion.last_position
        is_fast = math.dist(prediction, last_position) > _MIN_OVERSHOOT * target.size
        if is_fast and score < _OVERSHOOT_SCORE and probe.remaining_search_count > 0:
            region = SearchRegion(*target.clamp_to_frame(*last_position), self._parameters.window)
            if target.is_confident((other := probe.search(region)).score):
                candidate = other

        # The camera may have switched its polarity or palette.
        is_confident = target.is_confident(candidate.score)
        similarity = probe.compare_appearance(candidate)
        may_be_remapped = similarity < (_LOW_SIMILARITY if is_confident else _HIGH_SIMILARITY)
        if may_be_remapped and (position := probe.find_remapped_target(prediction)):
            self.template_action, self._template_age = "replace", 0.0
            score = target.baseline_score or score
            return Candidate(*position, target.width, target.height, score), "confident"

        if is_confident and (
            similarity >= _LOW_SIMILARITY or self._parameters.look_back_above >= 1
        ):
            return candidate, "confident"
        return candidate, self._classify_weak_candidate(candidate, similarity, probe)

    def _classify_weak_candidate(
        self, candidate: Candidate, similarity: float, probe: Probe
    ) -> TrackStatus:
        """A changed target matches its old box backwards, but another object matches elsewhere."""
        target, parameters, score = self.target, self._parameters, candidate.score
        is_confident = target.is_confident(score)
        if score < self._min_score or (target.is_leaving_frame and not is_confident):
            return "lost"
        backward_score = 0.0
        can_check = parameters.look_back_above < 1 and probe.remaining_search_count > 0
        if can_check and score >= _MIN_BACKWARD_CHECK_SCORE:
            backward_score = probe.check_backwards(candidate, 1, first=False)
        is_confirmed = target.is_confirmed_backwards(score, backward_score)
        is_abrupt = score < _APPEARANCE_CHECK_FRACTION * self.score
        max_cut_similarity = _LOW_SIMILARITY if is_confirmed else _HIGH_SIMILARITY
        if is_abrupt and similarity < max_cut_similarity and probe.has_scene_changed():
            self.mark_lost(has_path=False)
            return "lost"
        if is_confirmed:
            return "appearance_changed"
        if backward_score < BACKWARD_REJECTION_SCORE or score < parameters.lost_below:
            return "lost"
        timeout = _MISSING_CAMERA_TIMEOUT if probe.is_camera_missing else _UNCERTAIN_TIMEOUT
        return "lost" if self._unreliable_seconds > timeout else "uncertain"

    def _redetect(
        self, redetector: Redetector, candidate: Candidate, probe: Probe
    ) -> tuple[Candidate, TrackStatus]:
        redetection = redetector.update(candidate, probe, self._distractors.evidence)
        if not redetection:
            return candidate, "lost"
        (candidate, size_factor, is_on_path), target = redetection, self.target
        if not is_on_path:
            target.motion = MotionModel(candidate.x, candidate.y)
            target.set_size(size_factor * target.width, size_factor * target.height)
            self._seconds_to_confirmation = _CONFIRMATION_SECONDS
        self._redetector = None
        return candidate, "confident"

    def _coast(self, probe: Probe) -> None:
        # The target may be visible to one camera alone, which runs slower than the other.
        is_waiting = probe.is_camera_missing and self._unreliable_seconds < _MISSING_CAMERA_TIMEOUT
        if is_waiting and not self._redetector and not self.is_featureless:
            target, prediction = self.target, self.target.motion.agile
            target.x, target.y = target.clamp_to_frame(prediction.x, prediction.y)
            self.status = "uncertain"
        else:
            self.mark_lost()

    def _follow_candidate(self, candidate: Candidate) -> None:
        target, parameters, score = self.target, self._parameters, candidate.score
        # Rates are given for one frame of the default duration.
        frame_count = self._seconds / DEFAULT_FRAME_INTERVAL
        baseline = target.baseline_score or score
        if self.status != "uncertain":
            self._unreliable_seconds = 0.0
        if self.status == "confident":
            target.baseline_score = lerp(score, baseline, (1 - _BASELINE_RATE) ** frame_count)
        target.x, target.y = target.clamp_to_frame(candidate.x, candidate.y)
        target.motion.update(target.x, target.y, target.size, min(score / (baseline or 1), 1))
        # A multi-scale search changes size at a fixed rate, as SiamFC's does.
        rate = parameters.size_rate * (score if parameters.scales == 1 else 1)
        rate = 1 - (1 - rate) ** frame_count
        width = lerp(target.width, candidate.width, rate)
        height = lerp(target.height, candidate.height, rate)
        target.set_size(width, height, parameters.size_tolerance)

    def _is_template_due(self) -> bool:
        # The box may have been dragged off its course by an occluder or a look-alike.
        if 0 < self.target.motion.divergence_seconds < _DIVERGENCE_TEMPLATE_DELAY:
            return False
        # Half a frame keeps rounding errors from delaying an update.
        age, interval = self._template_age + self._seconds / 2, self._template_interval
        if self.status == "appearance_changed" and interval < math.inf:
            return age >= min(_CHANGED_TEMPLATE_INTERVAL, interval)
        return age >= interval and self.score >= self._parameters.refresh_above


def _compute_logit(score: float) -> float:
    return math.log(max(score, 1e-30)) - math.log(max(1 - score, 1e-30))
