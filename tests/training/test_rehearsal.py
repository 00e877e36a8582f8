import cv2
import numpy as np
import pytest

torch = pytest.importorskip("torch")

from edge_tracker.models.registry import load_network
from edge_tracker.training.batches import BatchDataset
from edge_tracker.training.distributed import DistributedContext
from edge_tracker.training.images import AnnotatedImage, sample_target
from edge_tracker.training.recipe import read_recipe
from edge_tracker.training.rehearsal import sample_scene
from support.data import write_clip


def test_scene_box_bounds_its_mask():
    scene = sample_scene(np.random.default_rng(0))
    assert scene.box == cv2.boundingRect(scene.mask)
    np.testing.assert_allclose(np.ptp(scene.outline, axis=0), 1, atol=0.1)


@pytest.mark.parametrize("rehearsal", [0, 0.33, 1])
def test_batch_has_requested_fraction_of_generated_scenes(tmp_path, bundled_model, rehearsal):
    frames = [np.zeros((200, 200, 3), np.uint8)] * 2
    write_clip(tmp_path / "black", "otb", frames, frames, np.array([[90, 90, 20, 20]] * 2))
    changes = {"rehearsal": rehearsal, "pairs": "plain", "batch": 32}
    recipe, context = (
        read_recipe("fine-tune", changes.items()),
        DistributedContext(torch.device("cpu")),
    )
    dataset = BatchDataset(recipe, tmp_path, load_network(bundled_model), 0, context)
    templates = dataset[0].template
    assert templates.flatten(1).any(1).float().mean() == pytest.approx(rehearsal, abs=0.15)
    assert torch.equal(dataset[0].template, templates)


@pytest.mark.parametrize("box_jitter", [False, True])
def test_sample_target_changes_box_only_with_box_jitter(box_jitter):
    (source,) = read_recipe("fine-tune", [("data.0.box_jitter", box_jitter)]).data
    image = AnnotatedImage(np.zeros((50, 50, 3), np.uint8), (10, 10, 20, 20))
    template, search = sample_target(source, [image, image], np.random.default_rng(0))
    assert template.box == search.box
    assert (template.box != image.box) == box_jitter
