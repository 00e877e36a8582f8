from pathlib import Path

import msgspec
import pytest

pytest.importorskip("torch")

from edge_tracker import training
from edge_tracker.core.manifest import TrackingParameters
from edge_tracker.core.model_directory import ModelDirectory, find_bundled_models
from edge_tracker.models.registry import create_network
from edge_tracker.training.recipe import read_recipe


@pytest.mark.parametrize("name", find_bundled_models())
def test_bundled_recipe_matches_bundled_model_provenance(name):
    manifest = ModelDirectory.open(name).manifest
    recipe = read_recipe(f"{name}-narrow" if manifest.architecture.options.get("narrow") else name)
    stored_recipe = msgspec.convert(manifest.provenance["recipe"], type(recipe))
    assert msgspec.structs.replace(stored_recipe, tracking=recipe.tracking) == recipe
    # A narrow model inherits the constants of the full-width one.
    inherited = read_recipe(name).merge_tracking(TrackingParameters())
    assert manifest.tracking == stored_recipe.merge_tracking(inherited)
    assert manifest.tracking == recipe.merge_tracking(inherited)


@pytest.mark.parametrize(
    "path", sorted(Path(training.__file__).parent.glob("recipes/*")), ids=lambda path: path.stem
)
def test_bundled_recipe_names_existing_module_groups(path):
    recipe = read_recipe(path.stem)
    architecture = (
        recipe.architecture or ModelDirectory.open(recipe.start_from).manifest.architecture
    )
    groups = {"heads", *create_network(architecture).get_named_groups()}
    assert all(set(stage.train) <= groups for stage in recipe.list_stages())
