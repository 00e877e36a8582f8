"""The feature merging, matching and box head that the edge models share."""

from torch import Tensor
from torch.nn import functional

from edge_tracker.core.errors import InputError
from edge_tracker.models.backbones import STRIDE
from edge_tracker.models.decoders import BoxDecoder
from edge_tracker.models.layers import create_conv_norm
from edge_tracker.models.matching import BoxHead, Matcher
from edge_tracker.models.network import Network


class EdgeNetwork(Network):
    def _add_heads(
        self,
        level_channels: list[int],
        crop_sizes: tuple[int, int],
        channels: int,
        matched_channels: int,
        block_count: int,
    ) -> None:
        self.template_side, self.search_side = template_side, search_side = crop_sizes
        self.decoder = self.create_decoder(search_side)
        self.reduce_low, self.reduce_high = (create_conv_norm(x, channels) for x in level_channels)
        self.matcher = Matcher(channels, matched_channels, template_side // STRIDE, STRIDE)
        self.head = BoxHead(channels, block_count)

    def create_decoder(self, search_side: int) -> BoxDecoder:
        template_side = self.template_side
        if template_side % 16 or search_side % 16 or not 64 <= template_side <= search_side <= 1024:
            raise InputError(
                "template_side and search_side must be multiples of 16 with "
                "64 <= template_side <= search_side <= 1024; "
                f"got template_side={template_side}, search_side={search_side}"
            )
        return BoxDecoder(search_side // STRIDE, STRIDE)

    def _merge_levels(self, low: Tensor, high: Tensor) -> Tensor:
        high = functional.interpolate(self.reduce_high(high), scale_factor=2.0)
        return self.reduce_low(low) + high
