"""The measurements that a track can request in one frame."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from edge_tracker.core.boxes import compute_box_iou
from edge_tracker.core.crops import CropTransform
from edge_tracker.core.network_crops import CameraWindow
from edge_tracker.core.signature import Prior
from edge_tracker.runtime import appearance
from edge_tracker.runtime.appearance import Snapshot, create_patch_transform, read_patch
from edge_tracker.runtime.cameras import FramePair, drop_camera, find_missing_camera
from edge_tracker.runtime.cropper import Cropper
from edge_tracker.runtime.searcher import Crop, SearchOutput, SearchRequest
from edge_tracker.runtime.template_store import Template, TemplateStore
from edge_tracker.runtime.track_context import Search, TargetModel, TrackContext
from edge_tracker.tracking.association import DUPLICATE_IOU
from edge_tracker.tracking.search import PROPOSAL_EXTENT, Candidate, Point, SearchRegion

_MIN_BACKWARD_IOU = 0.35
_MAX_AREA = 1e12
# Patch pixels to a target size, in the search for proposals.
_PROPOSAL_RESOLUTION = 7


class Selection(NamedTuple):
    """The candidate that a track selected in a frame, with what produced it."""

    candidate: Candidate
    search: Search
    output: SearchOutput
    model: TargetModel
    template: Template | None
    # The frames that were searched, and those of every camera that is live.
    frames: FramePair
    live_frames: FramePair


class FrameProbe:
    """One track's searches in one frame. It implements `Probe`."""

    def __init__(
        self, context: TrackContext, frames: FramePair, peers: Sequence[TrackContext], budget: int
    ) -> None:
        self.context, self._peers = context, peers
        self.set_frames(frames)
        self.remaining_search_count = budget
        self.searches: list[Search] = []
        self.outputs: list[SearchOutput] = []
        # The template that a backward check encoded, by its candidate.
        self.templates: dict[Candidate, Template] = {}

    def set_frames(self, frames: FramePair) -> None:
        missing_camera = find_missing_camera(frames)
        if missing_camera is None and self.context.unseen_camera is not None:
            missing_camera = self.context.unseen_camera
            frames = drop_camera(frames, missing_camera)
        self.frames, self.is_camera_missing = frames, missing_camera is not None
        self.model = self.context.get_model(missing_camera)

    def create_request(self, region: SearchRegion) -> SearchRequest:
        """Pass the request's output to `add_output`, in the same order."""
        context, (x, y, window, size_factor, zoom) = self.context, region
        target, size, cropper = context.track.target, context.manifest.search_side, context.cropper
        if target.scale_x == target.scale_y:
            transform = CropTransform.snap_to_pixels(
                x, y, size_factor * zoom * target.scale_x, size
            )
        else:
            transform = target.create_transform(x, y, size_factor * zoom)
        if context.track.status == "lost":  # A distant region may have another range of values.
            cropper = cropper.fit_to_region(self.frames, transform, size)
        elif not self.searches:
            cropper.update_gains(self.frames, transform, size)
        crop = cropper.create_crop(self.frames, transform, size)
        self.searches.append(Search(crop, transform, cropper))
        return self._create_request(crop, self.model.templates, window, zoom)

    def add_output(self, output: SearchOutput) -> Candidate:
        index = len(self.outputs)
        self.outputs.append(output)
        search, target = self.searches[index], self.context.track.target
        candidate = search.decode_candidate(output, index)
        if 0 < candidate.width * candidate.height < _MAX_AREA and math.isfinite(sum(candidate)):
            return candidate
        # The network has diverged in training, or has overflowed.
        return Candidate(*search.transform[:2], target.width, target.height, 0.0, index)

    def create_selection(self, candidate: Candidate, live_frames: FramePair) -> Selection:
        index = candidate.search_index
        template = self.templates.get(candidate) if self.templates else None
        search, output = self.searches[index], self.outputs[index]
        return Selection(candidate, search, output, self.model, template, self.frames, live_frames)

    def search(self, region: SearchRegion) -> Candidate:
        return self.add_output(self._run_request(self.create_request(region)))

    def check_backwards(self, candidate: Candidate, size_factor: float, *, first: bool) -> float:
        context, cropper = self.context, self.searches[candidate.search_index].cropper
        transform = context.track.target.create_transform(candidate.x, candidate.y, size_factor)
        template = context.encode_template(self.frames, cropper, transform)
        self.templates[candidate] = template
        search, box = self.model.first_reference if first else self.model.recent_reference
        templates = TemplateStore(template, context.manifest, context.searcher)
        output = self._run_request(self._create_request(search.crop, templates, 0, 1))
        match = search.decode_candidate(output)
        return match.score if compute_box_iou(match.box, box) > _MIN_BACKWARD_IOU else -match.score

    def compare_appearance(self, candidate: Candidate) -> float:
        target, cropper = self.context.track.target, self.searches[candidate.search_index].cropper
        factor = math.sqrt(candidate.width * candidate.height) / target.size
        size = factor * target.width, factor * target.height
        transform = create_patch_transform(candidate.x, candidate.y, *size)
        window, snapshots = self._select_camera(cropper, transform)
        patch = read_patch(window, appearance.COMPARED_SIZE)
        return max((snapshot.compute_similarity(patch) for snapshot in snapshots), default=0.0)

    def find_proposals(self, centre: Point, size_factor: float) -> list[Point]:
        target, size = self.context.track.target, PROPOSAL_EXTENT * _PROPOSAL_RESOLUTION
        scale = size_factor * target.size / _PROPOSAL_RESOLUTION
        transform = CropTransform.from_scale(*centre, scale)
        cropper = self.context.cropper.fit_to_region(self.frames, transform, size)
        window, snapshots = self._select_camera(cropper, transform)
        if not snapshots:
            return []
        box_size = size_factor * target.width / scale, size_factor * target.height / scale
        peaks = snapshots[0].find_peaks(read_patch(window, size), box_size)
        points = [(centre[0] + x * scale, centre[1] + y * scale) for x, y in peaks]
        return [point for point in points if target.clamp_to_frame(*point) == point]

    def find_remapped_target(self, centre: Point) -> Point | None:
        target = self.context.track.target
        transform = create_patch_transform(*centre, target.width, target.height)
        window, snapshots = self._select_camera(self.context.cropper, transform)
        if not snapshots or not snapshots[0].is_scene_remapped(window.frame, window.gain):
            return None
        offset = snapshots[0].find_edge_match(read_patch(window, appearance.NEIGHBOURHOOD_SIZE))
        if not offset:
            return None
        _, _, (scale_x, _), (_, scale_y) = transform
        return centre[0] + offset[0] * scale_x, centre[1] + offset[1] * scale_y

    def has_scene_changed(self) -> bool:
        target = self.context.track.target
        transform = target.create_transform(target.x, target.y)
        window, snapshots = self._select_camera(self.context.cropper, transform)
        return bool(snapshots) and snapshots[0].has_scene_changed(window.frame, window.gain)

    def is_occupied(self, candidate: Candidate) -> bool:
        box, group = candidate.box, self.context.group
        return any(
            peer.group is not group
            and peer.track.status != "lost"
            and compute_box_iou(peer.track.box, box) > DUPLICATE_IOU
            for peer in self._peers
        )

    def _select_camera(
        self, cropper: Cropper, transform: CropTransform
    ) -> tuple[CameraWindow, list[Snapshot]]:
        """Return the live camera that showed the target best, and its snapshots, newest first."""
        windows = cropper.create_windows(self.frames, transform)
        recent, first = self.context.recent_snapshots, self.context.first_snapshots
        index = max(windows, key=lambda x: recent[x].contrast if x in recent else -1)
        snapshots = [by_camera[index] for by_camera in (recent, first) if index in by_camera]
        return windows[index], list(dict.fromkeys(snapshots))

    def _create_request(
        self, crop: Crop, templates: TemplateStore, window: float, zoom: float
    ) -> SearchRequest:
        target = self.context.track.target
        width, height = target.box_size_in_crop
        box_size = width / zoom, height / zoom
        prior = Prior(templates.box_size, box_size, window, target.parameters.size_penalty)
        return SearchRequest(crop, templates.features, prior)

    def _run_request(self, request: SearchRequest) -> SearchOutput:
        self.remaining_search_count -= 1
        return self.context.searcher.search([request])[0]
