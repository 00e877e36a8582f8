"""The `train` command: stages, fine-tuning, resuming and several processes."""

import csv
import json
import shutil
import signal
import subprocess
import sys
import time

import cv2
import pytest
from msgspec.structs import replace

torch = pytest.importorskip("torch")
matplotlib = pytest.importorskip("matplotlib")

from edge_tracker import Tracker
from edge_tracker.cli import main
from edge_tracker.core.errors import InputError
from edge_tracker.core.model_directory import WEIGHTS_FILE, ModelDirectory
from edge_tracker.models.registry import load_network
from edge_tracker.training import precision
from edge_tracker.training.batches import BatchDataset
from edge_tracker.training.checkpoint import FORMAT, TrainingState
from edge_tracker.training.distributed import init_distributed
from edge_tracker.training.recipe import read_recipe
from edge_tracker.training.train import train_model
from support.data import (
    create_blob_sequence,
    format_rows,
    write_blobs,
    write_clip,
    write_file,
    write_video,
)
from support.helpers import assert_cli_error, run_cli, track_clip, unpack_stored

RECIPE = """
steps = 6
batch = 4
pretrained = false
noise_fusion = 0.5
calibration_pairs = 0

[architecture]
name = "rnsf-edge"
options = { template_side = 64, search_side = 96, channels = 32, head_blocks = 1 }

[[data]]
format = "masks"
images = "images"
labels = "masks"
parts = 0.2
patches = 0.2
"""
FULLY_AUGMENTED_STAGE = {
    "steps": 4,
    "attributes": dict.fromkeys(("fast_motion", "occlusion", "scale", "crossover"), 0.2),
    "hidden": 0.2,
    "crowded": 0.5,
    "as_thermal": 0.5,
    "thin": 0.2,
    "recent_templates": 0.5,
    "artefacts": {"reticle": 0.3, "palette_switch": 0.3},
}
TWO_STAGES = {
    "steps": None,
    "stages": [{"steps": 3, "train": {"heads": 1e-3}}, FULLY_AUGMENTED_STAGE],
}


@pytest.fixture
def data_root(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    # Otherwise each subprocess rebuilds the font cache in its empty XDG_CACHE_HOME.
    monkeypatch.setenv("MPLCONFIGDIR", matplotlib.get_cachedir())
    # Plotting takes longer than these runs' steps, so only the killed subprocess plots.
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda _, path: path.touch())
    write_file(tmp_path / "recipe.toml", RECIPE)
    return write_blobs(tmp_path)


def run_training(data_root, output, recipe="recipe.toml", options=None, **changes):
    recipe = read_recipe(data_root / recipe if "." in recipe else recipe, changes.items())
    return train_model(recipe, data_root, data_root / output, thread_count=1, **options or {})


@pytest.fixture
def run_cli_in_process(data_root, monkeypatch, capsys):
    """Return an equivalent of `run_cli` that does not import torch again."""
    monkeypatch.chdir(data_root)
    # `main` would otherwise change the log levels of the uninterrupted test process.
    monkeypatch.setenv("OPENCV_FFMPEG_LOGLEVEL", "-8")
    monkeypatch.setenv("OPENCV_LOG_LEVEL", "SILENT")

    def run_main(*arguments):
        monkeypatch.setattr(sys, "argv", ["edge-tracker", *map(str, arguments)])
        exit_status = 0
        try:
            main()
        except SystemExit as error:
            exit_status = error.code
        return subprocess.CompletedProcess(sys.argv, exit_status, *capsys.readouterr())

    return run_main


@pytest.mark.parametrize("options", [{}, {"mixed_precision": True}, {"optimiser": "sgd"}], ids=str)
def test_train_reproduces_weights_when_interrupted_after_every_step(
    data_root, monkeypatch, options
):
    if options.get("mixed_precision"):  # Otherwise a CPU without bfloat16 would test FP32 twice.
        monkeypatch.setattr("edge_tracker.training.precision._has_bfloat16", lambda device: True)
    changes = TWO_STAGES | options
    uninterrupted, save = run_training(data_root, "uninterrupted", **changes), TrainingState.save

    def save_and_interrupt(state, path):
        save(state, path)
        raise KeyboardInterrupt

    monkeypatch.setattr(TrainingState, "save", save_and_interrupt)
    for _ in range(7):
        with pytest.raises(KeyboardInterrupt):
            run_training(data_root, "interrupted", **changes)
    assert run_training(data_root, "interrupted", **changes).read(
        WEIGHTS_FILE
    ) == uninterrupted.read(WEIGHTS_FILE)


