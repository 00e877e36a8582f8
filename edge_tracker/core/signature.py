"""The names and packing of the graphs' tensors. docs/architecture.md gives their shapes.

Every tensor has one row for each crop. Positions are in crop pixels, from the crop's centre.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

Arrays = Mapping[str, NDArray[Any]]

TEMPLATE_GRAPH, SEARCH_GRAPH, SEGMENT_GRAPH = "template", "search", "segment"

CROP, BOX_SIZE, PRIOR = "crop", "size", "prior"
TEMPLATE, RECENT_TEMPLATE = TEMPLATE_INPUTS = ("template", "recent_template")
RESULT, MAPS, MASK, MASK_CENTRE = "result", "maps", "mask", "place"
PRIOR_WIDTHS = (2, 2, 1, 1)


class GraphSignature(msgspec.Struct, forbid_unknown_fields=True, frozen=True):
    """A graph's tensor names, in order. An ONNX file omits an input that its network ignores."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]


class Prior(NamedTuple):
    """The column groups of the `prior` input, which have `PRIOR_WIDTHS` columns each."""

    template_box_size: Any
    last_box_size: Any
    window: Any
    size_penalty: Any

    def pack(self) -> NDArray[np.float32]:
        """Return one row from two (width, height) pairs and two numbers."""
        row = (*self.template_box_size, *self.last_box_size, self.window, self.size_penalty)
        return np.array([row], np.float32)


def create_signatures(template_count: int, *, has_masks: bool) -> dict[str, GraphSignature]:
    search_inputs = (CROP, *TEMPLATE_INPUTS[:template_count], PRIOR)
    signatures = {
        TEMPLATE_GRAPH: GraphSignature((CROP, BOX_SIZE), (TEMPLATE,)),
        SEARCH_GRAPH: GraphSignature(search_inputs, (RESULT, MAPS)),
    }
    if has_masks:
        signatures[SEGMENT_GRAPH] = GraphSignature(search_inputs, (RESULT, MAPS, MASK, MASK_CENTRE))
    return signatures


def create_template_inputs(crops: Any, box_sizes: Any) -> Arrays:
    return {CROP: crops, BOX_SIZE: box_sizes}


def create_search_inputs(crops: Any, templates: Sequence[Any], prior: Any) -> Arrays:
    return {CROP: crops, **dict(zip(TEMPLATE_INPUTS, templates, strict=False)), PRIOR: prior}


def slice_batch(arrays: Arrays, index: int) -> Arrays:
    """Return sample `index` as a batch of one."""
    return {name: array[index : index + 1] for name, array in arrays.items()}


def split_batch(arrays: Arrays) -> list[Arrays]:
    return [slice_batch(arrays, index) for index in range(len(next(iter(arrays.values()))))]


def concatenate_batches(batches: Sequence[Arrays]) -> Arrays:
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}
