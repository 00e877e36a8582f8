"""A run's checkpoint and curves. A checkpoint holds only data, so loading it runs no code."""

import csv
import os
import pickle
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import torch
from matplotlib.figure import Figure
from msgspec.structs import replace
from torch import Tensor

from edge_tracker.core.errors import InputError
from edge_tracker.core.files import write_atomically
from edge_tracker.training.recipe import Recipe

FORMAT = 4

# The weights do not depend on these recipe keys, so they may change when a run resumes.
_MUTABLE_KEYS = ("tracking", "validate_every", "calibration_pairs", "replay_pairs")
_SCHEDULE_KEYS = ("steps", "stages", "data")
# Format 1 has none of these, and formats 2 and 3 have only `best`.
_OPTIONAL_FIELDS = ("best", "fingerprints", "skipped_step_count", "distinct_pair_count")


class StaleCheckpointError(InputError):
    """The checkpoint cannot be resumed with this recipe and data."""


@dataclass
class TrainingState:
    recipe: Recipe
    network: dict[str, Tensor]
    optimiser: list[dict[str, Any]] = field(default_factory=list)
    step: int = 0
    seconds: float = 0.0
    # The step, each loss's mean since the previous row, and any validation score.
    history: list[dict[str, float]] = field(default_factory=list)
    # The step, validation score and weights of the last stage's best network.
    best: tuple[int, float, dict[str, Tensor]] | None = None
    # The checksum of each input, keyed by its description.
    fingerprints: dict[str, str] = field(default_factory=dict)
    skipped_step_count: int = 0
    distinct_pair_count: int = 0

    def save(self, path: Path) -> None:
        fields = {
            "format": FORMAT,
            "recipe": msgspec.to_builtins(self.recipe),
            "network": self.network,
            "optimiser": self.optimiser,
            "progress": (self.step, self.seconds, self.history),
            **{name: getattr(self, name) for name in _OPTIONAL_FIELDS},
        }
        with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
            torch.save(fields, file)
            file.flush()
            os.fsync(file.fileno())

    @classmethod
    def load(cls, path: Path, recipe: Recipe, fingerprints: dict[str, str]) -> "TrainingState":
        """Read a checkpoint, and verify that it can resume with `recipe` and `fingerprints`."""
        try:
            fields = torch.load(path, map_location="cpu", weights_only=True)
            is_supported = fields["format"] <= FORMAT
            saved_recipe = msgspec.convert(fields["recipe"], Recipe) if is_supported else None
        except (RuntimeError, ValueError, EOFError, OSError, pickle.UnpicklingError):
            raise StaleCheckpointError(f"{path} is damaged; pass --overwrite to restart") from None
        if saved_recipe is None:
            raise InputError(f"{path} has newer format {fields['format']}; upgrade edge-tracker")
        if changed_keys := _list_changed_keys(saved_recipe, recipe):
            raise StaleCheckpointError(
                f"{path} is from a recipe with other values for {', '.join(changed_keys)}; "
                "restore them, choose another --output, or pass --overwrite to restart"
            )
        step, seconds, history = fields["progress"]
        extras = {name: fields[name] for name in _OPTIONAL_FIELDS if name in fields}
        extras.setdefault("distinct_pair_count", step * recipe.batch)
        for name, fingerprint in fingerprints.items():
            if extras.setdefault("fingerprints", {}).setdefault(name, fingerprint) != fingerprint:
                raise StaleCheckpointError(
                    f"{path} is from a run in which {name} had other content; restore it, choose "
                    "another --output, or pass --overwrite to restart"
                )
        return cls(recipe, fields["network"], fields["optimiser"], step, seconds, history, **extras)

    def write_curves(self, csv_path: Path, plot_path: Path) -> None:
        columns = list(dict.fromkeys(name for row in self.history for name in row))
        with write_atomically(csv_path) as path, path.open("w", newline="") as file:
            writer = csv.DictWriter(file, columns)
            writer.writeheader()
            writer.writerows(self.history)

        figure = Figure((3.2 * (len(columns) - 1), 3), layout="constrained")
        for index, name in enumerate(columns[1:], 1):
            title = "validation success" if name == "success" else f"{name} loss"
            axes = figure.add_subplot(1, len(columns) - 1, index, title=title, xlabel="step")
            rows = [row for row in self.history if name in row]
            axes.plot([row["step"] for row in rows], [row[name] for row in rows], ".-")
        with write_atomically(plot_path) as path:
            figure.savefig(path)


def _list_changed_keys(saved: Recipe, recipe: Recipe) -> list[str]:
    """Return the keys that differ. Appended stages and their sources do not count."""
    keys = (key for key in Recipe.__struct_fields__ if key not in _MUTABLE_KEYS + _SCHEDULE_KEYS)
    changed_keys = [key for key in keys if getattr(saved, key) != getattr(recipe, key)]
    (saved_stages, saved_sources), (stages, sources) = map(_normalise_schedule, (saved, recipe))
    if stages[: len(saved_stages)] != saved_stages:
        changed_keys.append("steps" if recipe.steps else "stages")
    if sources[: len(saved_sources)] != saved_sources:
        changed_keys.append("data")
    return changed_keys


def _normalise_schedule(recipe: Recipe) -> tuple[list[Any], list[Any]]:
    """Return the stages and each stage's weighted sources, with the sources' names removed."""
    stages = recipe.list_stages()
    sources = [replace(source, name="", weight=0) for source in recipe.data]
    weighted_sources = [
        [pair for pair in zip(sources, recipe.get_source_weights(stage), strict=True) if pair[1]]
        for stage in stages
    ]
    return [replace(stage, data={}) for stage in stages], weighted_sources