def test_train_resumes_after_sigkill(data_root):
    arguments = "train recipe.toml --output killed --threads 1 --set steps=12"
    command = [sys.executable, "-m", "edge_tracker", *arguments.split()]
    with subprocess.Popen(command, cwd=data_root, stderr=subprocess.DEVNULL) as process:
        while not (data_root / "killed.curves.png").exists() and process.poll() is None:
            time.sleep(0.05)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    assert cv2.imread(str(data_root / "killed.curves.png")).std() > 0
    resumed = run_training(data_root, "killed", steps=12)
    assert resumed.read(WEIGHTS_FILE) == run_training(data_root, "uninterrupted", steps=12).read(
        WEIGHTS_FILE
    )
    curves = list(csv.DictReader((data_root / "killed.curves.csv").read_text().splitlines()))
    assert [int(row["step"]) for row in curves] == list(range(1, 13))


def test_train_accepts_only_appended_stages_after_finished_run(data_root):
    first = run_training(data_root, "model", steps=3)
    with pytest.raises(InputError, match="other values for seed"):
        run_training(data_root, "model", steps=3, seed=1)
    with pytest.raises(InputError, match="other values for steps"):
        run_training(data_root, "model", steps=4)
    extended_schedule = {"steps": None, "stages": [{"steps": 3}, {"steps": 2}]}
    expected_weights = run_training(data_root, "reference", **extended_schedule).read(WEIGHTS_FILE)
    assert (
        run_training(data_root, "model", **extended_schedule).read(WEIGHTS_FILE) == expected_weights
    )
    assert (
        ModelDirectory.open(data_root / "model").get_graph_checksums()
        != first.get_graph_checksums()
    )
    (data_root / "model.checkpoint.pt").unlink()
    with pytest.raises(InputError, match="--overwrite"):
        run_training(data_root, "model")


def test_train_uses_search_size_of_each_stage_and_exports_last(data_root, clip):
    stages = [{"steps": 2, "search_side": 128}, {"steps": 1, "search_side": 80}]
    changes = {"steps": None, "stages": stages, "calibration_pairs": 8}
    model = run_training(data_root, "model", **changes)
    assert model.manifest.search_side == load_network(model).search_side == 80
    assert track_clip(clip[:2], Tracker(model.path, backend="onnxruntime")).shape == (1, 4)
    recipe = read_recipe(data_root / "recipe.toml", changes.items())
    with init_distributed() as context:
        dataset = BatchDataset(recipe, data_root, load_network(model), 0, context)
    assert [dataset[step].search.shape[1] for step in range(3)] == [128, 128, 80]


def test_each_siammff_stage_updates_only_its_module_groups(data_root, monkeypatch):
    write_clip(data_root / "RGBT234/walk", "rgbt234", *create_blob_sequence())
    write_clip(data_root / "GOT-10k/train/1", "got10k", *create_blob_sequence())
    stages = read_recipe("siammff").stages
    changes = {f"stages.{index}.steps": 1 for index in range(len(stages))}
    changes |= {"data.2.images": "images", "data.2.labels": "masks", "stages.0.data.masks": 99}
    snapshots, save = [], TrainingState.save
    monkeypatch.setattr(
        TrainingState,
        "save",
        lambda state, path: (snapshots.append(state.network), save(state, path)),
    )
    options = {"architecture.options.width": 6, "batch": 4, "calibration_pairs": 0, "negatives": 0}
    network = load_network(run_training(data_root, "model", "siammff", **changes, **options))
    module_groups = network.get_module_groups()
    groups = {name: module_groups[module] for name, module in network.named_modules()}
    for before, after, stage in zip(snapshots, snapshots[1:], stages[1:], strict=False):
        changed = {key.rpartition(".")[0] for key in before if not before[key].equal(after[key])}
        assert {groups[module] for module in changed} == set(stage.train)
    assert len(snapshots) == 9


