"""Layer factories and residual blocks."""

import torch
from torch import Tensor, nn


def create_conv_norm(
    in_channels: int,
    out_channels: int,
    kernel_size: int = 1,
    *,
    stride: int = 1,
    padding: int | None = None,
    groups: int = 1,
) -> nn.Sequential:
    padding = kernel_size // 2 if padding is None else padding
    conv = nn.Conv2d(in_channels, out_channels, kernel_size, stride, padding, 1, groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(out_channels))


def create_near_zero_conv(
    in_channels: int, out_channels: int, kernel_size: int = 1, *, bias: float = 0
) -> nn.Conv2d:
    """The initial output is near `bias`. At exactly 0, a following ReLU would pass no gradient."""
    convolution = nn.Conv2d(in_channels, out_channels, kernel_size)
    convolution.weight.data *= 0.02
    nn.init.constant_(convolution.get_parameter("bias"), bias)
    return convolution


def compute_cell_centres(grid_size: int, stride: float) -> Tensor:
    """Return the x and y of each cell of a square map, relative to cell `grid_size // 2`."""
    offsets = (torch.arange(grid_size) - grid_size // 2) * float(stride)
    return torch.stack(torch.meshgrid(offsets, offsets, indexing="xy"))


class SeparableBlock(nn.Module):
    """A residual block: one depthwise convolution, then two pointwise ones."""

    def __init__(self, channels: int, hidden_channels: int, kernel_size: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            create_conv_norm(channels, channels, kernel_size, groups=channels),
            nn.Conv2d(channels, hidden_channels, 1),
            nn.ReLU(),
            create_conv_norm(hidden_channels, channels),
        )

    def forward(self, features: Tensor) -> Tensor:
        return features + self.body(features)


class ResidualCbam(nn.Module):
    """CBAM (Woo et al., 2018): channel attention, then spatial attention, added to the input."""

    def __init__(self, channels: int, *, reduction: int = 16, kernel_size: int = 7) -> None:
        super().__init__()
        hidden_channels = max(channels // reduction, 1)
        self.by_channel = nn.Sequential(
            nn.Conv2d(channels, hidden_channels, 1),
            nn.ReLU(),
            nn.Conv2d(hidden_channels, channels, 1),
        )
        self.by_place = nn.Conv2d(2, 1, kernel_size, padding=kernel_size // 2)

    def forward(self, features: Tensor) -> Tensor:
        average = self.by_channel(features.mean((2, 3), keepdim=True))
        peak = self.by_channel(features.amax((2, 3), keepdim=True))
        weighted = features * torch.sigmoid(average + peak)
        summary = torch.cat([weighted.mean(1, keepdim=True), weighted.amax(1, keepdim=True)], 1)
        # Untrained, the sum is 1.25 times the input. The search has no attention to match that.
        return (features + weighted * torch.sigmoid(self.by_place(summary))) * 0.8


def create_attention(channels: list[int], is_enabled: bool) -> list[nn.Module]:
    return [ResidualCbam(x) if is_enabled else nn.Identity() for x in channels]
