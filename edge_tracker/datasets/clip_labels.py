"""One target's labels, as every layout's reader returns them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from edge_tracker.core.boxes import FloatArray

Layout = Literal[
    "otb",
    "gtot",
    "rgbt234",
    "lasher",
    "vtuav",
    "vot",
    "got10k",
    "lasot",
    "uav123",
    "anti-uav",
    "mot",
    "video",
]


@dataclass(frozen=True)
class ClipLabels:
    """One target's boxes, read from `path`. `frames_path` and `thermal_path` may not exist.

    A box with NaN or an empty size marks the target as absent.
    """

    name: str
    layout: Layout
    path: Path
    boxes: FloatArray
    frames_path: Path
    thermal_path: Path | None = None
    # The colour boxes and the thermal boxes, if each camera has a label file.
    camera_boxes: tuple[FloatArray, FloatArray] | None = None
    # The frame that each box belongs to, if not every frame has one.
    frame_indices: NDArray[np.int64] | None = None
    skipped_count: int = 0
    # The width and height that boxes are clipped to before scoring.
    frame_size: tuple[int, int] | None = None
    # The camera of `frames_path`, in a data set that scores each camera as a separate clip.
    camera: Literal["visible", "thermal"] | None = None

    @property
    def is_withheld(self) -> bool:
        """Whether only the first frame's label is public, as in GOT-10k's test split."""
        return self.layout == "got10k" and len(self.boxes) == 1
