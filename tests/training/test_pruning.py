"""Pruning a network, and starting or resuming a run from a model of the other width."""

import pytest

torch = pytest.importorskip("torch")

from edge_tracker.core.errors import InputError
from edge_tracker.core.manifest import Architecture
from edge_tracker.core.model_directory import WEIGHTS_FILE
from edge_tracker.models.backbones import MobileNetBackbone
from edge_tracker.models.registry import create_network, load_network
from edge_tracker.training import train
from edge_tracker.training.batches import BatchDataset
from edge_tracker.training.checkpoint import TrainingState
from edge_tracker.training.distributed import init_distributed
from edge_tracker.training.pruning import prune_network
from edge_tracker.training.recipe import read_recipe
from support.data import create_blob_sequence, format_rows, write_blobs, write_file, write_video

OPTIONS = {"template_side": 64, "search_side": 80, "channels": 32, "head_blocks": 1}


def create_recipe(name="rnsf-edge", options=None, **changes):
    settings = {
        "architecture": {"name": name, "options": OPTIONS | (options or {})},
        "data": [{"format": "masks", "images": "images", "labels": "masks"}],
        "stages": [{"steps": 1}],
        "batch": 4,
        "pretrained": False,
        "mixed_precision": False,
        "calibration_pairs": 0,
    }
    return read_recipe("rnsf-edge", (settings | changes).items())


@pytest.fixture
def data_root(tmp_path, monkeypatch):
    monkeypatch.setattr(TrainingState, "write_curves", lambda *_: None)
    return write_blobs(tmp_path)


@pytest.mark.parametrize("name", ["rnsf-edge", "siammff-edge"])
def test_pruning_preserves_output_when_only_unused_channels_are_removed(data_root, name):
    torch.manual_seed(0)
    network = create_network(Architecture(name, OPTIONS))
    backbones = [x for x in network.modules() if isinstance(x, MobileNetBackbone)]
    for layer in (layer for backbone in backbones for layer in backbone.list_hidden_layers()):
        unused_channels = torch.randperm(layer.convolution.in_channels)[layer.narrow_width :]
        layer.convolution.weight.data[:, unused_channels] = 0
    with init_distributed() as context:
        recipe = create_recipe(name, batch=8, stages=[{"steps": 5}])
        dataset = BatchDataset(recipe, data_root, network, 0, context)
    *batches, unseen_batch = dataset.collect_last_batches(40)
    for batch in batches * 6:  # The norms need statistics, or the features would vanish.
        with torch.no_grad():
            network.compute_losses(batch, network.decoder)

    def compute_template(network):
        return network.eval().encode_template(unseen_batch.template, unseen_batch.template_box_size)

    expected = compute_template(network)
    prune_network(network, batches)
    narrow = create_network(Architecture(name, OPTIONS | {"narrow": True}))
    narrow.load_state_dict(network.state_dict())
    assert (compute_template(narrow) - expected).norm() < 0.03 * (
        expected - expected.mean(0)
    ).norm()


def test_narrow_option_prunes_wide_model_and_is_inherited(data_root):
    def run_training(output, parent, name="rnsf-edge", **options):
        recipe = create_recipe(name, options, start_from=str(parent.path) if parent else "")
        return train.train_model(recipe, data_root, data_root / output, thread_count=1)

    wide = run_training("wide", None)
    narrow = run_training("narrow", wide, narrow=True)
    assert len(narrow.read(WEIGHTS_FILE)) < 0.6 * len(wide.read(WEIGHTS_FILE))
    fused = run_training("fused", narrow, "siammff-edge")
    assert fused.manifest.architecture.options == OPTIONS | {"narrow": True}
    with pytest.raises(InputError, match="another architecture"):
        run_training("widened", narrow, narrow=False)


def test_run_resumes_after_bundled_starting_model_becomes_narrow(data_root, monkeypatch):
    frames, _, boxes = create_blob_sequence()
    write_video(data_root / "validation/a.avi", frames[:3])
    write_file(data_root / "validation/a.txt", format_rows(boxes[:3]))
    parent_path = data_root / "bundled"
    monkeypatch.setattr(train, "find_bundled_models", lambda: [str(parent_path)])
    settings = {"start_from": str(parent_path), "validation": [{"images": "validation"}]}
    # Each score beats the previous one, so the last weights are exported.
    validate, bonuses = train.Validator.__call__, iter(range(9))
    monkeypatch.setattr(train.Validator, "__call__", lambda *x: validate(*x) + next(bonuses))
    for narrow, stages in ((False, [{"steps": 1}]), (True, [{"steps": 1}] * 2)):
        recipe = create_recipe(options={"narrow": narrow})
        train.train_model(recipe, data_root, parent_path, overwrite=True)
        recipe = create_recipe(stages=stages, **settings)
        model = train.train_model(recipe, data_root, data_root / "tuned", overwrite=True)
    assert model.manifest.provenance["trained_pairs"] == 8
    assert load_network(model).trunk.stem[0].out_channels == 32
