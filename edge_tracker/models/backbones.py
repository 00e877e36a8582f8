"""The backbones that turn crops into features."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import timm
import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from edge_tracker.core.errors import InputError
from edge_tracker.models.hidden_layers import HiddenLayer
from edge_tracker.models.layers import create_conv_norm

# Crop pixels to a cell of the features that the heads read.
STRIDE = 8

_TIMM_NAME = "mobilenetv4_conv_small.e2400_r224_in1k"
_IMAGENET_MEAN_RGB = (123.675, 116.28, 103.53)
_IMAGENET_STD_RGB = (58.395, 57.12, 57.375)
_PAPER_WIDTH = 96
# Pruned from 32, 96, five times 192, and 384. ONNX Runtime computes blocks of up to 16 channels.
_NARROW_WIDTHS = (16, 64, 96, 48, 48, 48, 48, 48)


class MobileNetBackbone(nn.Module):
    """The edge models' pretrained MobileNetV4 (Qin et al., 2024), to strides 8 and 16."""

    mean: Tensor
    inverse_std: Tensor | None

    def __init__(self, *, pretrained: bool, narrow: bool = False) -> None:
        super().__init__()
        source: Any = timm.create_model(_TIMM_NAME, pretrained=pretrained).eval()
        first, self.low, self.high = source.blocks[:3]
        # Swapping the filters' channels once saves swapping every frame's.
        source.conv_stem.weight.data = source.conv_stem.weight.data.flip(1)
        # The stem's maps are the largest, so its norms are folded in to save passes over them.
        self.stem = nn.Sequential()
        for convolution, norm in [
            (source.conv_stem, source.bn1),
            *((b.conv, b.bn1) for b in first),
        ]:
            self.stem.extend([fuse_conv_bn_eval(convolution, norm), nn.ReLU(inplace=True)])
        sizes: list[int] = [stage["num_chs"] for stage in source.feature_info[1:4]]
        self.stem_channels, *self.channels = sizes
        if narrow:
            for layer in self.list_hidden_layers():
                layer.keep_channels(range(layer.narrow_width))
        self.train()
        self.register_buffer("mean", torch.tensor(_IMAGENET_MEAN_RGB[::-1]).view(3, 1, 1))
        self.register_buffer("inverse_std", 1 / torch.tensor(_IMAGENET_STD_RGB[::-1]).view(3, 1, 1))

    def normalise(self, planes: Tensor) -> Tensor:
        """A single plane is broadcast to the three channels."""
        centred = planes - self.mean
        return centred if self.inverse_std is None else centred * self.inverse_std

    def fold_normalisation(self, *other_readers: nn.Module, is_grey: bool = False) -> None:
        """Move the scaling into the stem and any other convolution that reads `normalise`.

        The mean is still subtracted, because the zero padding stands for the mean colour.
        """
        assert self.inverse_std is not None
        mixing, self.inverse_std = self.inverse_std.flatten().diag(), None
        if is_grey:
            # The channels differ only by their means, so green is a blend of blue and red.
            blue, green, red = self.mean.flatten().tolist()
            fraction = (green - blue) / (red - blue)
            mixing = mixing @ mixing.new_tensor([[1, 0], [1 - fraction, fraction], [0, 1]])
            self.mean = self.mean[::2]
        for convolution in (self.stem[0], *other_readers):
            weight = convolution.get_parameter("weight")
            convolution.weight = nn.Parameter(torch.einsum("oihw,ij->ojhw", weight, mixing))

    def get_layers(self) -> list[nn.Module]:
        return [self.stem, self.low, self.high]

    def list_hidden_layers(self) -> list[HiddenLayer]:
        """Return the layers that `narrow` affects, each after the layers that feed it."""
        parts = [([self.stem[0]], self.stem[2]), ([self.low[0]], self.low[1])]
        parts += (([block.pw_exp, block.dw_mid], block.pw_proj) for block in self.high)
        return [HiddenLayer(*x, width) for x, width in zip(parts, _NARROW_WIDTHS, strict=True)]

    def forward(self, crops: Tensor) -> tuple[Tensor, Tensor]:
        low = self.low(self.stem(self.normalise(convert_to_nchw(crops))))
        return low, self.high(low)


class AlexNet(nn.Module):
    """SiamFC's unpadded AlexNet, as its first two blocks and its last three."""

    def __init__(self, width: int) -> None:
        super().__init__()
        first, second, third, fourth, fifth = scale_channels((96, 256, 384, 384, 256), width)
        self.channels = [second, fifth]
        conv_norm = partial(create_conv_norm, padding=0)
        self.low = nn.Sequential(
            *(conv_norm(3, first, 11, stride=2), nn.ReLU(), nn.MaxPool2d(3, 2)),
            *(conv_norm(first, second, 5, groups=2), nn.ReLU(), nn.MaxPool2d(3, 2)),
        )
        self.high = nn.Sequential(
            *(conv_norm(second, third, 3), nn.ReLU()),
            *(conv_norm(third, fourth, 3, groups=2), nn.ReLU()),
            nn.Conv2d(fourth, fifth, 3, groups=2),
        )
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.kaiming_normal_(module.weight)


def create_vgg_m(sizes: Sequence[int]) -> nn.ModuleList:
    """Return VGG-M's first three convolutions with SiamMFF's strides. ReLUs follow the fusion."""
    return nn.ModuleList(
        create_conv_norm(sizes[index], sizes[index + 1], kernel_size, stride=2, padding=padding)
        for index, (kernel_size, padding) in enumerate([(7, 0), (5, 2), (3, 0)])
    )


def scale_channels(sizes: Sequence[int], width: int) -> list[int]:
    """Scale a paper's channel counts so that the first layer has `width` channels."""
    if width % 6 or width > 4 * _PAPER_WIDTH:
        raise InputError(f"width must be a multiple of 6, up to {4 * _PAPER_WIDTH}; got {width}")
    return [size * width // _PAPER_WIDTH for size in sizes]


def convert_to_nchw(crops: Tensor) -> Tensor:
    # TensorRT takes uint8 only where a Cast is the first thing to touch it.
    return crops.float().permute(0, 3, 1, 2)


def normalise_crops(crops: Tensor) -> Tensor:
    """Map pixels to the range -2 to 2, for a backbone that is not pretrained."""
    return convert_to_nchw(crops) / 64 - 2
