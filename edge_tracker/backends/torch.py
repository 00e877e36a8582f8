"""Eager PyTorch, for a CPU, for validation and as a reference. `torch_cuda` tracks on a GPU."""

import torch

from edge_tracker.backends.runner import Runners
from edge_tracker.core.signature import Arrays
from edge_tracker.models.graphs import GraphModule, create_graph_modules
from edge_tracker.models.network import Network


class TorchRunner:
    def __init__(self, graph: GraphModule, device: str) -> None:
        self._signature, self._device = graph.signature, device
        self._graph: torch.nn.Module = graph.to(device)

    def run(self, inputs: Arrays) -> Arrays:
        tensors = [torch.tensor(inputs[x], device=self._device) for x in self._signature.inputs]
        with torch.inference_mode():
            outputs = [output.cpu().numpy() for output in self._graph(*tensors)]
        return dict(zip(self._signature.outputs, outputs, strict=True))

    def close(self) -> None:
        self._graph = torch.nn.Module()


def open_network(network: Network, *, thread_count: int | None = None, device: str = "") -> Runners:
    if thread_count:
        torch.set_num_threads(thread_count)
    device = device or ("cuda" if torch.cuda.is_available() else "cpu")
    graphs = create_graph_modules(network)
    return {name: TorchRunner(graph, device) for name, graph in graphs.items()}
