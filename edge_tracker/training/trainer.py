"""The training loop."""

import math
import time
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader
from tqdm import tqdm

from edge_tracker.core.errors import InputError
from edge_tracker.models.batch import Batch
from edge_tracker.models.network import Losses, Network
from edge_tracker.training.batches import BatchDataset
from edge_tracker.training.checkpoint import TrainingState
from edge_tracker.training.distributed import DistributedContext
from edge_tracker.training.optimiser import Optimiser, get_learning_rates
from edge_tracker.training.precision import prepare_precision
from edge_tracker.training.recipe import Stage
from edge_tracker.training.replay import CapturedStep, open_replay_buffer

_MAX_CHECKPOINT_INTERVAL, _MIN_CURVE_POINTS = 250, 20
# With a replay buffer, 250 steps can take less time than a checkpoint does.
_MIN_REPLAY_CHECKPOINT_SECONDS = 60
_GRADIENT_NORM = "gradient_norm"


class _LossModule(nn.Module):
    """DistributedDataParallel synchronises only `forward`, so this computes the losses in it."""

    def __init__(self, network: Network, search_size: int, use_bfloat16: bool) -> None:
        super().__init__()
        self.network, self._use_bfloat16 = network, use_bfloat16
        self.decoder = network.create_decoder(search_size)

    def forward(self, batch: Batch) -> Losses:
        with torch.autocast(batch.search.device.type, torch.bfloat16, enabled=self._use_bfloat16):
            return self.network.compute_losses(batch, self.decoder)


