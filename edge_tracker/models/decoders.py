"""A decoder defines what a head's maps mean: how they become one box, and how they are trained."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn
from torch.nn import functional

from edge_tracker.core.signature import Prior
from edge_tracker.models import losses
from edge_tracker.models.batch import Batch
from edge_tracker.models.layers import compute_cell_centres

_OFFSET_UNIT_PX = 16.0
# Keeps the box finite if every score underflows to 0.
_MIN_POOLING_WEIGHT = 1e-20
_POSITIVE_SIZE_FRACTION = 0.3
_GIOU_WEIGHT, _SIZE_WEIGHT = 1.5, 2.0

# SiamMask's values.
_ANCHOR_RATIOS, _ANCHOR_SCALE = (1 / 3, 1 / 2, 1, 2, 3), 8
_POSITIVE_IOU, _NEGATIVE_IOU = 0.6, 0.3
_SAMPLED_ANCHOR_COUNT, _SAMPLED_POSITIVE_COUNT = 64, 16
_ANCHOR_BOX_WEIGHT = 1.2
ANCHOR_COUNT = len(_ANCHOR_RATIOS)

# SiamFC's values.
_UPSAMPLING, _POSITIVE_RADIUS_PX = 16, 16


class Decoder(nn.Module, ABC):
    centres: Tensor
    hann: Tensor

    def __init__(self, grid_size: int, stride: int) -> None:
        super().__init__()
        self.grid_size, self.stride = grid_size, stride
        centres = compute_cell_centres(grid_size, stride).flatten(1)
        self.register_buffer("centres", centres, persistent=False)
        self.register_buffer(
            "hann", _create_hann_window(grid_size).view(1, 1, -1), persistent=False
        )

    @abstractmethod
    def forward(self, maps: Tensor, prior: Prior) -> tuple[Tensor, Tensor]:
        """Return rows of centre x, centre y, width, height and score, and the peak's position."""

    @abstractmethod
    def compute_losses(self, maps: Tensor, batch: Batch) -> dict[str, Tensor]: ...


class BoxDecoder(Decoder):
    """Decodes `BoxHead`'s anchor-free maps."""

    neighbours: Tensor

    def __init__(self, grid_size: int, stride: int) -> None:
        super().__init__(grid_size, stride)
        is_near = (torch.arange(grid_size)[:, None] - torch.arange(grid_size)).abs() <= 1
        # Row i marks the 3x3 cells around cell i.
        self.register_buffer("neighbours", torch.kron(is_near, is_near), persistent=False)

    def forward(self, maps: Tensor, prior: Prior) -> tuple[Tensor, Tensor]:
        """Each operator here is a node of the search graph, so it uses as few as it can."""
        cells = maps.reshape(-1, 5, self.grid_size**2)
        scores = torch.sigmoid(cells[:, 0])
        last_log_scale = (prior.last_box_size / prior.template_box_size).log().unsqueeze(2)
        change = torch.linalg.vector_norm(cells[:, 3:] - last_log_scale, 1, dim=1)
        hann = self.hann[0]
        window = torch.addmm(torch.ones_like(hann), prior.window, hann - 1)
        peak = (scores * window / torch.exp(prior.size_penalty * change)).argmax(1)
        # Pooling the peak's neighbours stabilises the box and score as the target crosses cells.
        far_weights = torch.full_like(hann, _MIN_POOLING_WEIGHT)
        weights = torch.where(self.neighbours[peak], scores, far_weights)
        fractions = weights / weights.sum(1, keepdim=True)
        _, offset, log_scale = torch.einsum("bcn,bn->bc", cells, fractions).split([1, 2, 2], 1)
        centre = torch.addmm(offset, fractions, self.centres.T, beta=_OFFSET_UNIT_PX)
        size, score = log_scale.exp() * prior.template_box_size, weights.amax(1, keepdim=True)
        return torch.cat([centre, size, score], 1), self.centres.T[peak]

    def compute_losses(self, maps: Tensor, batch: Batch) -> dict[str, Tensor]:
        """Quality focal loss (Li et al., 2020): a cell's score learns the IoU of its own box."""
        logits, offsets, log_scales = maps.flatten(2).split([1, 2, 2], 1)
        centres = self.centres + offsets * _OFFSET_UNIT_PX
        log_sizes = log_scales + batch.template_box_size.log().unsqueeze(2)
        centre, size = batch.centre.unsqueeze(2), batch.box_size.unsqueeze(2)
        # At least half a stride, so that a thin target still has a positive cell.
        radius = (size * _POSITIVE_SIZE_FRACTION).clamp(min=self.stride / 2)
        positive = ((self.centres - centre).abs() <= radius).all(1) & batch.present.unsqueeze(1)
        count = positive.sum().clamp(min=1)
        iou, giou = losses.compute_iou_and_giou(centres, log_sizes.clamp(max=8).exp(), batch)
        quality, logit = iou.detach() * positive, logits[:, 0]
        logistic_loss = losses.compute_logistic_loss(logit, quality)
        size_errors = (log_sizes - size.log()).abs().mean(1)
        return {
            "score": (logistic_loss * (logit.sigmoid() - quality).square()).sum() / count,
            "box": _GIOU_WEIGHT * ((1 - giou) * positive).sum() / count,
            # GIoU alone overestimates an uncertain size, and tracking compounds that each frame.
            "size": (size_errors * positive).sum() * _SIZE_WEIGHT / count,
        }


