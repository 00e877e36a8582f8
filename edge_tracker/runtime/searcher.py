"""The interface between the tracking loop and all that touches pixels, tensors and runners."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from edge_tracker.backends.runner import Runners
from edge_tracker.core import signature
from edge_tracker.core.frames import FrameLike, FrameView
from edge_tracker.core.images import Image
from edge_tracker.core.network_crops import CameraSource
from edge_tracker.core.signature import Prior
from edge_tracker.runtime.stage_timer import StageTimer

# An encoded template, in a form that only its searcher reads. It is immutable, and its memory is
# freed with the last reference to it.
Features = Any


@dataclass(eq=False, slots=True)
class Crop:
    """A square network input. `thermal` is None if and only if the model reads one camera.

    It is rendered when it is first used. It then holds its pixels and no longer its frames, so it
    can be searched again after those have been overwritten.
    """

    size: int
    colour: CameraSource
    thermal: CameraSource | None = None
    pixels: Any = None

    def set_pixels(self, pixels: Any) -> None:
        self.pixels, self.colour, self.thermal = pixels, 0, None


class SearchRequest(NamedTuple):
    crop: Crop
    # One for each template input of the search graph.
    templates: Sequence[Features]
    prior: Prior


class SearchOutput(NamedTuple):
    """Positions are in crop pixels, from the crop's centre."""

    # The best box's centre x and y, width, height and score.
    result: Sequence[float]
    # The mask's probabilities and its centre, if the searcher computes masks.
    mask: Image | None = None
    mask_centre: Sequence[float] | None = None


class Searcher(ABC):
    """Owns `runners`. It ends the "crop" and "network" stages of `timing`."""

    def __init__(self, runners: Runners, *, masks: bool, max_batch_size: int) -> None:
        self.runners, self.timing = runners, StageTimer()
        self._search_graph = signature.SEGMENT_GRAPH if masks else signature.SEARCH_GRAPH
        self._max_batch_size = max_batch_size

    @property
    def is_closed(self) -> bool:
        return not self.runners

    def close(self) -> None:
        for runner in self.runners.values():
            runner.close()
        self.runners = {}

    def search(self, requests: Sequence[SearchRequest]) -> list[SearchOutput]:
        """Return each request's output, from as few calls as the batch size allows."""
        outputs = []
        for start in range(0, len(requests), self._max_batch_size):
            outputs += self._search_batch(requests[start : start + self._max_batch_size])
        return outputs

    @abstractmethod
    def open_frame(self, frame: FrameLike, name: str = "frame") -> FrameView:
        """Validate the user's argument `name`. The view is valid until the user's call returns."""

    @abstractmethod
    def keep_crop(self, crop: Crop) -> None:
        """Render `crop` now if it has not been used, so that it outlives its frames."""

    @abstractmethod
    def encode_template(self, crop: Crop, box_size: Sequence[float]) -> Features:
        """Run the template graph. `box_size` is the target's width and height in crop pixels."""

    @abstractmethod
    def blend_templates(self, start: Features, end: Features, weight: float) -> Features:
        """Return `start + (end - start) * weight`."""

    @abstractmethod
    def _search_batch(self, requests: Sequence[SearchRequest]) -> list[SearchOutput]: ...


def unpack_outputs(outputs: signature.Arrays) -> list[SearchOutput]:
    results = outputs[signature.RESULT].tolist()
    if signature.MASK not in outputs:
        return [SearchOutput(result) for result in results]
    centres = outputs[signature.MASK_CENTRE].tolist()
    return list(map(SearchOutput, results, outputs[signature.MASK], centres))
