"""The process group that `torchrun` starts, or a single process without it."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed, nn

from edge_tracker.core.errors import USER_ERRORS

_Result = TypeVar("_Result")
# The other ranks block while the main process validates.
_TIMEOUT = timedelta(hours=6)


@dataclass(frozen=True)
class DistributedContext:
    """Only the main process, of rank 0, writes files, so machines need no shared disk."""

    device: torch.device
    rank: int = 0
    world_size: int = 1

    def run_on_main_process(self, function: Callable[[], _Result]) -> _Result:
        """Call `function` on rank 0, and broadcast its result or its user error."""
        if self.world_size == 1:
            return function()
        try:
            results: list[Any] = [function() if self.rank == 0 else None]
        except USER_ERRORS as error:
            results = [error]
        distributed.broadcast_object_list(results)
        if isinstance(results[0], Exception):
            raise results[0]
        return results[0]

    def reduce_mean(self, tensor: Tensor) -> Tensor:
        if self.world_size > 1:
            distributed.all_reduce(tensor)
        return tensor / self.world_size

    def wrap_module(self, module: nn.Module) -> nn.Module:
        """Return a module that averages the gradients of the currently trainable parameters."""
        if self.world_size == 1:
            return module
        return nn.parallel.DistributedDataParallel(module, find_unused_parameters=True)


@contextmanager
def init_distributed() -> Iterator[DistributedContext]:
    device = torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
        torch.cuda.set_device(device)
    if not distributed.is_available() or not distributed.is_torchelastic_launched():
        yield DistributedContext(device)
        return
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=_TIMEOUT)
    try:
        yield DistributedContext(device, distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()
