"""Cameras that drop out or freeze, on a model that reads two."""

from dataclasses import dataclass

import numpy as np

from edge_tracker.core.frames import FrameView, is_on_device
from edge_tracker.core.images import Image

FramePair = tuple[FrameView, FrameView | None]

_COARSE_GRID_SIZE, _FINE_GRID_SIZE = 16, 160
# Each sample of a device frame waits for a copy, so a camera that is changing is sampled rarely.
_DEVICE_SAMPLING_INTERVAL = 0.2


@dataclass(frozen=True)
class MissingFrame:
    """Replaces an absent frame. It keeps the size by which boxes and the alignment are defined."""

    shape: tuple[int, ...]
    dtype = np.dtype(np.uint8)

    def __getitem__(self, index: tuple[slice, slice], /) -> Image:
        return np.broadcast_to(np.uint8(0), self.shape)[index]


class FreezeDetector:
    """Detects a camera that repeats a frame, because it runs slower or its shutter is closed."""

    def __init__(self) -> None:
        self.frozen_seconds = self._unsampled_seconds = 0.0
        self._coarse_samples = self._fine_samples = b""

    def update(self, frame: FrameView, seconds: float) -> None:
        self._unsampled_seconds += seconds
        is_due = self._fine_samples or self._unsampled_seconds >= _DEVICE_SAMPLING_INTERVAL
        if not is_due and is_on_device(frame):
            return
        coarse_samples = _sample_grid(frame, _COARSE_GRID_SIZE)
        is_repeated = coarse_samples == self._coarse_samples
        # The coarse grid can miss a small target that moves over a noiseless background.
        fine_samples = _sample_grid(frame, _FINE_GRID_SIZE) if is_repeated else b""
        is_repeated = is_repeated and self._fine_samples in (b"", fine_samples)
        self.frozen_seconds = self.frozen_seconds + self._unsampled_seconds if is_repeated else 0.0
        self._coarse_samples, self._fine_samples = coarse_samples, fine_samples
        self._unsampled_seconds = 0.0


class CameraMonitor:
    def __init__(self) -> None:
        self._detectors = FreezeDetector(), FreezeDetector()

    @property
    def frozen_seconds(self) -> float:
        return max(detector.frozen_seconds for detector in self._detectors)

    def drop_frozen_camera(self, frames: FramePair, seconds: float) -> FramePair:
        """Return `frames` itself, unless one camera is frozen and the other is live."""
        colour, thermal = frames
        if thermal is None or find_missing_camera(frames) is not None:
            return frames
        for detector, frame in zip(self._detectors, (colour, thermal), strict=True):
            detector.update(frame, seconds)
        is_frozen = [detector.frozen_seconds > 0 for detector in self._detectors]
        return drop_camera(frames, is_frozen.index(True)) if sum(is_frozen) == 1 else frames


def find_missing_camera(frames: FramePair) -> int | None:
    """Return 0 if the colour frame is missing, and 1 if the thermal frame is."""
    if type(frames[1]) is MissingFrame:
        return 1
    return 0 if type(frames[0]) is MissingFrame else None


def drop_camera(frames: FramePair, index: int) -> FramePair:
    missing_frame = MissingFrame(frames[0].shape[:2])
    return (frames[0], missing_frame) if index else (missing_frame, frames[1])


def _sample_grid(frame: FrameView, size: int) -> bytes:
    y_step, x_step = frame.shape[0] // size + 1, frame.shape[1] // size + 1
    return frame[y_step // 2 :: y_step, x_step // 2 :: x_step].tobytes()
