import pytest

torch = pytest.importorskip("torch")

from edge_tracker.training.recipe import read_recipe
from edge_tracker.training.train import train_model
from support.data import write_blobs

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("replay_pairs", [0, 256], ids=["eager", "CUDA graph"])
def test_training_lowers_box_loss_and_exports(tmp_path, replay_pairs):
    changes = {
        "architecture.options": {"template_side": 64, "search_side": 96, "head_blocks": 1},
        "data": [{"format": "masks", "images": "images", "labels": "masks"}],
        "start_from": "",
        "pretrained": False,
        "stages": [{"steps": 100, "recent_templates": 0.5}],
        "pairs": "plain",
        "batch": 16,
        "replay_pairs": replay_pairs,
        "calibration_pairs": 0,
    }
    recipe = read_recipe("rnsf-edge", changes.items())
    model = train_model(recipe, write_blobs(tmp_path), tmp_path / "model", worker_count=2)
    # It starts at about 0.9.
    assert model.manifest.provenance["final_losses"]["box"] < 0.5
