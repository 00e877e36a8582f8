"""Selects the targets that an evaluation can score."""

import logging
from collections.abc import Sequence

from edge_tracker.core.errors import InputError
from edge_tracker.datasets.box_tables import is_valid_box
from edge_tracker.datasets.clip_labels import ClipLabels

_log = logging.getLogger(__name__)


def select_targets(targets: Sequence[ClipLabels], camera: str | None) -> list[ClipLabels]:
    """Keep the clips of `camera` where each camera is a clip, and drop those with nothing to score.

    The result has withheld labels either for every clip or for none.
    """
    cameras = {labels.camera for labels in targets}
    camera = camera or ("thermal" if "thermal" in cameras else "visible")
    selected = [labels for labels in targets if labels.camera in (None, camera)]
    if not selected:
        raise InputError(f"{targets[0].path.parent} has no labels for the {camera} camera")
    if all(labels.is_withheld for labels in selected):
        return selected
    # A tracker is given its first box, so a target with no other box would always score 100%.
    scored = [labels for labels in selected if is_valid_box(labels.boxes).sum() > 1]
    if not scored:
        raise InputError(f"{selected[0].path} has no target that is visible in two frames or more")
    if names := sorted({x.name for x in selected} - {x.name for x in scored}):
        message = "Skipping %d targets that are visible in fewer than two frames: %s"
        _log.warning(message, len(names), ", ".join(names[:5]))
    return scored
