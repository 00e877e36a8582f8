"""The interface through which a network describes itself to training, export and the runtime."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from edge_tracker.core.errors import InputError
from edge_tracker.core.manifest import TemplatePolicy, TrackingParameters
from edge_tracker.models.batch import Batch
from edge_tracker.models.decoders import Decoder
from edge_tracker.models.losses import compute_mask_loss
from edge_tracker.models.masks import MaskHead

Losses = dict[str, Tensor]


class SearchOutput(NamedTuple):
    """The head's maps, and the features that a mask head reads."""

    maps: Tensor
    features: tuple[Tensor, ...] = ()


class Network(nn.Module, ABC):
    """A stateless Siamese network: `search` takes what `encode_template` returns.

    Crops are uint8, of shape (batch, size, size, channels): BGR, then thermal if that is read.
    """

    template_side: int
    search_side: int
    decoder: Decoder
    reads_thermal = False
    template_policy = TemplatePolicy()
    default_tracking = TrackingParameters()

    @abstractmethod
    def encode_template(self, crops: Tensor, box_size: Tensor) -> Tensor:
        """Encode the targets in `crops`, whose boxes are centred and measure `box_size` pixels."""

    @abstractmethod
    def search(self, crops: Tensor, templates: Sequence[Tensor]) -> SearchOutput:
        """Search each crop for its target. There are `template_policy.count` templates."""

    @abstractmethod
    def get_named_groups(self) -> dict[str, list[nn.Module]]:
        """Return the module groups that a training stage can name, other than "heads"."""

    def get_module_groups(self) -> dict[nn.Module, str]:
        """Return each module's group. A module in two groups belongs to the later one."""
        groups: dict[str, list[nn.Module]] = {"heads": [self], **self.get_named_groups()}
        return {x: name for name, roots in groups.items() for root in roots for x in root.modules()}

    def create_decoder(self, search_side: int) -> Decoder:
        if search_side != self.search_side:
            raise InputError(
                f"this network's search_side is fixed at {self.search_side}; got {search_side}"
            )
        return self.decoder

    def load_weights_from(self, source: "Network") -> None:
        self._load_weights(source.state_dict())

    def reparameterise(self) -> None:
        """Rearrange the weights in place for faster inference. Export calls this on a copy."""

    def compute_losses(self, batch: Batch, decoder: Decoder) -> Losses:
        """Return the terms whose sum is minimised, with templates combined as in tracking."""
        crops, box_size = batch.template, batch.template_box_size
        if not len(batch.recent):
            templates = [self._encode_batch(batch, crops, box_size)] * self.template_policy.count
        else:
            crops = torch.cat([crops, batch.recent])
            sizes = torch.cat([box_size, batch.recent_box_size])
            first, recent = templates = list(self._encode_batch(batch, crops, sizes).chunk(2))
            if self.template_policy.count == 1:
                weight = batch.recent_weight.view(-1, *[1] * (first.ndim - 1))
                templates = [first.lerp(recent, weight.to(first.dtype))]
                box_size = box_size.lerp(batch.recent_box_size, batch.recent_weight[:, None])
        output = self._search_batch(batch, templates)
        batch = batch._replace(template_box_size=box_size)
        losses = decoder.compute_losses(output.maps.float(), batch)
        return losses | self._compute_auxiliary_losses(batch, output, templates)

    def _encode_batch(self, batch: Batch, crops: Tensor, box_size: Tensor) -> Tensor:
        return self.encode_template(crops, box_size)

    def _search_batch(self, batch: Batch, templates: Sequence[Tensor]) -> SearchOutput:
        return self.search(batch.search, templates)

    def _compute_auxiliary_losses(
        self, batch: Batch, output: SearchOutput, templates: Sequence[Tensor]
    ) -> Losses:
        return {}

    def _load_weights(self, weights: dict[str, Tensor]) -> None:
        try:
            self.load_state_dict(weights)
        except RuntimeError:
            raise InputError("the model in start_from has another architecture") from None


class MaskNetwork(Network):
    mask_head: MaskHead
    mask_loss_weight: float

    @abstractmethod
    def predict_masks(
        self, output: SearchOutput, templates: Sequence[Tensor], centres: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return coarse and refined mask logits around one cell of each crop, at `centres`."""

    def _compute_auxiliary_losses(
        self, batch: Batch, output: SearchOutput, templates: Sequence[Tensor]
    ) -> Losses:
        # Rows without a mask run too: fixed shapes keep ranks in step and suit a CUDA graph.
        masks = self.predict_masks(output, templates, batch.mask_centre)
        return {"mask": self.mask_loss_weight * compute_mask_loss(*masks, batch)}
