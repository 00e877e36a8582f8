"""SiamMFF (Qi et al., 2023) at the paper's size. docs/siammff.md maps it to the paper."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from edge_tracker.core.manifest import FORMAT_3_TRACKING
from edge_tracker.models import fusion
from edge_tracker.models.backbones import STRIDE, create_vgg_m, normalise_crops, scale_channels
from edge_tracker.models.decoders import ANCHOR_COUNT, AnchorDecoder
from edge_tracker.models.fusion import Aggregation, ConvSpec, Guidance
from edge_tracker.models.layers import create_conv_norm
from edge_tracker.models.masks import MaskHead, SkipSpec
from edge_tracker.models.matching import Correlator
from edge_tracker.models.network import MaskNetwork, SearchOutput

# Each produces the same grid as the backbone layer that it parallels.
_BRANCH_SPECS = ([ConvSpec(3, 2, 0), ConvSpec(3, 1, 0)], [ConvSpec(3, 2, 1)], [ConvSpec(1, 2, -1)])
_KERNEL_CELLS = slice(4, 11)
_RESPONSE_SIZE = 25


class SiamMff(MaskNetwork):
    template_side, search_side = 127, 255
    reads_thermal = True
    default_tracking = FORMAT_3_TRACKING
    mask_loss_weight = 36.0  # SiamMask's value.

    def __init__(
        self, *, width: int = 96, aggregation: Aggregation = "adaptive", guidance: Guidance = "skip"
    ) -> None:
        """`width` is the first layer's channels; every other layer keeps its proportion."""
        super().__init__()
        sizes = [3, *scale_channels((96, 256, 512), width)]
        channels = sizes[2]
        self.colour_trunk, self.thermal_trunk = create_vgg_m(sizes), create_vgg_m(sizes)
        self.fusion = fusion.create_layers(sizes, _BRANCH_SPECS, aggregation, guidance)
        self.reduce = create_conv_norm(2 * sizes[3], channels)
        self.for_score, self.for_box, self.for_mask = (Correlator(channels) for _ in range(3))
        self.score = nn.Conv2d(channels, 2 * ANCHOR_COUNT, 1)
        self.box = nn.Conv2d(channels, 4 * ANCHOR_COUNT, 1)
        skips = [
            SkipSpec(2 * sizes[3], 8, 15, 32),
            SkipSpec(2 * sizes[2], 4, 31, 16),
            SkipSpec(2 * sizes[1], 2, 61, 4),
        ]
        self.mask_head = MaskHead(channels, skips, coarse_size=63, size=127, stride=1)
        self.decoder = AnchorDecoder(_RESPONSE_SIZE, STRIDE)

    def extract_features(self, crops: Tensor) -> list[Tensor]:
        """Return both cameras' concatenated features, at strides 2, 4 and 8."""
        colour, thermal = normalise_crops(crops).split([3, 1], 1)
        thermal = torch.cat([thermal] * 3, 1)  # The cameras share branches.
        levels = []
        for layers in zip(self.colour_trunk, self.thermal_trunk, self.fusion, strict=True):
            colour_layer, thermal_layer, fusion_layer = layers
            colour_residual, thermal_residual = fusion_layer(colour, thermal)
            colour = functional.relu(colour_layer(colour) + colour_residual)
            thermal = functional.relu(thermal_layer(thermal) + thermal_residual)
            levels.append(torch.cat([colour, thermal], 1))
        return levels

    def encode_template(self, crops: Tensor, box_size: Tensor) -> Tensor:
        centre = self.reduce(self.extract_features(crops)[-1])[:, :, _KERNEL_CELLS, _KERNEL_CELLS]
        heads = (self.for_score, self.for_box, self.for_mask)
        return torch.cat([head.to_kernel(centre) for head in heads], 1)

    def search(self, crops: Tensor, templates: Sequence[Tensor]) -> SearchOutput:
        levels = self.extract_features(crops)
        features = self.reduce(levels[-1])
        score_kernel, box_kernel, _ = self._split_kernels(templates[0])
        scores = self.score(self.for_score(features, score_kernel))
        boxes = self.box(self.for_box(features, box_kernel))
        return SearchOutput(torch.cat([scores, boxes], 1), (features, *reversed(levels)))

    def predict_masks(
        self, output: SearchOutput, templates: Sequence[Tensor], centres: Tensor
    ) -> tuple[Tensor, Tensor]:
        features, *skips = output.features
        vectors = self.for_mask(features, self._split_kernels(templates[0])[2])
        return self.mask_head(vectors, skips, centres)

    def get_named_groups(self) -> dict[str, list[nn.Module]]:
        return {
            "trunk": [self.colour_trunk, self.thermal_trunk],
            "refinement": [self.mask_head.refinement],
            **fusion.get_named_groups(self.fusion),
        }

    def _split_kernels(self, template: Tensor) -> tuple[Tensor, ...]:
        return template.split([self.score.in_channels] * 3, 1)
