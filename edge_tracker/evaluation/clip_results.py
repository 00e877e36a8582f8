"""A tracker's output on one clip."""

from typing import NamedTuple

from edge_tracker.core.boxes import FloatArray


class ClipResult(NamedTuple):
    """Each array has one entry per label or, if the labels are withheld, per frame."""

    boxes: FloatArray
    # NaN where the tracker reports that it has lost the target.
    confidences: FloatArray
    seconds: FloatArray | None = None
