"""SiamMFF's multi-modal feature fusion (Qi et al., 2023), for one layer of both backbones."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from edge_tracker.models.guidance import CatGuidance, SkipGuidance
from edge_tracker.models.layers import create_near_zero_conv

Aggregation = Literal["adaptive", "sum"]
Guidance = Literal["skip", "cat", "none"]

_SHARED_ATTRIBUTES = ("fast_motion", "occlusion", "scale")
_SPECIFIC_ATTRIBUTES = ("crossover", "illumination")
_BRANCH_COUNT = len(_SHARED_ATTRIBUTES + _SPECIFIC_ATTRIBUTES)
_GUIDANCE = {"skip": SkipGuidance, "cat": CatGuidance}


class ConvSpec(NamedTuple):
    """One convolution of a branch. A negative padding trims the input."""

    kernel_size: int
    stride: int
    padding: int


class Fusion(nn.Module):
    """Five attribute branches for each camera, guided, and aggregated into a residual.

    Each branch has `width` channels. Its initial output is near 0, so it can be trained alone.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        conv_specs: Sequence[ConvSpec],
        width: int,
        aggregation: Aggregation,
        guidance: Guidance,
    ) -> None:
        super().__init__()
        self.conv_specs, self.width = conv_specs, width
        self.shared, self.colour, self.thermal = (
            nn.ModuleDict({name: _create_branch(in_channels, width, conv_specs) for name in names})
            for names in (_SHARED_ATTRIBUTES, _SPECIFIC_ATTRIBUTES, _SPECIFIC_ATTRIBUTES)
        )
        guided = () if guidance == "none" else _SPECIFIC_ATTRIBUTES
        self.guidance = nn.ModuleDict({name: _GUIDANCE[guidance](width) for name in guided})
        aggregator = _create_adaptive_aggregator if aggregation == "adaptive" else _SumAggregator
        self.aggregation = nn.ModuleList(aggregator(width, out_channels) for _ in range(2))

    def forward(self, colour: Tensor, thermal: Tensor) -> tuple[Tensor, Tensor]:
        colour = self._apply_branches(colour, self.colour)
        thermal = self._apply_branches(thermal, self.thermal)
        if self.guidance:
            sizes = [len(_SHARED_ATTRIBUTES) * self.width, self.width, self.width]
            colour_shared, colour_crossover, colour_illumination = colour.split(sizes, 1)
            thermal_shared, thermal_crossover, thermal_illumination = thermal.split(sizes, 1)
            # The camera that an attribute does not degrade is the guide.
            thermal_crossover = self.guidance["crossover"](colour_crossover, thermal_crossover)
            colour_illumination = self.guidance["illumination"](
                thermal_illumination, colour_illumination
            )
            colour = torch.cat([colour_shared, colour_crossover, colour_illumination], 1)
            thermal = torch.cat([thermal_shared, thermal_crossover, thermal_illumination], 1)
        return self.aggregation[0](colour), self.aggregation[1](thermal)

    def stack_filters(self, specific: nn.ModuleDict, index: int) -> list[Tensor]:
        """Return the weight and bias of convolution `index` of all five branches of a camera."""
        branches = [*self.shared.values(), *specific.values()]
        return [
            torch.cat([branch.get_parameter(f"{index}.{name}") for branch in branches])
            for name in ("weight", "bias")
        ]

    def _apply_branches(self, features: Tensor, specific: nn.ModuleDict) -> Tensor:
        """Run all five as one convolution: they read the same input, so their filters stack."""
        for index, (_, stride, padding) in enumerate(self.conv_specs):
            weight, bias = self.stack_filters(specific, index)
            if padding < 0:
                features = features[:, :, -padding:padding, -padding:padding]
            groups = _BRANCH_COUNT if index else 1
            features = functional.conv2d(features, weight, bias, stride, max(padding, 0), 1, groups)
            features = functional.relu(features)
        return features


def create_layers(
    channels: Sequence[int],
    conv_specs: Sequence[Sequence[ConvSpec]],
    aggregation: Aggregation,
    guidance: Guidance,
    width: int | None = None,
) -> nn.ModuleList:
    """Return a `Fusion` for each backbone layer. Branches default to that layer's own width."""
    return nn.ModuleList(
        Fusion(before, after, specs, width or after, aggregation, guidance)
        for before, after, specs in zip(channels, channels[1:], conv_specs, strict=False)
    )


def get_named_groups(layers: nn.ModuleList) -> dict[str, list[nn.Module]]:
    """Return all layers' branches, guidance and aggregation, by the names that stages use."""
    groups: dict[str, list[nn.Module]] = {}
    for layer in layers:
        assert isinstance(layer, Fusion)
        for name, branch in (*layer.shared.items(), *layer.colour.items(), *layer.thermal.items()):
            groups.setdefault(f"{name}_branch", []).append(branch)
        for name in _SPECIFIC_ATTRIBUTES:
            guidance = [layer.guidance[name]] if name in layer.guidance else []
            groups.setdefault(f"{name}_guidance", []).extend(guidance)
        groups.setdefault("aggregation", []).append(layer.aggregation)
    return groups


class _SumAggregator(nn.Module):
    """The ablation of Table 1: the branches are added. Narrow ones are then widened."""

    def __init__(self, width: int, out_channels: int) -> None:
        super().__init__()
        self.width = width
        self.widen: nn.Module = nn.Identity()
        if width != out_channels:
            self.widen = nn.Conv2d(width, out_channels, 1, bias=False)

    def forward(self, branches: Tensor) -> Tensor:
        first, *rest = branches.split([self.width] * _BRANCH_COUNT, 1)
        return self.widen(sum(rest, first))


def _create_adaptive_aggregator(width: int, out_channels: int) -> nn.Module:
    convolution = nn.Conv2d(_BRANCH_COUNT * width, out_channels, 1, bias=False)
    if width == out_channels:
        # It starts as the sum, since the branches are trained before it is.
        convolution.weight.data = torch.eye(width).repeat(1, _BRANCH_COUNT)[:, :, None, None]
    return convolution


def _create_branch(in_channels: int, width: int, conv_specs: Sequence[ConvSpec]) -> nn.ModuleList:
    """Return a branch's filters, which `Fusion` applies."""
    hidden = [nn.Conv2d(in_channels, width, spec.kernel_size) for spec in conv_specs[:-1]]
    last_channels, last_kernel_size = width if hidden else in_channels, conv_specs[-1].kernel_size
    return nn.ModuleList([*hidden, create_near_zero_conv(last_channels, width, last_kernel_size)])
