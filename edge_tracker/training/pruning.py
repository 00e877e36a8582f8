"""Narrows a trained network's hidden layers, with as little change to its loss as it can."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from edge_tracker.models.backbones import MobileNetBackbone
from edge_tracker.models.batch import Batch
from edge_tracker.models.hidden_layers import HiddenLayer
from edge_tracker.models.network import Network

# Added to the covariance's diagonal, as a fraction of its mean, so that it can be inverted.
_DAMPING = 1e-4


class _Target(NamedTuple):
    """A convolution's output in one call before pruning, and the loss's gradient there."""

    output: Tensor
    gradient: Tensor


def prune_network(network: Network, batches: Sequence[Batch]) -> None:
    """Give `network` the shapes of its `narrow` variant, in place.

    Each layer's consumer is fitted to its original outputs on `batches`, from the inputs that the
    layers pruned so far give it. It therefore corrects their errors too.
    """
    backbones = (x for x in network.eval().modules() if isinstance(x, MobileNetBackbone))
    layers = [layer for backbone in backbones for layer in backbone.list_hidden_layers()]
    all_targets = _record_targets(network, [layer.convolution for layer in layers], batches)
    for layer, targets in zip(layers, all_targets, strict=True):
        convolution = layer.convolution
        with torch.no_grad(), _record_calls([convolution]) as (calls,):
            for batch in batches:
                _compute_loss(network, batch)
        means, covariance = _compute_moments(convolution, [x for x, _ in calls], targets)
        input_count = convolution.weight[0].numel()
        input_covariance, cross_covariance = covariance[:, :input_count].tensor_split([input_count])
        gradients = torch.cat([x.gradient.transpose(0, 1).flatten(1) for x in targets], 1).double()
        fisher = gradients @ gradients.T
        channels, weight = _select_channels(layer, input_covariance, cross_covariance, fisher)
        offset = means[input_count:] - weight @ means[:input_count]
        layer.set_consumer(weight.float(), offset.float())
        layer.keep_channels(channels)


def _compute_loss(network: Network, batch: Batch) -> Tensor:
    losses = network.compute_losses(batch, network.create_decoder(batch.search.shape[1]))
    return torch.stack(list(losses.values())).sum()


@contextmanager
def _record_calls(modules: Sequence[nn.Module]) -> Iterator[list[list[tuple[Tensor, Tensor]]]]:
    """Yield a list for each module, which gets the input and output of each of its calls."""
    calls: dict[nn.Module, list[tuple[Tensor, Tensor]]] = {module: [] for module in modules}

    def record_call(module: nn.Module, inputs: tuple[Tensor], output: Tensor) -> Tensor:
        calls[module].append((inputs[0], output))
        return output.clone()  # An in-place ReLU may follow.

    with ExitStack() as hooks:
        for module in modules:
            hooks.enter_context(module.register_forward_hook(record_call))
        yield list(calls.values())


def _record_targets(
    network: Network, convolutions: Sequence[nn.Module], batches: Sequence[Batch]
) -> list[list[_Target]]:
    all_targets: list[list[_Target]] = [[] for _ in convolutions]
    for batch in batches:
        with _record_calls(convolutions) as all_calls:
            loss = _compute_loss(network, batch)
        gradients = iter(torch.autograd.grad(loss, [y for calls in all_calls for _, y in calls]))
        for targets, calls in zip(all_targets, all_calls, strict=True):
            targets += (_Target(y.detach(), next(gradients)) for _, y in calls)
    return all_targets


def _compute_moments(
    convolution: nn.Conv2d, inputs: Sequence[Tensor], targets: Sequence[_Target]
) -> tuple[Tensor, Tensor]:
    """Return the mean and covariance of a vector of one input patch and its output.

    A position counts in proportion to its gradient, because few cells decide the box.
    """
    products, size = torch.zeros((), dtype=torch.float64), convolution.kernel_size
    for x, (output, gradient) in zip(inputs, targets, strict=True):
        patches = functional.unfold(x, size, padding=size[0] // 2, stride=convolution.stride)
        # The constant first element gives the total weight and the sums.
        vectors = torch.cat([torch.ones_like(patches[:, :1]), patches, output.flatten(2)], 1)
        weights = gradient.flatten(2).norm(dim=1, keepdim=True)
        products = products + (vectors * weights @ vectors.mT).sum(0, dtype=torch.float64)
    moments = products / products[0, 0]
    means = moments[0, 1:]
    return means, moments[1:, 1:] - means.outer(means)


def _select_channels(
    layer: HiddenLayer, covariance: Tensor, cross_covariance: Tensor, fisher: Tensor
) -> tuple[list[int], Tensor]:
    """Return the channels to keep, and the least-squares weights that use only those.

    This is Optimal Brain Surgeon (Hassibi and Stork, 1993), with a channel's taps as one group.
    `fisher` weights the errors of the outputs by their effect on the loss.
    """
    damping = _DAMPING * covariance.diag().mean() * torch.eye(len(covariance))
    inverse = torch.linalg.inv(covariance + damping)
    weight = cross_covariance @ inverse
    channels = list(range(layer.convolution.in_channels))
    taps = torch.arange(len(inverse)).view(len(channels), -1)
    while len(channels) > layer.narrow_width:
        groups = taps[channels]
        blocks, columns = inverse[groups[:, :, None], groups[:, None]], weight.T[groups]
        index = int((columns @ fisher * torch.linalg.solve(blocks, columns)).sum((1, 2)).argmin())
        correction = torch.linalg.solve(blocks[index], inverse[groups[index]])
        weight = weight - weight[:, groups[index]] @ correction
        inverse = inverse - inverse[:, groups[index]] @ correction
        del channels[index]
    return channels, weight
