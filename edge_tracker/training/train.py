"""Trains a network from a recipe, and exports it as a model directory."""

import logging
import math
from contextlib import ExitStack
from importlib.metadata import version
from pathlib import Path
from typing import Any

import cv2
import msgspec
import torch

from edge_tracker.calib.samples import SampleBatch
from edge_tracker.core.errors import InputError
from edge_tracker.core.manifest import FORMAT_3_TRACKING, Architecture, TrackingParameters
from edge_tracker.core.model_directory import (
    WEIGHTS_FILE,
    ModelDirectory,
    check_model_output,
    find_bundled_models,
)
from edge_tracker.core.outputs import check_outputs, claim_outputs
from edge_tracker.export.torch_export import create_manifest, export_model
from edge_tracker.models.batch import Batch
from edge_tracker.models.registry import create_network
from edge_tracker.training.batches import BatchDataset
from edge_tracker.training.checkpoint import StaleCheckpointError, TrainingState
from edge_tracker.training.distributed import init_distributed
from edge_tracker.training.initialisation import (
    create_initial_weights,
    match_architecture,
    select_architecture,
)
from edge_tracker.training.recipe import Recipe
from edge_tracker.training.trainer import Trainer
from edge_tracker.training.validation import Validator

_log = logging.getLogger(__name__)


def train_model(
    recipe: Recipe,
    data_directory: Path,
    output: Path,
    *,
    worker_count: int = 0,
    thread_count: int | None = None,
    overwrite: bool = False,
    time_limit_seconds: float = math.inf,
) -> ModelDirectory | None:
    """Train and export. An interrupted run resumes from the checkpoint next to `output`.

    Under `torchrun`, only the main process writes the model directory and returns it.
    """
    if not time_limit_seconds > 0:
        raise InputError(f"--time-limit must be positive; got {time_limit_seconds / 60:g}")
    if thread_count:
        torch.set_num_threads(thread_count)
    cv2.setNumThreads(1)  # The crops are too small to gain from threads.
    suffixes = "checkpoint.pt", "curves.csv", "curves.png"
    checkpoint_path, *curve_paths = (Path(f"{output.resolve()}.{suffix}") for suffix in suffixes)

    def save_state(state: TrainingState) -> None:
        state.save(checkpoint_path)
        state.write_curves(*curve_paths)

    with init_distributed() as context, ExitStack() as claims:
        if context.world_size > 1 and (recipe.replay_pairs or time_limit_seconds < math.inf):
            raise InputError(
                f"replay_pairs and --time-limit need a single process; got {context.world_size} "
                "processes, so pass --set replay_pairs=0 and no --time-limit"
            )
        parent = context.run_on_main_process(
            lambda: ModelDirectory.open(recipe.start_from) if recipe.start_from else None
        )
        architecture = select_architecture(recipe, parent)
        network = create_network(architecture)
        default_tracking = parent.manifest.tracking if parent else network.default_tracking
        tracking = recipe.merge_tracking(default_tracking)
        dataset = BatchDataset(recipe, data_directory, network, worker_count, context)
        dataset[0]  # An unreadable image must raise its error in this process, not in a worker.
        # The model is validated and exported with the last stage's search size.
        search_size, last_architecture = recipe.list_stages()[-1].search_side, architecture
        if search_size and search_size != network.search_side:
            options = {**architecture.options, "search_side": search_size}
            last_architecture = Architecture(architecture.name, options)
        provenance = {"started_from": parent.get_graph_checksums()} if parent else {}
        manifest = create_manifest(
            create_network(last_architecture), last_architecture, tracking, provenance
        )
        validator = Validator(recipe, data_directory, manifest) if recipe.validation else None
        fingerprints = _collect_fingerprints(recipe, dataset, validator, parent)

        def initialise_weights() -> dict[str, torch.Tensor]:
            return create_initial_weights(recipe, last_architecture, parent, dataset)

        def open_state() -> TrainingState:
            saved = _load_checkpoint(checkpoint_path, recipe, fingerprints, overwrite=overwrite)
            _check_output(output, saved, parent, overwrite=overwrite)
            # A matching checkpoint proves that the existing curves belong to this run.
            is_replaceable = overwrite or saved is not None
            claims.enter_context(claim_outputs("train", curve_paths, overwrite=is_replaceable))
            return saved or TrainingState(recipe, initialise_weights(), fingerprints=fingerprints)

        state = context.run_on_main_process(open_state)
        network = create_network(match_architecture(architecture, state.network))
        trainer = Trainer(network, state, dataset, context, worker_count, validator, save_state)
        trainer.fit(time_limit_seconds)
    if context.rank != 0:
        return None

    initial_success = state.history[0]["success"] if state.history[0]["step"] == 0 else None
    if state.best and initial_success is not None and initial_success >= state.best[1]:
        state.best = 0, initial_success, initialise_weights()
    weights = state.best[2] if state.best else state.network
    architecture = match_architecture(last_architecture, weights)
    exported_network = create_network(architecture)
    exported_network.load_state_dict(weights)
    provenance |= _create_provenance(state, initial_success)
    manifest = msgspec.structs.replace(manifest, architecture=architecture, provenance=provenance)
    samples = _create_samples(dataset.collect_last_batches(recipe.calibration_pairs))
    # Another model may have been written to `output` during the run.
    _check_output(output, state, parent, overwrite=overwrite)
    int8 = recipe.calibration_pairs > 0
    return export_model(exported_network, output, samples, manifest, for_int8=int8, parent=parent)


