"""Prepares a network's graphs for capture: their FP16 form, and their tensors' shapes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from edge_tracker.backends.device_runner import TensorSpec
from edge_tracker.core import signature
from edge_tracker.models.graphs import GraphModule
from edge_tracker.models.network import Network


def convert_to_fp16(network: Network) -> None:
    """Store the weights as autocast would cast them in every call. Decoding stays in FP32."""
    for module in network.modules():
        if isinstance(module, nn.Conv2d | nn.Linear):
            # Crops arrive with their channels last, which is also what tensor cores read.
            module.to(torch.float16, memory_format=torch.channels_last)  # type: ignore[call-overload]
    network.decoder.register_forward_pre_hook(_leave_autocast)
    network.decoder.register_forward_hook(_resume_autocast)


def run_graph(graph: GraphModule, inputs: Sequence[Tensor], is_fp16: bool) -> Sequence[Tensor]:
    # A cached cast would be freed when the block ends, while a CUDA graph still reads it.
    with torch.autocast(inputs[0].device.type, torch.float16, is_fp16, cache_enabled=False):
        return graph(*inputs)


@torch.inference_mode()
def describe_tensors(
    modules: Mapping[str, GraphModule], graphs: Sequence[str], *, is_fp16: bool
) -> dict[str, dict[str, TensorSpec]]:
    """Run each of `graphs` once, starting with the template graph. Outputs are stored in FP32."""
    network, specs = modules[signature.TEMPLATE_GRAPH].network, {}
    device, channel_count = next(network.parameters()).device, 4 if network.reads_thermal else 3
    tensors = {
        signature.BOX_SIZE: torch.ones(1, 2, device=device),
        signature.PRIOR: torch.ones(1, sum(signature.PRIOR_WIDTHS), device=device),
    }
    for name in graphs:
        size = network.template_side if name == signature.TEMPLATE_GRAPH else network.search_side
        shape, names = (1, size, size, channel_count), modules[name].signature
        inputs, outputs = names.inputs, names.outputs
        tensors[signature.CROP] = torch.zeros(shape, dtype=torch.uint8, device=device)
        values = run_graph(modules[name], [tensors[x] for x in inputs], is_fp16)
        tensors.update(zip(outputs, (value.float() for value in values), strict=True))
        tensors[signature.RECENT_TEMPLATE] = tensors[signature.TEMPLATE]
        specs[name] = {
            x: TensorSpec(
                tuple(tensors[x].shape[1:]),
                np.dtype(np.uint8 if x == signature.CROP else np.float32),
                x in inputs,
            )
            for x in (*inputs, *outputs)
        }
    return specs


def _leave_autocast(decoder: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    maps, *others = inputs
    torch.set_autocast_enabled(maps.device.type, False)
    return maps.float(), *others


def _resume_autocast(decoder: nn.Module, inputs: tuple[Any, ...], outputs: Any) -> None:
    torch.set_autocast_enabled(inputs[0].device.type, True)
