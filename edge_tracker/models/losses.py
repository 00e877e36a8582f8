"""Loss functions that the decoders and mask heads share."""

import torch
from torch import Tensor
from torch.nn import functional

from edge_tracker.models.batch import Batch


def compute_mask_loss(coarse: Tensor, refined: Tensor, batch: Batch) -> Tensor:
    """Return the mean per-pixel logistic loss of both masks, over the rows that have a label."""
    small_labels = functional.interpolate(batch.mask[:, None], coarse.shape[1:], mode="area")[:, 0]
    coarse_loss = compute_logistic_loss(coarse.float(), small_labels).mean((1, 2))
    refined_loss = compute_logistic_loss(refined.float(), batch.mask).mean((1, 2))
    return compute_masked_mean((coarse_loss + refined_loss) / 2, batch.has_mask)


def compute_balanced_loss(logits: Tensor, positive: Tensor, negative: Tensor) -> Tensor:
    """Return a logistic loss that weights the positive and the negative class equally."""
    losses = compute_logistic_loss(logits, positive.float())
    return (compute_masked_mean(losses, positive) + compute_masked_mean(losses, negative)) / 2


def compute_logistic_loss(logits: Tensor, labels: Tensor) -> Tensor:
    return functional.binary_cross_entropy_with_logits(logits, labels, reduction="none")


def compute_masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    return (values * mask).sum() / mask.sum().clamp(min=1)


def subsample_mask(mask: Tensor, max_count: Tensor | int) -> Tensor:
    """Keep at most `max_count` random true values in each row of `mask`."""
    order = (torch.rand_like(mask, dtype=torch.float32) + ~mask).argsort(1)
    return mask & (order.argsort(1) < max_count)


def compute_iou_and_giou(centres: Tensor, sizes: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
    """Compare (batch, 2, n) boxes with each row's label. GIoU is from Rezatofighi et al., 2019."""
    centre, size = batch.centre.unsqueeze(2), batch.box_size.unsqueeze(2)
    starts = torch.stack(torch.broadcast_tensors(centres - sizes / 2, centre - size / 2))
    ends = torch.stack(torch.broadcast_tensors(centres + sizes / 2, centre + size / 2))
    intersection = _compute_area(ends.amin(0) - starts.amax(0))
    union = _compute_area(sizes) + _compute_area(size) - intersection
    iou = intersection / union
    return iou, iou - 1 + union / _compute_area(ends.amax(0) - starts.amin(0))


def _compute_area(sizes: Tensor) -> Tensor:
    width, height = sizes.clamp(min=0).unbind(1)
    return width * height