def test_train_synchronises_weights_across_two_processes(data_root):
    """Each rank saves its own weights at the end, which must be the same."""
    write_file(
        data_root / "ranks.py",
        "import torch\n"
        "from edge_tracker.cli import main\n"
        "from edge_tracker.training.trainer import Trainer, TrainingState\n"
        "fit = Trainer.fit\n"
        "def fit_and_save(trainer, *arguments):\n"
        "    fit(trainer, *arguments)\n"
        "    result = [dict(trainer.network.named_parameters()), trainer.dataset[0].search]\n"
        "    torch.save(result, f'rank{trainer.context.rank}.pt')\n"
        "Trainer.fit = fit_and_save\n"
        "TrainingState.write_curves = lambda *_: None\n"
        "main()\n",
    )
    # Most of the first stage's pairs have no mask, so often only one rank's batch has any.
    stages = "[[stages]]\nsteps = 4\ntrain = { refinement = 1e-3 }\nnegatives = 0.6\n"
    recipe = RECIPE.replace("steps = 6\n", "").replace("rnsf-edge", "siammff-edge")
    write_file(data_root / "recipe.toml", f"{recipe}{stages}[[stages]]\nsteps = 1\n")
    write_clip(data_root / "validation", "rgbt234", *create_blob_sequence(count=3))
    torchrun = ("--nproc-per-node", 2, "--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0")
    arguments = (
        "ranks.py",
        "train",
        "recipe.toml",
        "--output",
        "model",
        "--validation",
        "validation",
    )
    process = run_cli(
        *torchrun,
        "--local-addr",
        "127.0.0.1",
        *arguments,
        module="torch.distributed.run",
        cwd=data_root,
    )
    assert process.returncode == 0, process.stderr
    assert process.stdout.count("Wrote the model directory") == 1
    (first, first_pairs), (second, second_pairs) = (
        torch.load(data_root / f"rank{n}.pt") for n in (0, 1)
    )
    assert all(first[name].equal(second[name]) for name in first)
    assert len(first_pairs) == 2
    assert not first_pairs.equal(second_pairs)


def test_fine_tune_exports_best_network_and_excludes_validation_clips(
    data_root, bundled_model, run_cli_in_process
):
    frames, _, boxes = create_blob_sequence()
    for name in ("videos/a", "videos/validation/b"):
        write_video(data_root / f"{name}.avi", frames)
        write_file(data_root / f"{name}.txt", format_rows(boxes))
    arguments = ("train", "fine-tune", "--validation", "videos/validation", "--output", "tuned")
    settings = ("steps=4", "batch=4", "validate_every=2", "calibration_pairs=0")
    arguments += tuple(x for setting in settings for x in ("--set", setting))
    process = run_cli_in_process(*arguments, "--data", "videos/validation")
    assert_cli_error(process, "outside the validation clips")
    process = run_cli_in_process(*arguments, "--data", "videos", "--threads", 1)
    assert "at the start" in process.stdout, process.stderr
    tuned = ModelDirectory.open(data_root / "tuned").manifest
    assert (tuned.architecture, tuned.tracking) == (
        bundled_model.manifest.architecture,
        bundled_model.manifest.tracking,
    )
    curves = csv.DictReader((data_root / "tuned.curves.csv").read_text().splitlines())
    initial_score, *scores = (float(row["success"]) for row in curves if row["success"])
    report = run_cli_in_process("evaluate", "videos/validation", "--model", "tuned", "--json")
    assert json.loads(report.stdout)["success"] == pytest.approx(
        max(initial_score, *scores), abs=0.005
    )
    assert initial_score > 0.6


def test_train_rejects_checkpoint_from_other_data_but_accepts_moved_data(data_root):
    first = run_training(data_root, "model", steps=1)
    recipe = read_recipe(data_root / "recipe.toml", [("steps", 1)])
    copied_data = write_blobs(data_root / "copy")
    assert train_model(recipe, copied_data, first.path).read(WEIGHTS_FILE) == first.read(
        WEIGHTS_FILE
    )
    for path in (copied_data / "images").iterdir():
        write_file(path, 255 - cv2.imread(str(path)))
    with pytest.raises(InputError, match=r"data.0 .* had other content"):
        train_model(recipe, copied_data, first.path)
    second = train_model(recipe, copied_data, first.path, overwrite=True)
    assert second.get_graph_checksums() != first.get_graph_checksums()


def test_train_preserves_outputs_that_it_did_not_write(data_root, bundled_model):
    notes = write_file(data_root / "model.curves.csv", "notes")
    with pytest.raises(InputError, match=r"model.curves.csv exists"):
        run_training(data_root, "model", steps=1)
    assert notes.read_text() == "notes"
    notes.unlink()
    manifest_path = run_training(data_root, "model", steps=1).path / "model.json"
    write_file(manifest_path, manifest_path.read_text().replace('"window": 0.5', '"window": 0.25'))
    with pytest.raises(InputError, match="model exists"):
        run_training(data_root, "model", steps=1)
    shutil.rmtree(data_root / "model")
    shutil.copytree(bundled_model.path, data_root / "model")
    with pytest.raises(InputError, match="model exists"):
        run_training(data_root, "model", steps=1)
    assert ModelDirectory.open(data_root / "model").read(WEIGHTS_FILE) == bundled_model.read(
        WEIGHTS_FILE
    )


