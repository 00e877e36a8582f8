"""RNSF's noise feature fusion: in training, the first few crops each have a noisy copy."""

from abc import abstractmethod
from collections.abc import Sequence

import torch
from torch import Tensor

from edge_tracker.models.batch import Batch
from edge_tracker.models.network import Network, SearchOutput


class NoiseFusionNetwork(Network):
    """The last `noisy_count` crops are noisy copies of the first, for `fuse_features` to merge."""

    @abstractmethod
    def encode_template(self, crops: Tensor, box_size: Tensor, noisy_count: int = 0) -> Tensor: ...

    @abstractmethod
    def search(
        self, crops: Tensor, templates: Sequence[Tensor], noisy_count: int = 0
    ) -> SearchOutput: ...

    def _encode_batch(self, batch: Batch, crops: Tensor, box_size: Tensor) -> Tensor:
        crops = torch.cat([crops, batch.noisy_template])
        return self.encode_template(crops, box_size, len(batch.noisy_template))

    def _search_batch(self, batch: Batch, templates: Sequence[Tensor]) -> SearchOutput:
        crops = torch.cat([batch.search, batch.noisy_search])
        return self.search(crops, templates, len(batch.noisy_search))


def fuse_features(features: Tensor, noisy_count: int) -> Tensor:
    if not noisy_count:
        return features
    clean, rest, noisy = features.split([noisy_count, len(features) - 2 * noisy_count, noisy_count])
    # The paper sums. The mean keeps the scale that tracking, which adds no noise, produces.
    return torch.cat([(clean + noisy) / 2, rest])
