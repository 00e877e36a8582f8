"""A recipe is a TOML file that holds every setting of a run except the data directory."""

from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec.structs import replace

from edge_tracker.core.errors import InputError
from edge_tracker.core.manifest import Architecture, Fraction, PositiveInt, TrackingParameters
from edge_tracker.datasets.annotations import Attribute
from edge_tracker.training.sensor_simulation import Artefact

_RECIPE_DIRECTORY = Path(__file__).parent / "recipes"

_LearningRate = Annotated[float, msgspec.Meta(gt=0, le=1)]
_Weight = Annotated[float, msgspec.Meta(ge=0, le=1e6)]


class DatasetConfig(msgspec.Struct, forbid_unknown_fields=True, frozen=True, kw_only=True):
    format: Literal["clips", "masks", "video-masks", "coco", "yolo", "mot"] = "clips"
    images: str
    labels: str = ""
    thermal: str = ""
    alignment: str = ""
    name: str = ""
    weight: _Weight = 1.0
    parts: Fraction = 0.0
    patches: Fraction = 0.0
    box_jitter: bool = True
    gap: PositiveInt = 30
    least_side: PositiveInt = 2
    exclude: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.format not in ("clips", "mot") and not self.labels:
            raise InputError(f"format={self.format!r} needs `labels`")
        if self.format == "clips" and self.thermal:
            raise InputError(
                f"format='clips' locates thermal frames by layout; remove thermal={self.thermal!r}"
            )


class Stage(msgspec.Struct, forbid_unknown_fields=True, frozen=True):
    """The module groups to train, and the pairs to train them on."""

    steps: PositiveInt
    # A peak learning rate for each module group. Empty means every group, at the recipe's rates.
    train: dict[str, _LearningRate] = {}
    # A weight for each source, by name. Empty means every source, at its own weight.
    data: dict[str, _Weight] = {}
    # The fraction of pairs that have each attribute.
    attributes: dict[Attribute, Fraction] = {}
    negatives: Fraction | None = None
    hidden: Fraction = 0.0
    crowded: Fraction = 0.0
    as_thermal: Fraction = 0.0
    thin: Fraction = 0.0
    # The fraction of pairs that have each artefact.
    artefacts: dict[Artefact, Fraction] = {}
    # The fraction of pairs whose template is blended with a recent one.
    recent_templates: Fraction = 0.0
    # Overrides the architecture's value. The model is exported with the last stage's value.
    search_side: PositiveInt | None = None

    def __post_init__(self) -> None:
        if (total := sum(self.attributes.values())) > 1.000001:
            raise InputError(f"the fractions in `attributes` must sum to at most 1; got {total:g}")


