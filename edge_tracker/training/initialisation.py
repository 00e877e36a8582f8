"""The architecture and the weights that a run starts with."""

import torch
from torch import Tensor

from edge_tracker.core.manifest import Architecture
from edge_tracker.core.model_directory import ModelDirectory
from edge_tracker.models.edge import EdgeNetwork
from edge_tracker.models.registry import NETWORKS, create_network, load_network
from edge_tracker.training.batches import BatchDataset
from edge_tracker.training.pruning import prune_network
from edge_tracker.training.recipe import Recipe

_PRUNING_PAIR_COUNT = 384


def select_architecture(recipe: Recipe, parent: ModelDirectory | None) -> Architecture:
    """Pruned channels cannot be restored, so an edge network inherits `narrow` from `parent`."""
    architecture = recipe.architecture or (parent and parent.manifest.architecture)
    assert architecture
    is_edge = issubclass(NETWORKS.get(architecture.name, object), EdgeNetwork)
    if is_edge and parent and _is_narrow(parent.manifest.architecture):
        return Architecture(architecture.name, {"narrow": True} | architecture.options)
    return architecture


def create_initial_weights(
    recipe: Recipe, architecture: Architecture, parent: ModelDirectory | None, dataset: BatchDataset
) -> dict[str, Tensor]:
    torch.manual_seed(recipe.seed)
    should_prune = (
        parent and _is_narrow(architecture) and not _is_narrow(parent.manifest.architecture)
    )
    network = create_network(
        _remove_narrow_option(architecture) if should_prune else architecture,
        pretrained=recipe.pretrained and not parent,
    )
    if parent:
        network.load_weights_from(load_network(parent))
    if should_prune:
        prune_network(network, dataset.collect_last_batches(_PRUNING_PAIR_COUNT))
    return network.state_dict()


def match_architecture(architecture: Architecture, weights: dict[str, Tensor]) -> Architecture:
    """A checkpoint may be from a release in which its bundled starting model was not narrow."""
    if not _is_narrow(architecture):
        return architecture
    expected = create_network(architecture).state_dict()
    has_same_shapes = all(weights[name].shape == x.shape for name, x in expected.items())
    return architecture if has_same_shapes else _remove_narrow_option(architecture)


def _is_narrow(architecture: Architecture) -> bool:
    return bool(architecture.options.get("narrow"))


def _remove_narrow_option(architecture: Architecture) -> Architecture:
    options = {name: value for name, value in architecture.options.items() if name != "narrow"}
    return Architecture(architecture.name, options)
