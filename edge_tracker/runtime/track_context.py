"""What the runtime keeps for a track between frames: its templates and past pixels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from edge_tracker.core.boxes import Box
from edge_tracker.core.crops import PADDING_VALUE, CropTransform
from edge_tracker.core.images import Image
from edge_tracker.core.manifest import Manifest
from edge_tracker.core.network_crops import CameraSource, CameraWindow, render_window
from edge_tracker.runtime.appearance import Snapshot, create_patch_transform
from edge_tracker.runtime.cameras import FramePair, find_missing_camera
from edge_tracker.runtime.cropper import Cropper
from edge_tracker.runtime.overlay import remove_overlay
from edge_tracker.runtime.searcher import Crop, Searcher, SearchOutput
from edge_tracker.runtime.template_store import Template, TemplateStore
from edge_tracker.tracking.search import Candidate, Point
from edge_tracker.tracking.track import Track

# A partly hidden target scores under this fraction of its baseline, and is no use as a snapshot.
_MIN_SNAPSHOT_SCORE = 0.85


class Search(NamedTuple):
    """A search crop, with the transform and cropper that made it."""

    crop: Crop
    transform: CropTransform
    cropper: Cropper

    def map_point(self, x: float, y: float) -> Point:
        """Convert from crop pixels to frame pixels."""
        origin_x, origin_y, (scale_x, _), (_, scale_y) = self.transform
        return origin_x + x * scale_x, origin_y + y * scale_y

    def decode_candidate(self, output: SearchOutput, index: int = 0) -> Candidate:
        x, y, width, height, score = output.result
        _, _, (scale_x, _), (_, scale_y) = self.transform
        return Candidate(*self.map_point(x, y), width * scale_x, height * scale_y, score, index)


class Reference(NamedTuple):
    """A search crop that held the target, and the target's box in that frame."""

    search: Search
    box: Box


@dataclass
class TargetModel:
    """The network's inputs for one set of cameras. A template matches only crops of its own set."""

    templates: TemplateStore
    first_reference: Reference
    recent_reference: Reference


class _StoredView(NamedTuple):
    """Each live camera's search crop of the target, from which a `TargetModel` can be rebuilt."""

    pixels: dict[int, Image]
    transform: CropTransform
    box: Box
    box_size: Sequence[float]


class TrackContext:
    def __init__(
        self,
        track: Track,
        cropper: Cropper,
        frames: FramePair,
        manifest: Manifest,
        searcher: Searcher,
    ) -> None:
        self.track, self.cropper, self.manifest, self.searcher = track, cropper, manifest, searcher
        # Tracks of one group may share an object.
        self.group = object()
        self.class_id: int | None = None
        self.replace_templates(frames)

    def get_model(self, missing_camera: int | None) -> TargetModel:
        """Return the model for the frames in which the camera of that index is missing."""
        if missing_camera not in self._models:
            first, recent = (self._restore_view(x, missing_camera) for x in self._views)
            templates = TemplateStore(first[0], self.manifest, self.searcher)
            templates.update(recent[0])
            self._models[missing_camera] = TargetModel(templates, first[1], recent[1])
        return self._models[missing_camera]

    def replace_templates(self, frames: FramePair) -> None:
        """Make the track's box in `frames` the first template, and forget the earlier ones."""
        track, target, size = self.track, self.track.target, self.manifest.search_side
        transform, cropper = target.create_transform(target.x, target.y), self.cropper
        cropper.update_gains(frames, transform, size)
        self.first_snapshots = self.recent_snapshots = self._take_snapshots(frames)
        template = self.encode_template(frames, cropper, transform)
        search = Search(cropper.create_crop(frames, transform, size), transform, cropper)
        self.searcher.keep_crop(search.crop)
        reference = Reference(search, track.box)
        templates = TemplateStore(template, self.manifest, self.searcher)
        # The camera that the first template lacks.
        self.unseen_camera = find_missing_camera(frames)
        self._models = {self.unseen_camera: TargetModel(templates, reference, reference)}
        self._views = (self._store_view(frames),) * 2

    def correct_templates(self, frames: FramePair) -> None:
        """Replace the templates, and keep the old first one as the recent one."""
        missing_camera, old_snapshots = find_missing_camera(frames), self.first_snapshots
        old_model = self._models.get(missing_camera)
        self.replace_templates(frames)
        self.first_snapshots = self.first_snapshots | old_snapshots
        if old_model:
            self._models[missing_camera].templates.update(old_model.templates.first)

    def update_templates(self, frames: FramePair, template: Template | None) -> None:
        """`template` is the current frame's, if a backward check has encoded it already."""
        target, missing_camera = self.track.target, find_missing_camera(frames)
        model = self.get_model(missing_camera)
        if template or self.track.score >= _MIN_SNAPSHOT_SCORE * target.baseline_score:
            self.recent_snapshots = self.recent_snapshots | self._take_snapshots(frames)
            if missing_camera is None:
                self._models = {None: model}
                self._views = self._views[0], self._store_view(frames)
        transform = target.create_transform(target.x, target.y)
        model.templates.update(template or self.encode_template(frames, self.cropper, transform))

    def encode_template(
        self, frames: FramePair, cropper: Cropper, transform: CropTransform
    ) -> Template:
        size, box_size = self.manifest.template_side, self.track.target.box_size_in_crop
        sources = cropper.create_sources(frames, transform)
        # The snapshots have looked for a reticle already, which spares most templates that cost.
        if any(snapshot.has_overlay for snapshot in self.recent_snapshots.values()):
            sources = [remove_overlay(source, size) for source in sources]
        return Template(self.searcher.encode_template(Crop(size, *sources), box_size), box_size)

    def _take_snapshots(self, frames: FramePair) -> dict[int, Snapshot]:
        target = self.track.target
        transform = create_patch_transform(target.x, target.y, target.width, target.height)
        windows = self.cropper.create_windows(frames, transform)
        return {index: Snapshot(window) for index, window in windows.items()}

    def _store_view(self, frames: FramePair) -> _StoredView:
        target, size = self.track.target, self.manifest.search_side
        transform = target.create_transform(target.x, target.y)
        windows = self.cropper.create_windows(frames, transform) if self.manifest.thermal else {}
        pixels = {i: render_window(remove_overlay(x, size), size) for i, x in windows.items()}
        return _StoredView(pixels, transform, target.box, target.box_size_in_crop)

    def _restore_view(
        self, view: _StoredView, missing_camera: int | None
    ) -> tuple[Template, Reference]:
        template_size, search_size = self.manifest.template_side, self.manifest.search_side
        transform = CropTransform.from_scale(search_size / 2, search_size / 2, 1)
        sources: list[CameraSource] = [PADDING_VALUE, PADDING_VALUE]
        for index in view.pixels.keys() - {missing_camera}:
            sources[index] = CameraWindow(view.pixels[index], transform)
        features = self.searcher.encode_template(Crop(template_size, *sources), view.box_size)
        search = Search(Crop(search_size, *sources), view.transform, self.cropper)
        return Template(features, view.box_size), Reference(search, view.box)
