"""The tracking loop: it crops the regions that tracks ask for, and runs the graphs on them."""

import math
from collections.abc import Sequence

import numpy as np

from edge_tracker.backends.runner import Runners
from edge_tracker.core.alignment import IDENTITY_ALIGNMENT, Alignment
from edge_tracker.core.boxes import get_corners, validate_box
from edge_tracker.core.crops import CropTransform
from edge_tracker.core.errors import InputError
from edge_tracker.core.frames import FrameLike
from edge_tracker.core.images import Image
from edge_tracker.core.manifest import Manifest
from edge_tracker.core.model_directory import CPU_MODEL, FUSION_MODEL
from edge_tracker.core.result import Result
from edge_tracker.runtime.cameras import CameraMonitor, FramePair, MissingFrame, find_missing_camera
from edge_tracker.runtime.clock import FrameStep
from edge_tracker.runtime.cropper import Cropper
from edge_tracker.runtime.frame_probe import FrameProbe, Selection
from edge_tracker.runtime.masks import project_mask
from edge_tracker.runtime.searcher import SearchRequest
from edge_tracker.runtime.searcher_factory import create_searcher
from edge_tracker.runtime.stage_timer import StageTimer
from edge_tracker.runtime.track_context import Reference, TrackContext
from edge_tracker.tracking.association import find_duplicates
from edge_tracker.tracking.config import DEFAULT_CONFIG, TrackerConfig
from edge_tracker.tracking.search import MAX_SEARCH_REGIONS, Candidate, SearchRegion
from edge_tracker.tracking.track import Track

FrameInputs = tuple[FrameLike | None, FrameLike | None]

_DEFAULT_STEP = FrameStep()
# Under this fraction of the baseline score, the live camera does not see the target.
_BLIND_CAMERA_SCORE = 0.4
# A repeated frame shows where the target is for this long, or while its speed is under this many
# sizes a second.
_MAX_FRAME_AGE, _MAX_STILL_SPEED = 0.25, 0.3


