"""One camera's features guide the other's. Both variants start near the identity."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from edge_tracker.models.correlation import Gate
from edge_tracker.models.layers import create_near_zero_conv


class SkipGuidance(nn.Module):
    """SiamMFF's skip connections guidance module (section 3.3)."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        # The two biases sum to 2, and 2 * sigmoid(0) is 1, so the gate starts as the identity.
        self.from_guide = create_near_zero_conv(channels, channels, bias=1)
        self.from_guided = create_near_zero_conv(channels, channels, bias=1)
        self.to_logits = create_near_zero_conv(channels, channels)
        self.gate = Gate()

    def forward(self, guide: Tensor, guided: Tensor) -> Tensor:
        blend = self.from_guide(guide) + self.from_guided(guided)
        return self.gate(guided, self.to_logits(functional.relu(blend)), blend)


class CatGuidance(nn.Module):
    """The gated shift of CAT (Li et al., 2020), which SiamMFF's Table 2 compares with."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.from_guide = create_near_zero_conv(channels, channels)
        self.to_logits = create_near_zero_conv(channels, channels)

    def forward(self, guide: Tensor, guided: Tensor) -> Tensor:
        shift = self.from_guide(guide)
        return guided + torch.sigmoid(self.to_logits(functional.relu(shift))) * shift
