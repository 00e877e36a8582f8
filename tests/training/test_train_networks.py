"""Each network learns, exports, builds and tracks. The papers' are narrowed for speed."""

from unittest.mock import patch

import cv2
import numpy as np
import pytest

torch = pytest.importorskip("torch")

from edge_tracker import Tracker
from edge_tracker.calib.samples import create_scene_samples
from edge_tracker.calib.sensitivity import calibrate_graphs
from edge_tracker.core.boxes import compute_bounding_box, compute_iou
from edge_tracker.core.errors import InputError
from edge_tracker.core.manifest import Architecture, TrackingParameters
from edge_tracker.core.model_directory import find_bundled_models
from edge_tracker.export import torch_export
from edge_tracker.export.engine_builder import build_plan
from edge_tracker.export.fp16 import convert_to_fp16
from edge_tracker.export.plugin_graph import insert_plugins
from edge_tracker.export.precisions import convert_graphs
from edge_tracker.export.torch_export import create_manifest, export_model
from edge_tracker.models.registry import NETWORKS, create_network
from edge_tracker.training.checkpoint import TrainingState
from edge_tracker.training.recipe import read_recipe
from edge_tracker.training.train import train_model
from support.data import create_blob, create_thermal_frame, write_blobs

EDGE_OPTIONS = {"template_side": 64, "search_side": 96, "channels": 32, "head_blocks": 1}
LEARNING_RATE = 6e-3
HEAD_RATES = {"heads": LEARNING_RATE, "refinement": LEARNING_RATE}
TRAINING_CONFIGS = {
    "rnsf-edge": (EDGE_OPTIONS, [{"steps": 80}]),
    "siammff-edge": (EDGE_OPTIONS, [{"steps": 50}]),
    "siamfc": ({"width": 12}, [{"steps": 40}]),
    "rnsf": ({"width": 12}, [{"steps": 40}]),
    # Most of a step's time is the backward pass through the backbones, so those are soon frozen.
    "siammff": ({"width": 6}, [{"steps": 15}, {"steps": 90, "train": HEAD_RATES}]),
}


def calibrate_on_first_sample(graphs, samples, method):
    return calibrate_graphs(graphs, samples[:1], method)


@pytest.fixture(scope="module", params=NETWORKS)
def trained_model(request, tmp_path_factory):
    """Train the network's bundled recipe for a few steps on four generated images."""
    name, root = request.param, write_blobs(tmp_path_factory.mktemp("blobs"), 4)
    options, stages = TRAINING_CONFIGS[name]
    source = {"format": "masks", "images": "images", "labels": "masks", "thermal": "thermal"}
    changes = {
        "architecture.options": options,
        "data": [source],
        "steps": None,
        "stages": stages,
        "batch": 4,
        "start_from": "",
        "pretrained": False,
        "pairs": "plain",
        "negatives": 0,
        "mixed_precision": False,
        "fixed_norms": 0.2,
        "optimiser": "muon",
        "learning_rate": LEARNING_RATE,
        "trunk_learning_rate": LEARNING_RATE,
        # This file builds no INT8 engine for a bundled architecture.
        "calibration_pairs": 0 if name in find_bundled_models() else 4,
        "tracking.lost_below": 0,
        # After so few steps every anchor near the target scores 1, so a window would set the peak.
        "tracking.window": 0,
    }
    # These are slow, and this file tests neither the run's files nor INT8 accuracy.
    with (
        patch.object(TrainingState, "save"),
        patch.object(TrainingState, "write_curves"),
        patch.object(torch_export, "calibrate_graphs", calibrate_on_first_sample),
    ):
        return train_model(read_recipe(name, changes.items()), root, root / "model", thread_count=1)


def track_moved_blobs(model, **options):
    """Return the result and the ground-truth mask after each training blob has moved."""
    tracker, results = Tracker(model.path, **options), []
    for seed in range(4):
        (frame, mask), (next_frame, next_mask) = create_blob(seed), create_blob(seed, (114, 89))
        thermal, next_thermal = (
            create_thermal_frame(x) if model.manifest.thermal else None for x in (mask, next_mask)
        )
        tracker.init(frame, cv2.boundingRect(mask), thermal)
        results.append((tracker.update(next_frame, next_thermal), next_mask))
    return results


def assert_plan_has_signature(plan, signature):
    """Loading a plan needs a GPU, but its tensor names are stored as text."""
    assert all(name.encode() in plan for name in (*signature.inputs, *signature.outputs))


def test_trained_model_tracks_training_targets_on_both_backends(trained_model):
    results = track_moved_blobs(trained_model, backend="onnxruntime")
    boxes = np.array([result.box for result, _ in results])
    labels = np.array([cv2.boundingRect(mask) for _, mask in results], float)
    # A box that did not move would have an IoU of about 0.3.
    assert compute_iou(boxes, labels).mean() > 0.6
    torch_boxes = [result.box for result, _ in track_moved_blobs(trained_model, backend="torch")]
    np.testing.assert_allclose(torch_boxes, boxes, atol=0.3)


def test_trained_model_returns_masks_only_when_supported_and_requested(trained_model):
    box_results = track_moved_blobs(trained_model, backend="onnxruntime")
    assert box_results[0][0].mask is box_results[0][0].polygon is None
    if not trained_model.manifest.mask_step:
        with pytest.raises(InputError, match="need a mask head"):
            Tracker(trained_model.path, masks=True)
        return
    mask_results = track_moved_blobs(trained_model, backend="onnxruntime", masks=True)
    for (result, label), (box_result, _) in zip(mask_results, box_results, strict=True):
        assert result.box == pytest.approx(box_result.box, abs=0.01)
        assert (result.mask & (label > 0)).sum() / (result.mask | (label > 0)).sum() > 0.6
        boxes = np.array([[compute_bounding_box(result.polygon)], [cv2.boundingRect(label)]], float)
        assert compute_iou(*boxes) > 0.35


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
def test_trained_model_builds_in_tensorrt(trained_model, precision, tmp_path):
    pytest.importorskip("tensorrt_rtx")
    if precision != "fp32" and trained_model.manifest.architecture.name in find_bundled_models():
        pytest.skip("tests/export builds the bundled weights in this precision")
    variants = convert_graphs(trained_model, precision).values()
    for name, graph in {item for graphs in variants for item in graphs.items()}:
        plan = build_plan(graph, tmp_path / "timings")
        assert len(plan) > 10_000
        assert_plan_has_signature(plan, trained_model.manifest.graphs[name])
    assert all(insert_plugins(graphs["search"]) for graphs in variants)


@pytest.mark.parametrize("name", ["rnsf", "siammff"])
def test_network_matches_torch_and_builds_at_full_width(name, tmp_path):
    pytest.importorskip("tensorrt_rtx")
    torch.manual_seed(0)
    network = create_network(Architecture(name))
    manifest = create_manifest(network, Architecture(name), TrackingParameters(), {})
    samples = create_scene_samples(manifest).take_first(1)
    model = export_model(network, tmp_path / "model", samples, manifest)
    for graph_name, graph in model.read_graphs().items():
        plan = build_plan(convert_to_fp16(graph), tmp_path / "timings")
        assert len(plan) > len(graph) / 4
        assert_plan_has_signature(plan, manifest.graphs[graph_name])
