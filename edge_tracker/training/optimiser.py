"""One stage's learning rates and optimiser: SGD, or Muon (Jordan et al., 2024) with AdamW."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from edge_tracker.core.errors import InputError
from edge_tracker.models.network import Network
from edge_tracker.training.precision import disable_bfloat16_emulation
from edge_tracker.training.recipe import Recipe, Stage

_WARM_UP_FRACTION = 0.02
_MIN_MUON_CHANNELS = 16
_MAX_GRADIENT_NORM = 5.0
_MOMENTUM = 0.9


def get_learning_rates(network: Network, recipe: Recipe, stage: Stage) -> dict[nn.Module, float]:
    """Return the peak learning rate of each module that `stage` trains."""
    names = ["heads", *network.get_named_groups()]
    if unknown := set(stage.train) - set(names):
        raise InputError(f"`train` has no module group {unknown.pop()!r}; try {', '.join(names)}")
    group_rates = dict(stage.train) or {
        name: recipe.trunk_learning_rate if name == "trunk" else recipe.learning_rate
        for name in names
        if name != "stem"
    }
    # A pretrained stem needs no fine-tuning, and its gradients are the most expensive.
    if "trunk" in group_rates and not recipe.pretrained:
        group_rates.setdefault("stem", group_rates["trunk"])
    groups = network.get_module_groups()
    rates = {x: group_rates[groups[x]] for x in network.modules() if groups[x] in group_rates}
    if not any(list(module.parameters(recurse=False)) for module in rates):
        raise InputError(f"`train` selects no parameters: {', '.join(stage.train)}")
    return rates


class Optimiser:
    def __init__(self, module_rates: dict[nn.Module, float], recipe: Recipe) -> None:
        """Optimise the direct parameters of each module in `module_rates`, and enable gradients."""
        rates = {x: rate for module, rate in module_rates.items() for x in module.parameters(False)}
        self._recipe, self._parameters = recipe, list[Tensor](rates)
        self._is_cuda = self._parameters[0].is_cuda
        self._matrices: list[tuple[Tensor, Tensor]] = []
        muon_groups: dict[float, list[Tensor]] = {}
        other_groups: dict[tuple[float, float], list[Tensor]] = {}
        for parameter, rate in rates.items():
            parameter.requires_grad_()
            is_dense = parameter.ndim == 4 and min(parameter.shape[:2]) >= _MIN_MUON_CHANNELS
            if is_dense and recipe.optimiser == "muon":
                # Muon takes matrices only. This one is a view of the channels-last filters.
                matrix = parameter.detach().movedim(1, -1).view(len(parameter), -1)
                self._matrices.append((matrix, parameter))
                muon_groups.setdefault(rate, []).append(matrix)
            else:
                decay = recipe.weight_decay if parameter.ndim > 1 else 0.0
                other_groups.setdefault((rate, decay), []).append(parameter)
        groups = [
            {"params": group, "lr": rate, "peak": rate, "weight_decay": decay}
            for (rate, decay), group in other_groups.items()
        ]
        self._optimisers: list[torch.optim.Optimizer] = []
        if recipe.optimiser == "sgd":
            self._optimisers.append(torch.optim.SGD(groups, momentum=_MOMENTUM))
        elif groups:
            self._optimisers.append(torch.optim.AdamW(groups, fused=True, capturable=self._is_cuda))
        if muon_groups:
            groups = [{"params": x, "lr": rate, "peak": rate} for rate, x in muon_groups.items()]
            decay = recipe.weight_decay
            muon = torch.optim.Muon(groups, weight_decay=decay, adjust_lr_fn="match_rms_adamw")
            self._optimisers.append(muon)

    def step(self, loss: Tensor, rate_factor: Tensor) -> Tensor:
        """Update the parameters at `rate_factor` times their peak rates. Return the gradient norm.

        This never synchronises with the device, so a CUDA graph can capture it.
        """
        torch.autograd.backward(loss)
        norm = nn.utils.clip_grad_norm_(self._parameters, _MAX_GRADIENT_NORM)
        for matrix, parameter in self._matrices:
            grad = parameter.grad
            matrix.grad = None if grad is None else grad.movedim(1, -1).reshape(matrix.shape)
        with torch.no_grad():
            # Muon reads its rate on the host. Every update is linear in the rate, so the step is
            # taken at the peak rate and then scaled.
            previous = torch._foreach_mul(self._parameters, 1.0)
            with disable_bfloat16_emulation(loss.device):
                for optimiser in self._optimisers:
                    optimiser.step()
            torch._foreach_sub_(self._parameters, previous)
            torch._foreach_mul_(self._parameters, rate_factor)
            torch._foreach_add_(self._parameters, previous)
        for parameter in self._parameters:
            parameter.grad = None
        return norm

    def state_dict(self) -> list[dict[str, Any]]:
        return [optimiser.state_dict() for optimiser in self._optimisers]

    def load_state_dict(self, states: list[dict[str, Any]]) -> None:
        for optimiser, state in zip(self._optimisers, states, strict=True):
            optimiser.load_state_dict(state)
            for group in optimiser.param_groups:
                group["lr"] = group["peak"]
                if "capturable" in group:
                    group["capturable"] = self._is_cuda

    def compute_rate_factor(self, progress: float) -> float:
        """Return the fraction of the peak rate. `progress` runs from 0 to 1 over the stage."""
        if self._recipe.optimiser == "sgd":
            return float(self._recipe.decay_to**progress)
        return min(progress / _WARM_UP_FRACTION, (1 + math.cos(math.pi * progress)) / 2)
