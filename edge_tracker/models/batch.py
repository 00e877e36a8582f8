"""The training batch that a network computes its losses from."""

from typing import NamedTuple

from torch import Tensor


class Batch(NamedTuple):
    """One row for each training pair. Positions and sizes are in crop pixels, from the centre."""

    template: Tensor
    template_box_size: Tensor
    search: Tensor
    # The target's box in `search`, if it is `present`.
    centre: Tensor
    box_size: Tensor
    present: Tensor
    # `mask` runs from 0 to 1, and covers what a mask head predicts around `mask_centre`.
    has_mask: Tensor
    mask_centre: Tensor
    mask: Tensor
    # Noisy copies of the first few crops.
    noisy_template: Tensor
    noisy_search: Tensor
    # These have no rows unless the stage uses recent templates.
    recent: Tensor
    recent_box_size: Tensor
    recent_weight: Tensor