class Recipe(msgspec.Struct, forbid_unknown_fields=True, frozen=True, kw_only=True):
    architecture: Architecture | None = None
    start_from: str = ""
    data: Annotated[tuple[DatasetConfig, ...], msgspec.Meta(min_length=1)]
    steps: PositiveInt | None = None
    stages: tuple[Stage, ...] = ()
    batch: Annotated[int, msgspec.Meta(ge=2)] = 32
    seed: Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)] = 0
    pretrained: bool = True
    optimiser: Literal["muon", "sgd"] = "muon"
    learning_rate: _LearningRate = 3e-3
    trunk_learning_rate: _LearningRate = 8e-4
    decay_to: _LearningRate = 1e-3
    weight_decay: Fraction = 0.03
    mixed_precision: bool | Literal["cuda"] = False
    fixed_norms: Fraction = 0.15
    pairs: Literal["staged", "plain"] = "staged"
    negatives: Fraction = 0.1
    # The fraction of pairs that come from generated scenes.
    rehearsal: Fraction = 0.0
    noise_fusion: Fraction = 0.125
    replay_pairs: Annotated[int, msgspec.Meta(ge=0)] = 0
    validation: tuple[DatasetConfig, ...] = ()
    validate_every: PositiveInt = 1000
    calibration_pairs: Annotated[int, msgspec.Meta(ge=0, le=4096)] = 256
    # Only the parameters that differ from the starting model's.
    tracking: dict[str, int | float] | None = None

    def __post_init__(self) -> None:
        if not self.architecture and not self.start_from:
            raise InputError("`architecture` or `start_from` is required")
        if (self.steps is None) == (not self.stages):
            raise InputError("either `steps` or `stages` is required, but not both")
        if formats := {source.format for source in self.validation} - {"clips"}:
            raise InputError(f"`validation` needs format='clips'; got {formats.pop()!r}")
        self.merge_tracking(TrackingParameters())
        names = [source.name for source in self.data if source.name]
        for index, stage in enumerate(self.list_stages()):
            if unknown := set(stage.data) - set(names):
                raise InputError(f"stages.{index}.data names an unknown source, {unknown.pop()!r}")
            if not any(self.get_source_weights(stage)):
                raise InputError(f"stage {index} has no source with a weight above 0")

    def merge_tracking(self, defaults: TrackingParameters) -> TrackingParameters:
        values = msgspec.structs.asdict(defaults) | (self.tracking or {})
        try:
            return msgspec.convert(values, TrackingParameters)
        except msgspec.ValidationError as error:
            raise InputError(f"`tracking` is not valid: {error}") from None

    def add_alignment(self, path: str) -> "Recipe":
        """Return the recipe with `path` as the alignment of every source that names none."""
        data, validation = (
            tuple(replace(source, alignment=source.alignment or path) for source in sources)
            for sources in (self.data, self.validation)
        )
        return replace(self, data=data, validation=validation)

    def list_stages(self) -> list[Stage]:
        stages = (Stage(self.steps),) if self.steps else self.stages
        return [replace(x, negatives=self.negatives) if x.negatives is None else x for x in stages]

    def list_stage_steps(self) -> list[tuple[Stage, range]]:
        """Return each stage with its range of the run's steps."""
        stages = self.list_stages()
        stops = accumulate(stage.steps for stage in stages)
        return [(x, range(stop - x.steps, stop)) for x, stop in zip(stages, stops, strict=True)]

    def get_source_weights(self, stage: Stage) -> list[float]:
        return [stage.data.get(x.name, 0) if stage.data else x.weight for x in self.data]


def read_recipe(recipe: str | Path, changes: Sequence[tuple[str, Any]] = ()) -> Recipe:
    """Read a bundled recipe by name, or a file, and apply `changes` to its dotted keys."""
    bundled = {path.stem: path for path in sorted(_RECIPE_DIRECTORY.glob("*.toml"))}
    path = bundled.get(str(recipe), Path(recipe))
    if not path.is_file():
        raise InputError(f"{recipe} is neither a file nor a bundled recipe ({', '.join(bundled)})")
    try:
        tables = msgspec.toml.decode(path.read_text(encoding="utf-8-sig"))
        for key, value in changes:
            _set_key(tables, key, value)
        return msgspec.convert(tables, Recipe)
    except (msgspec.MsgspecError, UnicodeError) as error:
        raise InputError(f"{path} is not a valid recipe: {error}") from None


def parse_change(text: str) -> tuple[str, Any]:
    """Parse `KEY=VALUE`. A value that is not valid TOML is a string."""
    key, equals, value = text.partition("=")
    if not equals:
        raise InputError(f"--set takes KEY=VALUE; got {text!r}")
    try:
        return key.strip(), msgspec.toml.decode(f"value = {value}")["value"]
    except msgspec.DecodeError:
        return key.strip(), value.strip()


def _set_key(table: Any, key: str, value: Any) -> None:
    *parents, leaf = key.split(".")
    try:
        for name in parents:
            table = table[int(name)] if isinstance(table, list) else table.setdefault(name, {})
        table[int(leaf) if isinstance(table, list) else leaf] = value
    except (AttributeError, IndexError, TypeError, ValueError):
        raise InputError(f"--set key {key!r} is not a valid path in the recipe") from None