class Runtime:
    # The last colour frame's height and width, which define boxes while that camera is missing.
    _colour_shape: tuple[int, ...]

    def __init__(
        self,
        manifest: Manifest,
        runners: Runners,
        *,
        alignment: Alignment | None = None,
        masks: bool = False,
        max_batch_size: int = MAX_SEARCH_REGIONS,
        config: TrackerConfig = DEFAULT_CONFIG,
    ) -> None:
        """Take ownership of `runners`. With `masks`, the segment graph does the searching."""
        validate_options(manifest, alignment, masks=masks)
        self.manifest, self.config, self._has_masks = manifest, config, masks
        self.searcher = create_searcher(runners, masks=masks, max_batch_size=max_batch_size)
        self.alignment = alignment or IDENTITY_ALIGNMENT
        self._max_batch_size = max_batch_size
        self._reset_cameras()

    @property
    def timing(self) -> StageTimer:
        return self.searcher.timing

    def warm_up(self) -> None:
        """Track one blank frame, so that the first real frame is as fast as later ones."""
        blank = np.zeros((64, 64, 3), np.uint8)
        frames = blank, blank if self.manifest.thermal else None
        self.update([self.create_track(frames, (24, 24, 16, 16))], frames)
        self.searcher.timing = StageTimer()
        self._reset_cameras()

    def close(self) -> None:
        self.searcher.close()

    def create_track(self, inputs: FrameInputs, box: Sequence[float]) -> TrackContext:
        """Start a track on the first frame of a stream, for which every camera is needed."""
        if self.manifest.thermal and inputs[1] is None:
            name = self.manifest.architecture.name
            raise InputError(f"{name} needs a thermal frame to start; {CPU_MODEL} reads one camera")
        frames = self.open_frames(inputs, needs_colour=True)
        context = self.start_track(frames, box)
        self._reset_cameras()
        self._colour_shape = frames[0].shape[:2]
        return context

    def start_track(self, frames: FramePair, box: Sequence[float]) -> TrackContext:
        manifest, (height, width) = self.manifest, frames[0].shape[:2]
        sizes = manifest.template_side, manifest.search_side
        track = Track(
            validate_box(box, width, height), (width, height), manifest.tracking, sizes, self.config
        )
        with self.timing.exclude():
            context = TrackContext(track, Cropper(self.alignment), frames, manifest, self.searcher)
        track.is_featureless = self._is_featureless(context, frames)
        return context

    def correct_track(self, context: TrackContext, frames: FramePair, box: Sequence[float]) -> None:
        """The corrected box becomes the first template, and the old one becomes the recent one."""
        track, (height, width) = context.track, frames[0].shape[:2]
        track.correct(validate_box(box, width, height), (width, height))
        is_featureless = self._is_featureless(context, frames)
        if is_featureless and not track.is_featureless:
            return
        with self.timing.exclude():
            if track.is_featureless:
                context.replace_templates(frames)
            else:
                context.correct_templates(frames)
        track.is_featureless = is_featureless

    def update(
        self, contexts: Sequence[TrackContext], inputs: FrameInputs, step: FrameStep = _DEFAULT_STEP
    ) -> list[Result]:
        """Advance each track by one frame."""
        self.timing.start()
        selections = self.search_frame(contexts, self.open_frames(inputs), step)
        release_duplicates(contexts)
        return [self.finish_frame(x, y, step) for x, y in zip(contexts, selections, strict=True)]

    def open_frames(self, inputs: FrameInputs, *, needs_colour: bool = False) -> FramePair:
        """Validate the user's frames. They are valid until the user's call returns."""
        searcher, (colour, thermal) = self.searcher, inputs
        if searcher.is_closed:
            raise InputError("the tracker is closed")
        if not self.manifest.thermal:
            if thermal is not None:
                raise InputError(
                    f"{self.manifest.architecture.name} reads one camera; use {FUSION_MODEL} for "
                    "both, or pass the thermal video as the frame"
                )
            return searcher.open_frame(colour), None
        if colour is not None or needs_colour:
            colour = searcher.open_frame(colour)
            if thermal is None:
                return colour, MissingFrame(colour.shape[:2])
            return colour, searcher.open_frame(thermal, "thermal")
        if thermal is None:
            raise InputError("frame and thermal are both None; pass at least one")
        thermal = searcher.open_frame(thermal, "thermal")
        return MissingFrame(self._colour_shape or thermal.shape[:2]), thermal

    def search_frame(
        self, contexts: Sequence[TrackContext], frames: FramePair, step: FrameStep
    ) -> list[Selection]:
        """Run every track's searches and decisions. Call `finish_frame` for each afterwards."""
        height, width = self._colour_shape = frames[0].shape[:2]
        frame_size = width, height
        live_frames = self._cameras.drop_frozen_camera(frames, step.seconds)
        budget, selections = self.config.max_searches_per_frame - 1, []
        # Groups limit the number of crops in memory.
        for start in range(0, len(contexts), self._max_batch_size):
            plans = []
            requests: list[SearchRequest] = []
            for context in contexts[start : start + self._max_batch_size]:
                probe = FrameProbe(context, live_frames, contexts, budget)
                regions = context.track.plan_search(frame_size, step.seconds, step.camera_motion)
                plans.append((probe, regions))
                requests += map(probe.create_request, regions)
            outputs = iter(self.searcher.search(requests))
            for probe, regions in plans:
                candidates = [probe.add_output(next(outputs)) for _ in regions]
                if live_frames is not frames and self._needs_frozen_camera(probe, candidates[0]):
                    probe.set_frames(frames)
                    candidates = [probe.search(regions[0])]
                candidate = probe.context.track.update(candidates, probe)
                selections.append(probe.create_selection(candidate, live_frames))
            self.timing.end_stage("state")
        self.timing.frames += bool(contexts)
        return selections

    def finish_frame(
        self,
        context: TrackContext,
        selection: Selection | None,
        step: FrameStep,
        detection_index: int | None = None,
    ) -> Result:
        """Update the templates, and return the result. A corrected track has no `selection`."""
        track, mask, polygon = context.track, None, None
        is_lost = track.status == "lost"
        if selection and not is_lost:
            context.cropper = selection.search.cropper
            if track.is_reliable:
                reference = Reference(selection.search, selection.candidate.box)
                selection.model.recent_reference = reference
            if track.template_action == "replace":
                context.replace_templates(selection.frames)
            elif track.template_action == "update":
                has_both_cameras = find_missing_camera(selection.live_frames) is None
                if has_both_cameras and context.unseen_camera is not None:
                    context.replace_templates(selection.live_frames)
                else:
                    context.update_templates(selection.frames, selection.template)
        if self._has_masks:
            mask, polygon = self._create_mask(track, None if is_lost else selection)
        result = Result(
            track.box,
            track.score,
            "lost" if is_lost else "tracking",
            mask,
            polygon,
            track.target.motion.velocity,
            track.lost_seconds,
            step.timestamp,
            context.class_id,
            detection_index,
            track.predicted_box if is_lost else None,
        )
        self.timing.end_stage("state")
        return result

    def search_at_box(self, context: TrackContext, frames: FramePair) -> Selection | None:
        """Return the selection from which a track that was just started or moved gets its mask."""
        if not self._has_masks:
            return None
        probe, target = FrameProbe(context, frames, (), 1), context.track.target
        candidate = probe.search(SearchRegion(target.x, target.y, 1))
        return probe.create_selection(candidate, frames)

    def _needs_frozen_camera(self, probe: FrameProbe, candidate: Candidate) -> bool:
        target = probe.context.track.target
        if candidate.score >= _BLIND_CAMERA_SCORE * (target.baseline_score or 1):
            return False
        is_still = math.hypot(*target.motion.velocity) < _MAX_STILL_SPEED * target.size
        return is_still or self._cameras.frozen_seconds < _MAX_FRAME_AGE

    def _create_mask(self, track: Track, selection: Selection | None) -> tuple[Image, Image]:
        frame_shape = track.target.frame_size[::-1]
        if not selection or selection.output.mask is None or selection.output.mask_centre is None:
            return np.zeros(frame_shape, bool), get_corners(track.box)
        search, manifest = selection.search, self.manifest
        _, _, (scale_x, _), (_, scale_y) = search.transform
        axes = (scale_x * manifest.mask_step, 0.0), (0.0, scale_y * manifest.mask_step)
        transform = CropTransform(*search.map_point(*selection.output.mask_centre), *axes)
        threshold = manifest.tracking.mask_threshold
        return project_mask(selection.output.mask, transform, frame_shape, threshold, track.box)

    def _is_featureless(self, context: TrackContext, frames: FramePair) -> bool:
        target = context.track.target
        transform = target.create_transform(target.x, target.y)
        return context.cropper.is_featureless(frames, transform, self.manifest.template_side)

    def _reset_cameras(self) -> None:
        self._cameras = CameraMonitor()
        is_aligned = self.alignment is not IDENTITY_ALIGNMENT
        self._colour_shape = self.alignment.colour_size[::-1] if is_aligned else ()


def release_duplicates(contexts: Sequence[TrackContext]) -> None:
    """Of the tracks that hold one object, mark all but the strongest as lost."""
    if len(contexts) < 2:
        return
    claims = [context for context in contexts if context.track.status != "lost"]
    claims.sort(key=lambda context: -context.track.claim_strength)
    for index in find_duplicates([x.track.box for x in claims], [x.group for x in claims]):
        claims[index].track.mark_lost()


def validate_options(manifest: Manifest, alignment: Alignment | None, *, masks: bool) -> None:
    name = manifest.architecture.name
    if masks and not manifest.mask_step:
        raise InputError(f"masks need a mask head, and {name} has none; try {FUSION_MODEL}")
    if alignment and not manifest.thermal:
        raise InputError(f"alignment needs two cameras, and {name} reads one camera")
