"""Crops one track's network inputs from the frames of one or two cameras."""

from dataclasses import dataclass, field

import numpy as np

from edge_tracker.core.alignment import IDENTITY_ALIGNMENT, Alignment
from edge_tracker.core.crops import PADDING_VALUE, CropTransform
from edge_tracker.core.frames import FrameView
from edge_tracker.core.images import Image
from edge_tracker.core.network_crops import CameraSource, CameraWindow, render_crop
from edge_tracker.runtime.auto_gain import AutoGain
from edge_tracker.runtime.cameras import FramePair, MissingFrame
from edge_tracker.runtime.searcher import Crop
from edge_tracker.runtime.texture import is_planar


@dataclass(frozen=True)
class Cropper:
    alignment: Alignment = IDENTITY_ALIGNMENT
    gains: list[AutoGain] = field(default_factory=lambda: [AutoGain(), AutoGain()])

    def update_gains(self, frames: FramePair, transform: CropTransform, size: int) -> None:
        if frames[0].dtype == np.uint8 and (frames[1] is None or frames[1].dtype == np.uint8):
            return  # Skips the homography too.
        for gain, frame, camera_transform in self._list_cameras(frames, transform):
            gain.update_range(frame, camera_transform, size)

    def fit_to_region(self, frames: FramePair, transform: CropTransform, size: int) -> "Cropper":
        """Return a new cropper whose gains suit the region at `transform`."""
        cameras = self._list_cameras(frames, transform)
        gains = [gain.fit_to_region(frame, x, size) for gain, frame, x in cameras]
        return Cropper(self.alignment, gains)

    def is_featureless(self, frames: FramePair, transform: CropTransform, size: int) -> bool:
        cameras = self._list_cameras(frames, transform)
        return all(is_planar(frame, x, size) for _, frame, x in cameras)

    def create_crop(self, frames: FramePair, transform: CropTransform, size: int) -> Crop:
        return Crop(size, *self.create_sources(frames, transform))

    def create_sources(self, frames: FramePair, transform: CropTransform) -> list[CameraSource]:
        """Return each camera's window. A missing camera is a constant."""
        if frames[1] is None:
            return [CameraWindow(frames[0], transform, self.gains[0].get_gain(frames[0]))]
        return [
            PADDING_VALUE
            if type(frame) is MissingFrame
            else CameraWindow(frame, x, gain.get_gain(frame))
            for gain, frame, x in self._list_cameras(frames, transform)
        ]

    def create_windows(
        self, frames: FramePair, transform: CropTransform
    ) -> dict[int, CameraWindow]:
        """Return the window of each camera that is not missing, by its index."""
        sources = enumerate(self.create_sources(frames, transform))
        return {index: source for index, source in sources if isinstance(source, CameraWindow)}

    def crop(self, frames: FramePair, transform: CropTransform, size: int) -> Image:
        """Render a crop on the host, as a batch of one."""
        crop = self.create_crop(frames, transform, size)
        return render_crop(size, crop.colour, crop.thermal)

    def _list_cameras(
        self, frames: FramePair, transform: CropTransform
    ) -> list[tuple[AutoGain, FrameView, CropTransform]]:
        colour, thermal = frames
        cameras = [(self.gains[0], colour, transform)]
        if thermal is not None:
            thermal_transform = self.alignment.map_transform(transform, colour, thermal)
            cameras.append((self.gains[1], thermal, thermal_transform))
        return cameras
