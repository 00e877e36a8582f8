"""Facts about a video or a directory of images that some label formats refer to."""

import logging
import math
import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path, PureWindowsPath

import numpy as np
from numpy.typing import NDArray

from edge_tracker.core.boxes import FloatArray
from edge_tracker.core.errors import InputError
from edge_tracker.datasets.frame_readers import FrameReader, open_reader
from edge_tracker.video.images import list_images

_log = logging.getLogger(__name__)

_ASPECT_RATIO_TOLERANCE = 0.02


class FrameSource:
    """Opens `path` only when a label file needs it, so that most labels are read without frames."""

    def __init__(self, path: Path, label_path: Path) -> None:
        self.path, self._label_path = path, label_path

    @cached_property
    def reader(self) -> FrameReader:
        if not self.path.exists():
            raise InputError(f"{self._label_path} has no frames: {self.path} does not exist")
        return open_reader(self.path)

    @cached_property
    def frame_size(self) -> tuple[int, int]:
        height, width = next(self.reader.read([0])).shape[:2]
        return width, height

    @cached_property
    def images(self) -> list[Path]:
        return list_images(self.path)

    def compute_scale(self, stated_size: tuple[float, float]) -> FloatArray:
        """Return the factors that map boxes from frames of `stated_size` to these frames."""
        scale = np.divide(self.frame_size, stated_size)
        if not math.isclose(*scale, rel_tol=_ASPECT_RATIO_TOLERANCE):
            sizes = [f"{width:g}x{height:g}" for width, height in (stated_size, self.frame_size)]
            raise InputError(
                f"{self._label_path} labels {sizes[0]} frames, but those of {self.path} are "
                f"{sizes[1]}, which is another aspect ratio"
            )
        return np.tile(scale, 2)

    def find_named_frames(self, names: Sequence[str]) -> NDArray[np.int64]:
        """Return the index of each image in `names`, or -1 for one that is missing."""
        if not self.path.is_dir():
            raise InputError(f"{self._label_path} names images, but {self.path} is not a directory")
        indices = {image.stem: index for index, image in enumerate(self.images)}
        stems = (PureWindowsPath(name).stem for name in names)
        return self._report_missing([indices.get(stem, -1) for stem in stems])

    def find_mot_frames(self, frame_indices: NDArray[np.int64]) -> NDArray[np.int64]:
        """Return the index of the image whose name has each frame's number, or -1 if none has."""
        if not self.path.is_dir():
            return frame_indices
        matches = (re.fullmatch(r"\D*([0-9]+)", image.stem) for image in self.images)
        indices = {int(match[1]): index for index, match in enumerate(matches) if match}
        numbers = (frame_indices + (0 not in indices)).tolist()  # CVAT numbers images from 0.
        # Every nth image was kept under its own name, and the labels were numbered again.
        is_subsampled = (
            np.diff(sorted(indices)).min(initial=2) > 1
            and frame_indices.max(initial=-1) + 1 == len(indices)
            and not indices.keys() >= set(numbers)
        )
        if is_subsampled or len(indices) < len(self.images) or indices.keys().isdisjoint(numbers):
            # The names are not frame numbers, so only their order identifies the images.
            if len(frame_indices) and frame_indices.max() >= len(self.images):
                raise InputError(
                    f"{self._label_path} has frame {frame_indices.max() + 1}, "
                    f"but {self.path} has {len(self.images)} images"
                )
            return frame_indices
        return self._report_missing([indices.get(number, -1) for number in numbers])

    def _report_missing(self, indices: list[int]) -> NDArray[np.int64]:
        if missing_count := indices.count(-1):
            message = "Skipping %d of the boxes in %s, whose images are not in %s"
            _log.warning(message, missing_count, self._label_path, self.path)
        return np.array(indices, np.int64)