class AnchorDecoder(Decoder):
    """Decodes SiamMFF's maps: two class logits and four box offsets for each anchor (SiamRPN)."""

    anchor_centres: Tensor
    anchor_sizes: Tensor

    def __init__(self, grid_size: int, stride: int) -> None:
        super().__init__(grid_size, stride)
        stretch = torch.tensor(_ANCHOR_RATIOS).sqrt().repeat_interleave(grid_size**2)
        sizes = torch.stack([1 / stretch, stretch]) * _ANCHOR_SCALE * stride
        self.register_buffer(
            "anchor_centres", self.centres.repeat(1, ANCHOR_COUNT), persistent=False
        )
        self.register_buffer("anchor_sizes", sizes, persistent=False)
        self.hann = self.hann.repeat(1, 1, ANCHOR_COUNT)

    def forward(self, maps: Tensor, prior: Prior) -> tuple[Tensor, Tensor]:
        window, size_penalty = prior.window.unsqueeze(2), prior.size_penalty.unsqueeze(2)
        logits, offsets, log_scales = self._decode_anchors(maps)
        centres = self.anchor_centres + offsets * self.anchor_sizes
        sizes, scores = self.anchor_sizes * log_scales.clamp(-5, 5).exp(), torch.sigmoid(logits)
        difference = _compute_log_shape(sizes) - _compute_log_shape(
            prior.last_box_size.unsqueeze(2)
        )
        change = difference.abs().sum(1, keepdim=True).exp()
        ranks = scores * torch.exp(size_penalty * (1 - change)) * (1 - window) + self.hann * window
        peak = ranks.argmax(2, keepdim=True)
        result = torch.cat([centres, sizes, scores], 1).gather(2, peak.expand(-1, 5, -1))
        return result.flatten(1), self.anchor_centres.T[peak.flatten()]

    def compute_losses(self, maps: Tensor, batch: Batch) -> dict[str, Tensor]:
        """Cross-entropy on a sample of the anchors, and L1 on the positive anchors' boxes."""
        logits, offsets, log_scales = self._decode_anchors(maps)
        centres, sizes = self.anchor_centres.unsqueeze(0), self.anchor_sizes.unsqueeze(0)
        iou, _ = losses.compute_iou_and_giou(centres, sizes, batch)
        present = batch.present.unsqueeze(1)
        # The best anchor always matches, or a thin or small target would have no positive.
        is_match = (iou > _POSITIVE_IOU) | (iou == iou.amax(1, keepdim=True))
        positive = losses.subsample_mask(is_match & present, _SAMPLED_POSITIVE_COUNT)
        negative = losses.subsample_mask(
            ((iou < _NEGATIVE_IOU) & ~is_match) | ~present,
            _SAMPLED_ANCHOR_COUNT - positive.sum(1, keepdim=True),
        )
        offset_errors = (offsets - (batch.centre.unsqueeze(2) - centres) / sizes).abs()
        errors = offset_errors + (log_scales - (batch.box_size.unsqueeze(2) / sizes).log()).abs()
        return {
            "score": losses.compute_balanced_loss(logits[:, 0], positive, negative),
            "box": _ANCHOR_BOX_WEIGHT * losses.compute_masked_mean(errors.sum(1), positive),
        }

    def _decode_anchors(self, maps: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return each anchor's log odds, offset in units of its size, and log scale."""
        anchor_maps = maps.reshape(-1, 6, ANCHOR_COUNT * self.grid_size**2)
        background, target, offsets, log_scales = anchor_maps.split([1, 1, 2, 2], 1)
        return target - background, offsets, log_scales


class ResponseDecoder(Decoder):
    """Decodes SiamFC's response map. The size is unchanged, as the track searches over scales."""

    bicubic: Tensor
    fine_centres: Tensor

    def __init__(self, grid_size: int, stride: int) -> None:
        super().__init__(grid_size, stride)
        self._fine_size = fine_size = (grid_size - 1) * _UPSAMPLING + 1
        identity = torch.eye(grid_size)[None, None]
        bicubic = functional.interpolate(
            identity, (fine_size, grid_size), mode="bicubic", align_corners=True
        )
        centres = compute_cell_centres(fine_size, stride / _UPSAMPLING)[0, 0]
        self.register_buffer("bicubic", bicubic[0, 0], persistent=False)
        self.register_buffer("fine_centres", centres, persistent=False)
        hann = _create_hann_window(fine_size)
        self.hann = hann.view(1, -1) / hann.sum()

    def forward(self, maps: Tensor, prior: Prior) -> tuple[Tensor, Tensor]:
        response = (self.bicubic @ maps[:, 0] @ self.bicubic.T).flatten(1)
        shifted = response - response.amin(1, keepdim=True)
        normalised = shifted / (shifted.sum(1, keepdim=True) + 1e-12)
        peak = (normalised * (1 - prior.window) + self.hann * prior.window).argmax(1)
        row = peak.div(self._fine_size, rounding_mode="trunc")
        centre = self.fine_centres[torch.stack([peak - row * self._fine_size, row], 1)]
        score = torch.sigmoid(response.amax(1, keepdim=True))
        return torch.cat([centre, prior.last_box_size, score], 1), centre

    def compute_losses(self, maps: Tensor, batch: Batch) -> dict[str, Tensor]:
        distances = torch.linalg.vector_norm(self.centres - batch.centre.unsqueeze(2), dim=1)
        positive = (distances <= _POSITIVE_RADIUS_PX) & batch.present.unsqueeze(1)
        return {"score": losses.compute_balanced_loss(maps.flatten(1), positive, ~positive)}


def _create_hann_window(size: int) -> Tensor:
    """The window peaks at cell `size // 2`, which is the crop's centre."""
    hann = torch.hann_window(size, periodic=size % 2 == 0)
    return torch.outer(hann, hann)


def _compute_log_shape(sizes: Tensor) -> Tensor:
    """Return the logarithms of the context size and of the aspect ratio."""
    width, height = sizes.split(1, 1)
    margin = (width + height) / 2
    return torch.cat([((width + margin) * (height + margin)).sqrt(), width / height], 1).log()
