"""SiamMFF (Qi et al., 2023) at edge size: two small pretrained backbones and narrow branches."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from edge_tracker.models import fusion
from edge_tracker.models.backbones import STRIDE, MobileNetBackbone, convert_to_nchw
from edge_tracker.models.edge import EdgeNetwork
from edge_tracker.models.fusion import Aggregation, ConvSpec, Fusion, Guidance
from edge_tracker.models.masks import MaskHead, SkipSpec
from edge_tracker.models.network import MaskNetwork, Network, SearchOutput
from edge_tracker.models.packed_fusion import PackedFusion
from edge_tracker.models.rnsf_edge import RnsfEdge

# In parallel with the stem, and the layers that end at strides 8 and 16.
_BRANCH_SPECS = ([ConvSpec(4, 4, 1)], [ConvSpec(2, 2, 0)], [ConvSpec(2, 2, 0)])
_MASK_STRIDE = 2


class SiamMffEdge(EdgeNetwork, MaskNetwork):
    reads_thermal = True
    mask_loss_weight = 2.0

    def __init__(
        self,
        *,
        template_side: int = 80,
        search_side: int = 144,
        channels: int = 64,
        matched_channels: int = 32,
        head_blocks: int = 3,
        narrow: bool = False,
        branch_channels: int = 6,
        branches: bool = True,
        aggregation: Aggregation = "adaptive",
        guidance: Guidance = "skip",
        pretrained: bool = False,
    ) -> None:
        super().__init__()
        self.colour_trunk = MobileNetBackbone(pretrained=pretrained, narrow=narrow)
        self.thermal_trunk = MobileNetBackbone(pretrained=pretrained, narrow=narrow)
        sizes = [3, self.colour_trunk.stem_channels, *self.colour_trunk.channels]
        specs = _BRANCH_SPECS if branches else ()
        self.fusion = fusion.create_layers(sizes, specs, aggregation, guidance, branch_channels)
        level_channels, crop_sizes = [2 * size for size in sizes[2:]], (template_side, search_side)
        self._add_heads(level_channels, crop_sizes, channels, matched_channels, head_blocks)
        skips = [
            SkipSpec(size, stride, template_side // stride + 1, width)
            for size, stride, width in ((channels, STRIDE, 16), (2 * sizes[1], 4, 8), (4, 2, 8))
        ]
        coarse_size, size = skips[1].patch_size, skips[2].patch_size
        self.mask_head = MaskHead(channels, skips, coarse_size, size, _MASK_STRIDE)

    def encode_template(self, crops: Tensor, box_size: Tensor) -> Tensor:
        *_, low, high = self._extract_features(crops)
        return self.matcher.encode_template(self._merge_levels(low, high), box_size)

    def search(self, crops: Tensor, templates: Sequence[Tensor]) -> SearchOutput:
        planes, stem, low, high = self._extract_features(crops)
        maps, features = self.head(self.matcher(self._merge_levels(low, high), templates[0]))
        return SearchOutput(maps, (features, stem, planes))

    def predict_masks(
        self, output: SearchOutput, templates: Sequence[Tensor], centres: Tensor
    ) -> tuple[Tensor, Tensor]:
        features, stem, planes = output.features
        pixels = functional.avg_pool2d(planes, _MASK_STRIDE) / 64 - 2
        return self.mask_head(features, [features, stem, pixels], centres)

    def get_named_groups(self) -> dict[str, list[nn.Module]]:
        return {
            "trunk": [self.colour_trunk, self.thermal_trunk],
            "stem": [self.colour_trunk.stem, self.thermal_trunk.stem],
            "refinement": [self.mask_head.refinement],
            **fusion.get_named_groups(self.fusion),
        }

    def load_weights_from(self, source: Network) -> None:
        """From an rnsf-edge, each camera gets its backbone, and the heads get their mean."""
        if isinstance(source, RnsfEdge):
            weights = self.state_dict()
            for name, tensor in source.state_dict().items():
                if name.startswith("trunk."):
                    weights[f"colour_{name}"] = weights[f"thermal_{name}"] = tensor
                elif name.startswith("reduce_") and tensor.ndim == 4:
                    weights[name] = tensor.repeat(1, 2, 1, 1) / 2
                elif not name.startswith("attend_"):
                    weights[name] = tensor
            self._load_weights(weights)
        else:
            super().load_weights_from(source)

    def reparameterise(self) -> None:
        layers = [x for x in self.fusion if isinstance(x, Fusion) and PackedFusion.can_pack(x)]
        if layers:
            packed = list(map(PackedFusion, layers))
            self.fusion = nn.ModuleList(packed)
            self.colour_trunk.fold_normalisation(packed[0].branches[0])
            self.thermal_trunk.fold_normalisation(packed[0].branches[1], is_grey=True)

    def _extract_features(self, crops: Tensor) -> list[Tensor]:
        """Return the pixels, then the cameras' concatenated features at strides 4, 8 and 16."""
        levels = [convert_to_nchw(crops)]
        colour, thermal = levels[0].split([3, 1], 1)
        colour, thermal = self.colour_trunk.normalise(colour), self.thermal_trunk.normalise(thermal)
        layers = zip(self.colour_trunk.get_layers(), self.thermal_trunk.get_layers(), strict=True)
        for index, (colour_layer, thermal_layer) in enumerate(layers):
            residuals = self.fusion[index](colour, thermal) if self.fusion else None
            colour, thermal = colour_layer(colour), thermal_layer(thermal)
            if residuals:
                colour, thermal = colour + residuals[0], thermal + residuals[1]
            levels.append(torch.cat([colour, thermal], 1))
        return levels
