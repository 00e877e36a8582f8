"""Compares search features with a template, and predicts boxes from the result."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from edge_tracker.models.correlation import Correlation
from edge_tracker.models.layers import SeparableBlock, compute_cell_centres, create_conv_norm

_SOFTMAX_SCALE = 10.0
_LAYOUT_CHANNELS = 5
_KERNEL_RADIUS = 3


class Matcher(nn.Module):
    """Computes three similarity measures, and mixes them with the search features.

    - A depthwise correlation matches the target as a rigid shape.
    - The cosine of every search cell with every template cell is robust to deformation.
    - Each search cell attends to the template, to obtain its position relative to the box.

    All three depend on the template's box. Otherwise the network learns objectness, not identity.
    """

    centres: Tensor

    def __init__(self, channels: int, matched_channels: int, grid_size: int, stride: int) -> None:
        super().__init__()
        self.stride = stride
        self.matched_channels = matched_channels
        self.to_key = nn.Conv2d(channels, matched_channels, 1)
        self.to_kernel = nn.Conv2d(channels, matched_channels, 1)
        self.to_value = nn.Sequential(
            nn.Conv2d(channels + _LAYOUT_CHANNELS, channels, 1),
            nn.ReLU(),
            nn.Conv2d(channels, matched_channels, 1),
        )
        self.to_weights = nn.Sequential(
            nn.Conv2d(_LAYOUT_CHANNELS, 16, 1), nn.ReLU(), nn.Conv2d(16, 2, 1)
        )
        self.correlation = Correlation(_KERNEL_RADIUS)
        self.mix = create_conv_norm(channels + 2 * matched_channels + grid_size**2, channels)
        self.register_buffer("centres", compute_cell_centres(grid_size, stride))

    def encode_template(self, features: Tensor, box_size: Tensor) -> Tensor:
        """Pack all that `forward` needs of a template into one tensor."""
        half_size = box_size[:, :, None, None] / 2
        coverage = ((half_size - self.centres.abs()) / self.stride + 0.5).clamp(0, 1)
        inside = coverage[:, :1] * coverage[:, 1:]
        layout = torch.cat([inside, torch.tanh(self.centres / half_size / 2), coverage], 1)
        weights = inside + 0.2 * self.to_weights(layout)
        keys = self.to_key(features)
        keys = keys / (torch.linalg.vector_norm(keys, dim=1, keepdim=True) + 1e-3)
        values = self.to_value(torch.cat([features, layout], 1))
        kernel = self.to_kernel(features) * weights[:, :1] / 8
        return torch.cat([keys, values, kernel, weights[:, 1:]], 1)

    def resize_weights(self, source: "Matcher") -> dict[str, Tensor]:
        """Return the tensors of `source` that depend on the template's size, at this one's size."""
        weight, source_grid = source.mix.get_parameter("0.weight").data, source.centres.shape[1:]
        cell_count, channels = source_grid.numel(), source.matched_channels
        sizes = [weight.shape[1] - cell_count - channels, cell_count, channels]
        before, by_cell, after = weight.split(sizes, 1)
        by_cell = functional.interpolate(
            by_cell.reshape(-1, 1, *source_grid), self.centres.shape[1:], mode="bilinear"
        ).reshape(len(weight), -1, 1, 1)
        by_cell *= cell_count / by_cell.shape[1]
        return {"mix.0.weight": torch.cat([before, by_cell, after], 1), "centres": self.centres}

    def forward(self, features: Tensor, template: Tensor) -> Tensor:
        channels, grid_size = self.matched_channels, int(template.shape[3])
        # Cell 0 is centred on the crop's corner, so the middle cell is on the target.
        inner = slice(grid_size // 2 - _KERNEL_RADIUS, grid_size // 2 + _KERNEL_RADIUS + 1)
        kernel = template[:, 2 * channels : 3 * channels, inner, inner]
        correlation = self.correlation(self.to_kernel(features), kernel)
        # Axis 1 broadcasts over the rows of the search, which is in NHWC layout below.
        cells = template.reshape(-1, 1, 3 * channels + 1, grid_size**2)
        keys, values, _, weights = cells.split([channels] * 3 + [1], 2)
        queries = self.to_key(features).permute(0, 2, 3, 1)
        cosines = (queries / torch.linalg.vector_norm(queries, dim=3, keepdim=True)) @ keys
        attended = torch.softmax(cosines * _SOFTMAX_SCALE, 3) @ values.transpose(2, 3)
        cell_features = torch.cat([cosines * weights, attended], 3).permute(0, 3, 1, 2)
        return functional.relu(self.mix(torch.cat([features, correlation, cell_features], 1)))


class BoxHead(nn.Module):
    """Predicts for each cell a score logit, an x and y offset to the centre, and two log scales."""

    def __init__(self, channels: int, block_count: int) -> None:
        super().__init__()
        self.tower = nn.Sequential(
            *(SeparableBlock(channels, 2 * channels, 5) for _ in range(block_count))
        )
        self.output = nn.Conv2d(channels, 5, 1)
        nn.init.normal_(self.output.weight, std=0.01)
        self.output.get_parameter("bias").data = torch.tensor([-4.0, 0, 0, 0, 0])

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Return the maps, and the features that they are computed from."""
        features = self.tower(features)
        return self.output(features), features


class Correlator(nn.Module):
    """The start of a SiamMask head (Wang et al., 2019): a 3x3 on each input, then correlation."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.to_kernel, self.to_search = (
            create_conv_norm(channels, channels, 3, padding=0).append(nn.ReLU()) for _ in range(2)
        )
        self.correlation = Correlation()
        self.mix = create_conv_norm(channels, channels).append(nn.ReLU())

    def forward(self, features: Tensor, kernel: Tensor) -> Tensor:
        return self.mix(self.correlation(self.to_search(features), kernel))
