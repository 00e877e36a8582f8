"""Mixed precision with bfloat16, which has the range of FP32 and so needs no loss scaling."""

from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from edge_tracker.training.recipe import Recipe


def prepare_precision(network: nn.Module, recipe: Recipe, device: torch.device) -> bool:
    """Return whether to train in bfloat16, and if so exempt the layers that it slows down."""
    if recipe.mixed_precision not in (True, device.type) or not _has_bfloat16(device):
        return False
    # On a CPU, the bfloat16 gradient of a depthwise filter wider than 3 is many times slower.
    for module in network.modules() if device.type == "cpu" else ():
        if isinstance(module, nn.Conv2d) and _is_wide_depthwise(module):
            module.forward = partial(_convolve_in_float32, module)  # type: ignore[method-assign]
    return True


def disable_bfloat16_emulation(device: torch.device) -> AbstractContextManager[object]:
    """Keep torch's Muon, which always casts to bfloat16, in FP32 on a device without bfloat16."""
    return nullcontext() if _has_bfloat16(device) else _Float32Mode()


class _Float32Mode(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        # Which of the two calls Muon makes depends on torch's version.
        if func is Tensor.bfloat16 or (func is Tensor.to and kwargs.get("dtype") == torch.bfloat16):
            return args[0].clone()
        return func(*args, **kwargs)


def _has_bfloat16(device: torch.device) -> bool:
    """Detect native support only: emulation is about ten times slower than FP32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(False)
    return torch.cpu._is_avx512_bf16_supported()


def _is_wide_depthwise(convolution: nn.Conv2d) -> bool:
    return convolution.groups == convolution.in_channels > 1 and convolution.kernel_size[0] > 3


def _convolve_in_float32(convolution: nn.Conv2d, features: Tensor) -> Tensor:
    with torch.autocast("cpu", enabled=False):
        return nn.Conv2d.forward(convolution, features.float()).to(features.dtype)
