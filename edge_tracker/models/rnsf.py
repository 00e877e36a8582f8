"""RNSF (Rahman and Hammond, 2024) and SiamFC at the papers' size. See docs/rnsf.md."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from edge_tracker.core.manifest import FORMAT_3_TRACKING
from edge_tracker.models.backbones import STRIDE, AlexNet, normalise_crops
from edge_tracker.models.correlation import Correlation
from edge_tracker.models.decoders import ResponseDecoder
from edge_tracker.models.layers import create_attention
from edge_tracker.models.network import SearchOutput
from edge_tracker.models.noise_fusion import NoiseFusionNetwork, fuse_features

_RESPONSE_SIZE = 17
# The response is scaled by 0.001. Its square root on each input keeps the sums within FP16.
_FEATURE_SCALE = 0.001**0.5


class Rnsf(NoiseFusionNetwork):
    template_side, search_side = 127, 255
    default_tracking = FORMAT_3_TRACKING

    def __init__(self, *, width: int = 96, attention: bool = True) -> None:
        """`width` is the first layer's channels; every other layer keeps its proportion."""
        super().__init__()
        self.trunk = AlexNet(width)
        self.attend_low, self.attend_high = create_attention(self.trunk.channels, attention)
        self.correlation = Correlation()
        self.bias = nn.Parameter(torch.zeros(1))
        self.decoder = ResponseDecoder(_RESPONSE_SIZE, STRIDE)

    def encode_template(self, crops: Tensor, box_size: Tensor, noisy_count: int = 0) -> Tensor:
        low = self.attend_low(self.trunk.low(normalise_crops(crops)))
        return self.attend_high(fuse_features(self.trunk.high(low), noisy_count)) * _FEATURE_SCALE

    def search(
        self, crops: Tensor, templates: Sequence[Tensor], noisy_count: int = 0
    ) -> SearchOutput:
        low = self.trunk.low(normalise_crops(crops))
        features = fuse_features(self.trunk.high(low), noisy_count) * _FEATURE_SCALE
        response = self.correlation(features, templates[0]).sum(1, keepdim=True)
        return SearchOutput(response + self.bias)

    def get_named_groups(self) -> dict[str, list[nn.Module]]:
        return {"trunk": [self.trunk], "attention": [self.attend_low, self.attend_high]}


class SiamFc(Rnsf):
    """The baseline (Bertinetto et al., 2016). Its recipe leaves noise fusion out too."""

    def __init__(self, *, width: int = 96) -> None:
        super().__init__(width=width, attention=False)
