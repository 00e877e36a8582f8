"""SiamMask's mask head (Wang et al., 2019) and its refinement (Pinheiro et al., 2016)."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional


class SkipSpec(NamedTuple):
    """One level of refinement: its input's channels and stride, its patch size, and its width."""

    channels: int
    stride: int
    patch_size: int
    width: int


class MaskHead(nn.Module):
    """Predicts a coarse mask from one cell's vector, and refines it with finer feature maps.

    The refined mask is `size` cells wide, and each cell covers `stride` crop pixels.
    """

    def __init__(
        self, channels: int, skips: Sequence[SkipSpec], coarse_size: int, size: int, stride: int
    ) -> None:
        super().__init__()
        self.coarse_size, self.size, self.stride = coarse_size, size, stride
        self.coarse = nn.Conv2d(channels, coarse_size**2, 1)
        self.refinement = _Refinement(channels, skips, size)

    def forward(
        self, vectors: Tensor, skips: Sequence[Tensor], centres: Tensor
    ) -> tuple[Tensor, Tensor]:
        vector = extract_patch(vectors, centres / self.refinement.skips[0].stride, 1)
        coarse = self.coarse(vector).reshape(-1, self.coarse_size, self.coarse_size)
        return coarse, self.refinement(vector, skips, centres)


class _Refinement(nn.Module):
    def __init__(self, channels: int, skips: Sequence[SkipSpec], size: int) -> None:
        super().__init__()
        self.skips = skips
        self.sizes = [*(skip.patch_size for skip in skips[1:]), size]
        self.spread = nn.Conv2d(channels, skips[0].width * skips[0].patch_size ** 2, 1)
        self.from_skip = nn.ModuleList(
            _create_conv_pair(s.channels, 2 * s.width, s.width) for s in skips
        )
        self.from_mask = nn.ModuleList(_create_conv_pair(s.width, s.width, s.width) for s in skips)
        widths = [*(skip.width for skip in skips[1:]), 1]
        self.narrow = nn.ModuleList(
            nn.Conv2d(skip.width, width, 3, padding=1)
            for skip, width in zip(skips, widths, strict=True)
        )

    def forward(self, vector: Tensor, features: Sequence[Tensor], centres: Tensor) -> Tensor:
        first = self.skips[0]
        mask = self.spread(vector).reshape(-1, first.width, first.patch_size, first.patch_size)
        for level, (skip, size) in enumerate(zip(self.skips, self.sizes, strict=True)):
            detail = extract_patch(features[level], centres / skip.stride, skip.patch_size)
            mask = self.narrow[level](self.from_mask[level](mask) + self.from_skip[level](detail))
            mask = functional.interpolate(mask, (size, size), mode="bilinear", align_corners=True)
        return mask[:, 0]


def extract_patch(features: Tensor, shifts: Tensor, patch_size: int) -> Tensor:
    """Return a square patch around each map's centre, shifted by whole cells and zero-padded.

    It is two matrix products, which export with a batch axis where a slice would not.
    """
    size = int(features.shape[3])
    offsets = torch.arange(patch_size, device=shifts.device) - patch_size // 2 + size // 2
    distances = (torch.arange(size, device=shifts.device) - offsets[:, None]).float()
    selection = (1 - (distances - shifts[:, :, None, None]).abs()).clamp(min=0)
    columns, rows = selection.split(1, 1)
    return rows @ features @ columns.transpose(2, 3)


def _create_conv_pair(in_channels: int, hidden: int, out_channels: int) -> nn.Sequential:
    layers = nn.Sequential()
    for layer_in, layer_out in ((in_channels, hidden), (hidden, out_channels)):
        convolution = nn.Conv2d(layer_in, layer_out, 3, padding=1)
        nn.init.kaiming_normal_(convolution.weight)
        layers.extend([convolution, nn.ReLU()])
    return layers