@dataclass
class Trainer:
    """Advances `state` to its recipe's last step."""

    network: Network
    state: TrainingState
    dataset: BatchDataset
    context: DistributedContext
    worker_count: int
    # Only the main process calls these two.
    validate_network: Callable[[Network], float] | None
    save_state: Callable[[TrainingState], None]

    def fit(self, time_limit_seconds: float = math.inf) -> None:
        """Steps are skipped as needed for the schedule to end within `time_limit_seconds`."""
        self._time_limit_seconds = time_limit_seconds
        state, recipe, device = self.state, self.state.recipe, self.context.device
        stages = recipe.list_stage_steps()
        # A misspelled module group in a late stage must fail now, not after hours of training.
        rates = [get_learning_rates(self.network, recipe, stage) for stage, _ in stages]
        self.network.load_state_dict(state.network)
        self.network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._use_bfloat16 = prepare_precision(self.network, recipe, device)
        self._step_count, self._start_time = stages[-1][1].stop, time.monotonic() - state.seconds
        if recipe.start_from and not state.history and (scores := self._run_validation()):
            state.history.append({"step": 0, **scores})
        is_quiet = self.context.rank != 0
        with tqdm(
            total=self._step_count, initial=state.step, unit="step", mininterval=1, disable=is_quiet
        ) as self._progress_bar:
            for index, (stage, steps) in enumerate(stages):
                if state.step < steps.stop:
                    self._progress_bar.set_description(f"stage {index}", refresh=False)
                    self._fit_stage(stage, steps, rates[index])

    def _fit_stage(self, stage: Stage, steps: range, rates: dict[nn.Module, float]) -> None:
        state, network, recipe = self.state, self.network, self.state.recipe
        network.requires_grad_(False)
        optimiser = Optimiser(rates, recipe)
        if state.step > steps.start:
            optimiser.load_state_dict(state.optimiser)
        else:
            state.best = None
        module = _LossModule(network, stage.search_side or network.search_side, self._use_bfloat16)
        compute_losses = self.context.wrap_module(module.to(self.context.device))
        rate_factor = torch.zeros((), device=self.context.device)

        def run_step(batch: Batch) -> Losses:
            losses = compute_losses(batch)
            norm = optimiser.step(torch.stack(list(losses.values())).sum(), rate_factor)
            return {name: loss.detach() for name, loss in losses.items()} | {_GRADIENT_NORM: norm}

        norms = [module for module in network.modules() if isinstance(module, nn.BatchNorm2d)]
        interval = min(_MAX_CHECKPOINT_INTERVAL, math.ceil(self._step_count / _MIN_CURVE_POINTS))
        min_seconds = _MIN_REPLAY_CHECKPOINT_SECONDS if recipe.replay_pairs else 0
        pending_losses = []
        with closing(self._generate_steps(run_step, steps.stop, norms)) as step_losses:
            while state.step < steps.stop:
                last_step, index = state.step, state.step - steps.start
                # Templates and searches have different batch statistics, but tracking uses the
                # running statistics for both. The end of a stage trains with those frozen.
                for norm in norms:
                    norm.training = norm in rates and index < stage.steps * (1 - recipe.fixed_norms)
                rate_factor.fill_(optimiser.compute_rate_factor((index + 0.5) / stage.steps))
                losses = next(step_losses)
                pending_losses.append(torch.stack(list(losses.values())))
                seconds = self._advance_schedule(steps.stop)
                should_validate = state.step == steps.stop or (
                    self.validate_network is not None
                    and state.step // recipe.validate_every > last_step // recipe.validate_every
                )
                is_due = state.step // interval > last_step // interval
                if should_validate or (is_due and seconds - state.seconds >= min_seconds):
                    means = self.context.reduce_mean(torch.stack(pending_losses).mean(0)).tolist()
                    pending_losses.clear()
                    row = dict(zip(losses, means, strict=True))
                    self._save_checkpoint(row, optimiser, should_validate)

    def _generate_steps(
        self, run_step: Callable[[Batch], Losses], stop_step: int, norms: list[nn.BatchNorm2d]
    ) -> Generator[Losses, None, None]:
        """Run one step for each item, and yield its losses."""
        state, recipe, device = self.state, self.state.recipe, self.context.device
        is_cuda, steps = device.type == "cuda", range(state.step, stop_step)
        loader = DataLoader(
            self.dataset, None, sampler=steps, num_workers=self.worker_count, pin_memory=is_cuda
        )
        if not recipe.replay_pairs:
            for fields in loader:
                seed = np.random.SeedSequence((recipe.seed, self.context.rank, state.step))
                torch.manual_seed(int(seed.generate_state(1)[0]))
                state.distinct_pair_count += recipe.batch
                yield run_step(Batch(*(tensor.to(device, non_blocking=True) for tensor in fields)))
            return
        slot_count = math.ceil(recipe.replay_pairs / recipe.batch)
        with open_replay_buffer(loader, slot_count, device) as buffer:

            def run_sampled_step() -> Losses:
                return run_step(buffer.sample_batch())

            while True:
                # A CUDA graph fixes the mode that each BatchNorm had at its capture.
                modes = [norm.training for norm in norms]
                launch_step = CapturedStep(run_sampled_step) if is_cuda else run_sampled_step
                while modes == [norm.training for norm in norms]:
                    state.distinct_pair_count += buffer.refill() * recipe.batch
                    yield launch_step()

    def _advance_schedule(self, stop_step: int) -> float:
        """Advance by one step, or more if the time limit requires. Return the elapsed seconds."""
        state, seconds = self.state, time.monotonic() - self._start_time
        due_step = int(self._step_count * seconds / self._time_limit_seconds)
        step_count = min(max(state.step + 1, due_step), stop_step) - state.step
        state.step += step_count
        state.skipped_step_count += step_count - 1
        self._progress_bar.update(step_count)
        return seconds

    def _save_checkpoint(self, row: dict[str, float], optimiser: Optimiser, validate: bool) -> None:
        state, weights = self.state, self.network.state_dict()
        if not math.isfinite(norm := row.pop(_GRADIENT_NORM)):
            raise InputError(
                f"training diverged by step {state.step}, with gradient norm {norm}; "
                "lower the learning rates, and use a new --output"
            )
        state.network = {name: tensor.to("cpu", copy=True) for name, tensor in weights.items()}
        state.optimiser = optimiser.state_dict()
        row |= self._run_validation() if validate else {}
        if "success" in row and (state.best is None or row["success"] > state.best[1]):
            state.best = state.step, row["success"], state.network
        self._progress_bar.set_postfix(row)
        state.history.append({"step": state.step, **row})
        state.seconds = time.monotonic() - self._start_time
        self.context.run_on_main_process(lambda: self.save_state(state))

    def _run_validation(self) -> dict[str, float]:
        if (validate := self.validate_network) is None:
            return {}
        return {"success": self.context.run_on_main_process(lambda: validate(self.network))}
