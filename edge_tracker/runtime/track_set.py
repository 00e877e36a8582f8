"""The tracks of a `MultiTracker`: their ids, and how detections start, correct and end them."""

import itertools
from collections.abc import Sequence

from numpy.typing import ArrayLike

from edge_tracker.core.boxes import Box, compute_box_iou
from edge_tracker.core.errors import InputError
from edge_tracker.core.result import Result
from edge_tracker.runtime.cameras import FramePair
from edge_tracker.runtime.clock import FrameStep
from edge_tracker.runtime.frame_probe import Selection
from edge_tracker.runtime.runtime import FrameInputs, Runtime, release_duplicates
from edge_tracker.runtime.track_context import TrackContext
from edge_tracker.tracking import association
from edge_tracker.tracking.association import DUPLICATE_IOU, Detection


class TrackSet:
    def __init__(self, runtime: Runtime, max_count: int) -> None:
        self._runtime, self._max_count, self._ids = runtime, max_count, itertools.count()
        self._contexts: dict[int, TrackContext] = {}
        self._has_started = self._has_detector = False

    def get_context(self, target: int) -> TrackContext:
        if target not in self._contexts:
            raise InputError(f"there is no target {target!r}")
        return self._contexts[target]

    def add(self, inputs: FrameInputs, box: Sequence[float]) -> int:
        if len(self._contexts) >= self._max_count:
            raise InputError(f"a tracker holds at most {self._max_count} targets at once")
        if self._has_started:
            context = self._runtime.start_track(self._runtime.open_frames(inputs), box)
        else:
            context, self._has_started = self._runtime.create_track(inputs, box), True
        # The user chose these overlapping boxes, such as a person and their coat.
        if overlapping := self._find_overlapping(context.track.box):
            context.group = overlapping.group
        return self._insert(context)

    def remove(self, target: int) -> None:
        self.get_context(target)
        del self._contexts[target]

    def update(
        self, inputs: FrameInputs, step: FrameStep, detection_rows: ArrayLike | None
    ) -> dict[int, Result]:
        runtime, contexts, detections = self._runtime, self._contexts, None
        runtime.timing.start()
        frames = runtime.open_frames(inputs)
        if detection_rows is not None:
            height, width = frames[0].shape[:2]
            detections = association.parse_detections(detection_rows, (width, height))
            self._has_detector = True
        self._has_started = True

        # 1. Search for every track.
        searched = runtime.search_frame(list(contexts.values()), frames, step)
        selections: dict[int, Selection | None] = dict(zip(contexts, searched, strict=True))

        # 2. Correct the tracks that the detector saw, and start tracks on its other objects.
        matches = {} if detections is None else self._apply_detections(detections, frames)
        for target in matches:
            selections[target] = runtime.search_at_box(contexts[target], frames)

        # 3. Leave one track on each object, and remove those that stay lost.
        release_duplicates(list(contexts.values()))
        if self._has_detector:
            for target, context in list(contexts.items()):
                if context.track.lost_seconds > runtime.config.lost_timeout:
                    del contexts[target]
        return {
            target: runtime.finish_frame(context, selections[target], step, matches.get(target))
            for target, context in contexts.items()
        }

    def _apply_detections(self, detections: list[Detection], frames: FramePair) -> dict[int, int]:
        """Return the row of each track that a detection matched or started."""
        runtime, targets, contexts = (
            self._runtime,
            list(self._contexts),
            list(self._contexts.values()),
        )
        tracks, class_ids = [x.track for x in contexts], [x.class_id for x in contexts]
        matches, rows = association.match_detections(tracks, class_ids, detections), {}
        for index, context in enumerate(contexts):
            if detection := matches.get(index):
                box = association.fuse_detection(context.track, detection)
                runtime.correct_track(context, frames, box)
                self._record_detection(context, detection)
                rows[targets[index]] = detection.row_index
            else:
                context.track.record_missed_detection()
        matched_rows, min_score = set(rows.values()), runtime.config.min_detection_score
        for detection in sorted(detections, key=lambda x: -(x.score or 0)):
            is_weak = detection.score is not None and detection.score < min_score
            if (
                is_weak
                or detection.row_index in matched_rows
                or len(self._contexts) >= self._max_count
            ):
                continue
            if not self._find_overlapping(detection.box):
                context = runtime.start_track(frames, detection.box)
                self._record_detection(context, detection)
                rows[self._insert(context)] = detection.row_index
        return rows

    def _record_detection(self, context: TrackContext, detection: Detection) -> None:
        context.track.record_detection()
        if detection.class_id is not None:
            context.class_id = detection.class_id

    def _find_overlapping(self, box: Box) -> TrackContext | None:
        for context in self._contexts.values():
            track = context.track
            if track.status != "lost" and compute_box_iou(track.box, box) > DUPLICATE_IOU:
                return context
        return None

    def _insert(self, context: TrackContext) -> int:
        target = next(self._ids)
        self._contexts[target] = context
        return target
