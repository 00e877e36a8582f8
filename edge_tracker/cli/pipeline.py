"""The per-frame steps of `track`: update, preview and record."""

import logging
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from threading import Event
from typing import NamedTuple

from edge_tracker.api import MultiTracker
from edge_tracker.core.alignment import IDENTITY_ALIGNMENT, Alignment
from edge_tracker.core.boxes import Box, FloatArray, validate_box
from edge_tracker.core.errors import InputError
from edge_tracker.core.result import Result
from edge_tracker.runtime.stage_timer import StageTimer
from edge_tracker.video.drawing import warp_thermal
from edge_tracker.video.frames import TimedFrame
from edge_tracker.video.pairing import SyncedFrames
from edge_tracker.video.window import PreviewWindow, find_target_at
from edge_tracker.video.writers import Recorder

_log = logging.getLogger(__name__)
_Results = dict[int, Result]


class InitialBox(NamedTuple):
    frame_index: int | None  # None is the first frame that is read.
    box: Box


@dataclass
class Pipeline:
    tracker: MultiTracker
    stop_event: Event
    alignment: Alignment | None = None
    has_thermal: bool = False
    detections: Mapping[int, FloatArray] = field(default_factory=dict)
    recorder: Recorder | None = None
    window: PreviewWindow | None = None
    _io_timer: StageTimer = field(default_factory=StageTimer)
    _is_started: bool = False
    _primary_size: tuple[int, int] = (0, 0)

    def run(
        self, synced_frames: Iterator[SyncedFrames], boxes: Sequence[InitialBox]
    ) -> Iterator[tuple[SyncedFrames, _Results]]:
        """Yield each frame with its results. The caller's time counts as writing."""
        timer, pending_boxes = (
            self._io_timer,
            deque(sorted(boxes, key=lambda x: x.frame_index or 0)),
        )
        for frames in synced_frames:
            if timer.frames:
                timer.end_stage("read")
            elif frames.primary:  # A later box fails now, and not when its frame is reached.
                height, width = frames.primary.get_view().shape[:2]
                for initial_box in pending_boxes:
                    validate_box(initial_box.box, width, height)
            new_boxes = []
            while pending_boxes and (pending_boxes[0].frame_index or 0) <= frames.frame_index:
                frame_index, box = pending_boxes.popleft()
                if frame_index not in (None, frames.frame_index):
                    message = "Frame %d is missing, so its --box applies to frame %d."
                    _log.warning(message, frame_index, frames.frame_index)
                new_boxes.append(box)
            results = self._track_frame(frames, new_boxes)
            if self.window or self.recorder:
                self._draw_results(frames, results)
            else:
                timer.start()
            yield frames, results
            timer.end_stage("write")
            timer.frames += 1
            if self.window and self.window.is_closed:
                return
        if not timer.frames or self.stop_event.is_set():
            return
        if (last_index := max(self.detections, default=0)) > frames.frame_index:
            message = "The detections go on to frame %d, but the last frame is %d."
            _log.warning(message, last_index, frames.frame_index)
        if pending_boxes:
            raise InputError(
                f"--box names frame {pending_boxes[0].frame_index}, but the last frame is "
                f"{frames.frame_index}"
            )

    def format_summary(self) -> str:
        timing, io_seconds = self.tracker.timing, self._io_timer.seconds
        if not timing.frames:
            return "Nothing was tracked: tracking needs a target and at least two frames."
        seconds = {"read": io_seconds["read"], **timing.seconds, "write": io_seconds["write"]}
        stages = (f"{stage} {1000 * total / timing.frames:.2f}" for stage, total in seconds.items())
        return (
            f"{self._io_timer.frames} frames on {self.tracker.backend}: {timing.fps():.0f} FPS "
            f"tracking, {timing.frames / sum(seconds.values()):.0f} FPS with reading and writing\n"
            f"ms per frame: {', '.join(stages)}"
        )

    def _track_frame(self, frames: SyncedFrames, new_boxes: Sequence[Box]) -> _Results:
        # A frame that the file does not list is one on which the detector did not run.
        detections = self.detections.get(frames.frame_index)
        # Boxes precede the update if it has detections, which would otherwise duplicate them.
        is_added_first = detections is not None or not self._is_started
        initial_results = self._add_targets(frames, new_boxes) if is_added_first else {}
        results: _Results = {}
        if detections is not None or (self._is_started and not initial_results):
            results = self.tracker.update(
                *frames.get_views(), timestamp=frames.timestamp, detections=detections
            )
            self._is_started = True
        for target, initial in initial_results.items():
            results[target] = replace(initial, class_id=results.get(target, initial).class_id)
        return results if initial_results else results | self._add_targets(frames, new_boxes)

    def _add_targets(self, frames: SyncedFrames, boxes: Sequence[Box]) -> _Results:
        (image, thermal), timestamp, results = frames.get_views(), frames.timestamp, {}
        for box in boxes:
            if (
                self.has_thermal
                and not self._is_started
                and not (frames.primary and frames.thermal)
            ):
                raise InputError(
                    f"the first target needs both cameras, but frame {frames.frame_index} has only "
                    "one; start on another frame, or change --thermal-offset"
                )
            target = self.tracker.add(image, box, thermal, timestamp=timestamp)
            results[target], self._is_started = Result.from_initial_box(box, timestamp), True
        return results

    def _draw_results(self, frames: SyncedFrames, results: _Results) -> None:
        timing = self.tracker.timing
        caption = f"{timing.fps():.0f} FPS" if timing.frames else ""
        if background := frames.primary:
            height, width = background.get_view().shape[:2]
            self._primary_size = width, height
        else:  # The boxes stay in the primary camera's pixels while it is missing.
            assert frames.thermal
            alignment = self.alignment or IDENTITY_ALIGNMENT
            image = warp_thermal(frames.thermal.get_image(), alignment, self._primary_size)
            background = TimedFrame.from_image(frames.frame_index, frames.thermal.timestamp, image)
        self._show_preview(frames, background, results, caption)
        self._io_timer.start()
        if self.recorder:
            frame = replace(background, frame_index=frames.frame_index, timestamp=frames.timestamp)
            self.recorder.submit(frame, results, caption)

    def _show_preview(
        self, frames: SyncedFrames, background: TimedFrame, results: _Results, caption: str
    ) -> None:
        """Show the frame while it is frozen, and apply mouse input to the tracker and `results`."""
        while window := self.window:
            window.show_frame(background.get_image(), results, caption)
            while window.right_clicks:
                if (target := find_target_at(window.right_clicks.pop(), results)) is not None:
                    self.tracker.remove(target)
                    del results[target]
            while window.new_boxes:
                box = window.new_boxes.pop(0)
                try:
                    results |= self._add_targets(frames, [box])
                except InputError as error:
                    _log.warning("Not added: %s", error)
            if not window.is_frozen or self.stop_event.is_set():
                return
