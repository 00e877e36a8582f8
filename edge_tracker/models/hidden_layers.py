"""Layers whose width can change without changing any other layer's."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor, nn


class HiddenLayer(NamedTuple):
    """Channels that only `consumer` reads. It is a convolution, with a bias or with a norm."""

    # Every convolution and norm in these has one output for each channel.
    producers: Sequence[nn.Module]
    consumer: nn.Module
    # The channel count after pruning.
    narrow_width: int

    @property
    def convolution(self) -> nn.Conv2d:
        return next(x for x in self.consumer.modules() if isinstance(x, nn.Conv2d))

    def set_consumer(self, weight: Tensor, offset: Tensor) -> None:
        """Make the consumer's convolution compute `weight` times its input, plus `offset`."""
        convolution = self.convolution
        convolution.weight.data = weight.reshape(convolution.weight.shape)
        if convolution.bias is not None:
            convolution.bias.data = offset
        else:
            norm = next(x for x in self.consumer.modules() if isinstance(x, nn.BatchNorm2d))
            norm.get_buffer("running_mean").sub_(offset)

    def keep_channels(self, channels: Sequence[int]) -> None:
        indices, width = list(channels), len(channels)
        for module in (x for producer in self.producers for x in producer.modules()):
            for tensor in (*module.parameters(recurse=False), *module.buffers(recurse=False)):
                if tensor.ndim:
                    tensor.data = tensor.data[indices]
            if isinstance(module, nn.BatchNorm2d):
                module.num_features = width
            elif isinstance(module, nn.Conv2d):
                module.out_channels = width
                if module.groups > 1:
                    module.in_channels = module.groups = width
        convolution = self.convolution
        convolution.weight.data = convolution.weight.data[:, indices]
        convolution.in_channels = width
