"""An adapter to `supervision.Detections`, with the interface of Roboflow's `trackers`."""

import functools
from typing import Any

import numpy as np

from edge_tracker.api import MultiTracker
from edge_tracker.core.boxes import FloatArray
from edge_tracker.core.errors import require_extra
from edge_tracker.core.images import Image
from edge_tracker.core.result import Result

with require_extra("supervision", "SupervisionTracker"):
    import supervision as sv
    from supervision.config import CLASS_NAME_DATA_FIELD


class SupervisionTracker:
    """Takes `MultiTracker`'s arguments."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        self._create_tracker = functools.partial(MultiTracker, *arguments, **options)
        self.reset()

    def reset(self) -> None:
        """Start another video: drop every track, and restart the ids and the clock."""
        self._tracker = self._create_tracker()
        self._results: dict[int, Result] = {}
        self._class_names: dict[int | None, str] = {}

    def update(
        self,
        detections: sv.Detections | None,
        frame: Image | None,
        timestamp: float | None = None,
        **options: Any,
    ) -> sv.Detections:
        """Return a copy of `detections` with `tracker_id`, which is -1 for a row with no track.

        If the detector did not run, pass None to get `tracked_objects`. `options` are `thermal`
        and `camera_motion`.
        """
        rows = None if detections is None else _convert_to_rows(detections)
        self._results = self._tracker.update(frame, timestamp=timestamp, detections=rows, **options)
        if detections is None:
            return self.tracked_objects
        if detections.class_id is not None:
            names = detections.data.get(CLASS_NAME_DATA_FIELD, ())
            self._class_names.update(zip(detections.class_id.tolist(), names, strict=False))
        output = detections.select(np.arange(len(detections)))
        output.tracker_id = np.full(len(output), -1)
        for target, result in self._results.items():
            if result.detection_index is not None:
                output.tracker_id[result.detection_index] = target
        return output

    @property
    def tracked_objects(self) -> sv.Detections:
        """The tracker's own box and score for every track that is not lost, detected or not."""
        results = {target: x for target, x in self._results.items() if x.state == "tracking"}
        output = sv.Detections(
            sv.xywh_to_xyxy(np.array([x.box for x in results.values()]).reshape(-1, 4)),
            confidence=np.array([x.score for x in results.values()]),
            tracker_id=np.array(list(results), int),
        )
        class_ids = [x.class_id for x in results.values()]
        if None not in class_ids:
            output.class_id = np.array(class_ids, int)
        if self._class_names:
            output[CLASS_NAME_DATA_FIELD] = [self._class_names.get(x, "") for x in class_ids]
        return output


def _convert_to_rows(detections: sv.Detections) -> FloatArray:
    """Return rows of x, y, width and height, with the score and class if there are any."""
    columns = [sv.xyxy_to_xywh(detections.xyxy), detections.confidence, detections.class_id]
    if detections.confidence is None and detections.class_id is not None:
        columns[1] = np.ones(len(detections))
    return np.column_stack([x for x in columns if x is not None])
