"""One factory for every network."""

from typing import Any, get_type_hints

import msgspec
import safetensors.torch

from edge_tracker.core.errors import InputError
from edge_tracker.core.manifest import Architecture
from edge_tracker.core.model_directory import WEIGHTS_FILE, ModelDirectory
from edge_tracker.models.network import Network
from edge_tracker.models.rnsf import Rnsf, SiamFc
from edge_tracker.models.rnsf_edge import RnsfEdge
from edge_tracker.models.siammff import SiamMff
from edge_tracker.models.siammff_edge import SiamMffEdge

NETWORKS: dict[str, type[Network]] = {
    "rnsf-edge": RnsfEdge,
    "siammff-edge": SiamMffEdge,
    "rnsf": Rnsf,
    "siamfc": SiamFc,
    "siammff": SiamMff,
}


def create_network(architecture: Architecture, *, pretrained: bool = False) -> Network:
    """With `pretrained`, download the backbone's ImageNet weights, if it has any."""
    name = architecture.name
    if name not in NETWORKS:
        raise InputError(f"no network is named {name!r}; try {', '.join(NETWORKS)}")
    types = get_type_hints(NETWORKS[name].__init__)
    del types["return"]
    arguments: dict[str, Any] = {"pretrained": pretrained} if types.pop("pretrained", None) else {}
    for option, value in architecture.options.items():
        if option not in types:
            raise InputError(f"{name} has no option {option!r}; try {', '.join(types)}")
        try:
            arguments[option] = msgspec.convert(value, types[option])
        except msgspec.ValidationError as error:
            raise InputError(f"{name}'s option {option} is not valid: {error}") from None
    return NETWORKS[name](**arguments)


def load_network(model: ModelDirectory) -> Network:
    network = create_network(model.manifest.architecture)
    network.load_state_dict(safetensors.torch.load(model.read(WEIGHTS_FILE)))
    return network.eval()
