"""An adapter to the tracker interface of the `got10k` toolkit."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from edge_tracker.api import Tracker
from edge_tracker.backends import get_default_model
from edge_tracker.core.boxes import FloatArray
from edge_tracker.core.errors import require_extra
from edge_tracker.core.images import Image

with require_extra("got10k", "Got10kTracker"):
    from got10k import trackers
    from PIL.Image import Image as PillowImage


class Got10kTracker(trackers.Tracker):  # type: ignore[misc]
    """Takes `Tracker`'s arguments. `name`, by default the model's, names the result directory."""

    def __init__(
        self, model: str | Path | None = None, *, name: str | None = None, **options: Any
    ) -> None:
        model = model or get_default_model(options.get("backend", "auto"))
        super().__init__(name or Path(model).resolve().name, is_deterministic=True)
        self._tracker = Tracker(model, **options)

    def init(self, image: PillowImage, box: Sequence[float]) -> None:
        self._tracker.init(_convert_from_pillow(image), box)

    def update(self, image: PillowImage) -> FloatArray:
        return np.array(self._tracker.update(_convert_from_pillow(image)).box)


def _convert_from_pillow(image: PillowImage) -> Image:
    # The toolkit's VOT experiments pass an image in the mode of its file.
    return cv2.cvtColor(np.asarray(image.convert("RGB")), cv2.COLOR_RGB2BGR)