def test_fine_tune_exports_initial_weights_when_validation_score_drops(data_root, bundled_model):
    for name in ("videos/a", "validation/b"):
        write_clip(data_root / name, "otb", *create_blob_sequence())
    changes = {"steps": 2, "batch": 2, "learning_rate": 0.3, "calibration_pairs": 0}
    changes |= {"data.0.images": "videos", "validation": [{"images": "validation"}]}
    tuned = run_training(data_root, "tuned", "fine-tune", **changes, **{"tracking.window": 0.3})
    assert tuned.manifest.provenance["validation"]["step"] == 0
    expected_weights = load_network(bundled_model).state_dict()
    torch.testing.assert_close(load_network(tuned).state_dict(), expected_weights, rtol=0, atol=0)
    assert tuned.manifest.tracking == replace(bundled_model.manifest.tracking, window=0.3)
    assert "non-commercial" in (tuned.path / "DATA_TERMS.md").read_text()


def test_muon_avoids_bfloat16_where_it_would_be_emulated(monkeypatch):
    monkeypatch.setattr(precision, "_has_bfloat16", lambda device: False)
    matrix = torch.zeros(16, 16)
    matrix.grad = torch.randn(16, 16, generator=torch.Generator().manual_seed(0))
    optimiser = torch.optim.Muon([matrix], lr=1)
    with precision.disable_bfloat16_emulation(matrix.device):
        optimiser.step()
    assert not matrix.equal(matrix.bfloat16().float())


def test_time_limit_ends_replayed_schedule_with_worker_process(data_root):
    options = {"worker_count": 1, "time_limit_seconds": 1}
    model = run_training(data_root, "model", options=options, steps=10**6, replay_pairs=16)
    provenance = model.manifest.provenance
    assert provenance["final_losses"]["step"] == 10**6
    assert 0 < provenance["distinct_pairs"] < 10**6
    assert 0 < provenance["trained_pairs"] < 10**6


@pytest.mark.parametrize("version", range(1, FORMAT))
def test_train_resumes_checkpoint_of_older_format(data_root, version):
    unpack_stored(version, data_root)
    saved = torch.load(data_root / "model.checkpoint.pt")
    assert (saved["format"], saved["progress"][0]) == (version, 3)
    shutil.rmtree(data_root / "model")  # A run that stopped at step 3 has exported nothing.
    run_training(data_root, "model", calibration_pairs=0)
    resumed = torch.load(data_root / "model.checkpoint.pt")
    assert resumed["progress"][2][0] == saved["progress"][2][0]
    assert resumed["optimiser"][0]["state"][0]["step"] == 5
    stem = next(name for name in saved["network"] if name.endswith("trunk.stem.0.weight"))
    assert resumed["network"][stem].equal(saved["network"][stem])


def test_train_rejects_checkpoint_with_invalid_recipe(data_root):
    torch.save({"format": FORMAT, "recipe": {"steps": 0}}, data_root / "model.checkpoint.pt")
    with pytest.raises(InputError, match="is damaged"):
        run_training(data_root, "model")


@pytest.mark.parametrize(
    ("changes", "expected_message"),
    [
        ({"batches": 3}, "batches"),
        ({"steps": 0}, "steps"),
        ({"tracking.windows": 0.3}, "windows"),
        ({"stages": [{"steps": 1}]}, "either"),
        ({"data.0.images": "missing"}, "missing"),
        ({"data.0.alignment": "a\0b"}, "does not exist"),
        ({"seed": 2**64}, "seed"),
        ({"options": {"time_limit_seconds": float("nan")}}, "--time-limit"),
        ({"data.7.images": "x"}, "not a valid path"),
        ({"start_from": "rnsf-edge"}, "another architecture"),
        ({"steps": None, "stages": [{"steps": 1, "train": {"trunks": 0.1}}]}, "no module group"),
        ({"steps": None, "stages": [{"steps": 1}, {"steps": 1, "search_side": 100}]}, "of 16"),
        (
            {
                "architecture": {"name": "siamfc", "options": {"width": 6}},
                "steps": None,
                "stages": [{"steps": 1, "search_side": 128}],
            },
            "fixed at 255",
        ),
        ({"steps": None, "stages": [{"steps": 1, "data": {"videos": 1}}]}, "unknown source"),
    ],
)
def test_train_rejects_invalid_settings_before_writing_outputs(
    data_root, changes, expected_message
):
    with pytest.raises(InputError, match=expected_message):
        run_training(data_root, "model", **changes)
    assert not list(data_root.glob("model*"))
