"""RNSF (Rahman and Hammond, 2024) at edge size: noise fusion, template attention and a box head."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from edge_tracker.models.backbones import MobileNetBackbone
from edge_tracker.models.edge import EdgeNetwork
from edge_tracker.models.layers import create_attention
from edge_tracker.models.network import Network, SearchOutput
from edge_tracker.models.noise_fusion import NoiseFusionNetwork, fuse_features


class RnsfEdge(EdgeNetwork, NoiseFusionNetwork):
    def __init__(
        self,
        *,
        template_side: int = 80,
        search_side: int = 144,
        channels: int = 64,
        matched_channels: int = 32,
        head_blocks: int = 3,
        narrow: bool = False,
        attention: bool = True,
        pretrained: bool = False,
    ) -> None:
        super().__init__()
        self.trunk = MobileNetBackbone(pretrained=pretrained, narrow=narrow)
        self.attend_low, self.attend_high = create_attention(self.trunk.channels, attention)
        crop_sizes = (template_side, search_side)
        self._add_heads(self.trunk.channels, crop_sizes, channels, matched_channels, head_blocks)

    def encode_template(self, crops: Tensor, box_size: Tensor, noisy_count: int = 0) -> Tensor:
        low, high = self._extract_features(crops, noisy_count)
        features = self._merge_levels(self.attend_low(low), self.attend_high(high))
        return self.matcher.encode_template(features, box_size)

    def search(
        self, crops: Tensor, templates: Sequence[Tensor], noisy_count: int = 0
    ) -> SearchOutput:
        features = self._merge_levels(*self._extract_features(crops, noisy_count))
        maps, _ = self.head(self.matcher(features, templates[0]))
        return SearchOutput(maps)

    def get_named_groups(self) -> dict[str, list[nn.Module]]:
        return {
            "trunk": [self.trunk],
            "stem": [self.trunk.stem],
            "attention": [self.attend_low, self.attend_high],
        }

    def load_weights_from(self, source: Network) -> None:
        """From an rnsf-edge of the same width, the crop sizes can change and the head can grow."""
        if not isinstance(source, RnsfEdge):
            super().load_weights_from(source)
            return
        # An added block starts as the identity, because its last norm has a weight of 0.
        blocks = {
            name: torch.zeros_like(tensor) if name.endswith("body.3.1.weight") else tensor
            for name, tensor in self.head.tower.state_dict(prefix="head.tower.").items()
        }
        resized = {
            f"matcher.{x}": y for x, y in self.matcher.resize_weights(source.matcher).items()
        }
        self._load_weights(blocks | source.state_dict() | resized)

    def reparameterise(self) -> None:
        self.trunk.fold_normalisation()

    def _extract_features(self, crops: Tensor, noisy_count: int) -> list[Tensor]:
        return [fuse_features(features, noisy_count) for features in self.trunk(crops)]
