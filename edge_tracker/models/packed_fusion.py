"""An inference form of `Fusion` that needs no splits, and one gate for both guidance modules."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from edge_tracker.models.correlation import Gate
from edge_tracker.models.fusion import Fusion
from edge_tracker.models.guidance import SkipGuidance

# ONNX Runtime's fast convolutions need whole blocks of channels, which are 16 wide with AVX-512.
_CHANNEL_BLOCK = 16


class PackedFusion(nn.Module):
    """Computes what `source` does, with its weights arranged in zero-padded convolutions."""

    @staticmethod
    def can_pack(source: Fusion) -> bool:
        has_skip_guidance = any(isinstance(x, SkipGuidance) for x in source.guidance.values())
        is_adaptive = isinstance(source.aggregation[0], nn.Conv2d)
        return has_skip_guidance and is_adaptive and len(source.conv_specs) == 1

    @torch.no_grad()
    def __init__(self, source: Fusion) -> None:
        super().__init__()
        weights, width = source.state_dict(), source.width
        cameras = source.colour, source.thermal
        self.branches = nn.ModuleList(_pack_branches(source, specific) for specific in cameras)
        names = [*source.shared, *source.colour]
        stack_width, gate_width = _round_up(len(names) * width), _round_up(2 * width)
        self.to_blend, self.to_guided = (
            _create_zero_conv(2 * stack_width, gate_width) for _ in range(2)
        )
        self.to_logits, self.gate = _create_zero_conv(gate_width, gate_width), Gate()
        self.aggregation = nn.ModuleList()

        def get_channels(camera: int, name: str) -> slice:
            start = camera * stack_width + names.index(name) * width
            return slice(start, start + width)

        # The attribute whose branch is guided in the colour camera, and in the thermal one.
        for camera, name in enumerate(("illumination", "crossover")):
            rows, prefix = slice(camera * width, (camera + 1) * width), f"guidance.{name}"
            guided, guide = get_channels(camera, name), get_channels(1 - camera, name)
            _copy_block(self.to_blend, rows, guide, source.get_submodule(f"{prefix}.from_guide"))
            _copy_block(self.to_blend, rows, guided, source.get_submodule(f"{prefix}.from_guided"))
            _copy_block(self.to_logits, rows, rows, source.get_submodule(f"{prefix}.to_logits"))
            self.to_guided.weight[rows, guided, 0, 0] = torch.eye(width)

            weight, replaced = weights[f"aggregation.{camera}.weight"], get_channels(0, name)
            aggregator = _create_zero_conv(stack_width + gate_width, len(weight))
            aggregator.weight[:, : weight.shape[1]] = weight
            aggregator.weight[:, replaced] = 0
            aggregator.weight[:, stack_width:][:, rows] = weight[:, replaced]
            self.aggregation.append(aggregator)

    def forward(self, colour: Tensor, thermal: Tensor) -> tuple[Tensor, Tensor]:
        colour = functional.relu(self.branches[0](colour))
        thermal = functional.relu(self.branches[1](thermal))
        both = torch.cat([colour, thermal], 1)
        blend = self.to_blend(both)
        gated = self.gate(self.to_guided(both), self.to_logits(functional.relu(blend)), blend)
        return (
            self.aggregation[0](torch.cat([colour, gated], 1)),
            self.aggregation[1](torch.cat([thermal, gated], 1)),
        )


def _pack_branches(source: Fusion, specific: nn.ModuleDict) -> nn.Conv2d:
    weight, bias = source.stack_filters(specific, 0)
    packed = _create_zero_conv(weight.shape[1], _round_up(len(weight)), *source.conv_specs[0])
    packed.weight[: len(weight)], packed.get_parameter("bias")[: len(bias)] = weight, bias
    return packed


def _copy_block(target: nn.Conv2d, rows: slice, columns: slice, source: nn.Module) -> None:
    target.weight[rows, columns] = source.get_parameter("weight")
    target.get_parameter("bias")[rows] += source.get_parameter("bias")


def _create_zero_conv(
    in_channels: int, out_channels: int, kernel_size: int = 1, stride: int = 1, padding: int = 0
) -> nn.Conv2d:
    convolution = nn.Conv2d(in_channels, out_channels, kernel_size, stride, padding)
    for parameter in convolution.parameters():
        nn.init.zeros_(parameter)
    return convolution


def _round_up(channels: int) -> int:
    return -(-channels // _CHANNEL_BLOCK) * _CHANNEL_BLOCK
