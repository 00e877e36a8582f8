"""Wraps a network as the graphs that every backend runs."""

import torch
from torch import Tensor, nn

from edge_tracker.core import signature
from edge_tracker.core.signature import GraphSignature, Prior
from edge_tracker.models.network import MaskNetwork, Network


class GraphModule(nn.Module):
    """`forward` takes and returns tensors in the order of `signature`."""

    def __init__(self, network: Network, graph_signature: GraphSignature) -> None:
        super().__init__()
        self.network, self.signature = network, graph_signature


class _TemplateGraph(GraphModule):
    def forward(self, crop: Tensor, box_size: Tensor) -> tuple[Tensor]:
        return (self.network.encode_template(crop, box_size),)


class _SearchGraph(GraphModule):
    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        crop, *templates, packed_prior = inputs
        output = self.network.search(crop, templates)
        prior = Prior(*packed_prior.split(signature.PRIOR_WIDTHS, 1))
        result, centre = self.network.decoder(output.maps, prior)
        if signature.MASK not in self.signature.outputs:
            return result, output.maps
        assert isinstance(self.network, MaskNetwork)
        _, logits = self.network.predict_masks(output, templates, centre)
        return result, output.maps, torch.sigmoid(logits), centre


def describe_graphs(network: Network) -> dict[str, GraphSignature]:
    has_masks = isinstance(network, MaskNetwork)
    return signature.create_signatures(network.template_policy.count, has_masks=has_masks)


def create_graph_modules(network: Network) -> dict[str, GraphModule]:
    graph_classes = {signature.TEMPLATE_GRAPH: _TemplateGraph}
    return {
        name: graph_classes.get(name, _SearchGraph)(network, graph_signature).eval()
        for name, graph_signature in describe_graphs(network).items()
    }