def _collect_fingerprints(
    recipe: Recipe,
    dataset: BatchDataset,
    validator: Validator | None,
    parent: ModelDirectory | None,
) -> dict[str, str]:
    """Return each input's checksum. Checkpoints store the keys, and error messages quote them."""
    fingerprints = {
        f"data.{index} ({source.images!r} under --data)": dataset.samplers[index].fingerprint
        for index, source in enumerate(recipe.data)
    }
    if validator:
        fingerprints["the validation data"] = validator.fingerprint
    # A release may change a bundled model, and a run must still resume afterwards.
    if parent and recipe.start_from not in find_bundled_models():
        fingerprints["the starting model"] = parent.manifest.files.get(WEIGHTS_FILE, "")
    return fingerprints


def _load_checkpoint(
    path: Path, recipe: Recipe, fingerprints: dict[str, str], *, overwrite: bool
) -> TrainingState | None:
    """Return the state to resume from, or None if a new run must start."""
    if not path.exists():
        return None
    try:
        state = TrainingState.load(path, recipe, fingerprints)
    except StaleCheckpointError:
        if overwrite:
            return None
        raise
    _log.warning("Resuming from %s at step %d.", path, state.step)
    return state


def _check_output(
    output: Path, state: TrainingState | None, parent: ModelDirectory | None, *, overwrite: bool
) -> None:
    def is_unedited_export(model: ModelDirectory) -> bool:
        # The losses identify a run, and models and checkpoints of every format store them.
        provenance, tracking = model.manifest.provenance, model.manifest.tracking
        if not state or model.manifest.built or provenance.get("final_losses") not in state.history:
            return False
        try:
            recipes = msgspec.convert(provenance["recipe"], Recipe), state.recipe
        except msgspec.ValidationError:
            return False
        # An edit to model.json would be lost, unless the recipe now has it too.
        defaults = FORMAT_3_TRACKING, TrackingParameters()
        bases = [parent.manifest.tracking] if parent else defaults
        return any(recipe.merge_tracking(x) == tracking for recipe in recipes for x in bases)

    check_outputs("train", [output], inputs=[parent.path] if parent else [], overwrite=True)
    check_model_output("train", output, is_managed=is_unedited_export, overwrite=overwrite)


def _create_samples(batches: list[Batch]) -> SampleBatch:
    fields = zip(*((x.template, x.template_box_size, x.search) for x in batches), strict=True)
    template, box_size, search = (torch.cat(field).numpy() for field in fields)
    return SampleBatch(template, box_size, search)


def _create_provenance(state: TrainingState, initial_success: float | None) -> dict[str, Any]:
    provenance: dict[str, Any] = {
        "edge_tracker": version("edge-tracker"),
        "torch": version("torch"),
        "training_seconds": round(state.seconds),
        "trained_pairs": (state.step - state.skipped_step_count) * state.recipe.batch,
        "distinct_pairs": state.distinct_pair_count,
        "final_losses": state.history[-1],
        "recipe": msgspec.to_builtins(state.recipe),
    }
    if state.best:
        step, success, _ = state.best
        provenance["validation"] = {"before": initial_success, "step": step, "best": success}
    return provenance
