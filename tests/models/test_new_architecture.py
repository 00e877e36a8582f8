"""An architecture with two templates needs no code outside its own class."""

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from edge_tracker import Tracker
from edge_tracker.backends.onnxruntime import open_graphs
from edge_tracker.calib.dataset import InputRecorder
from edge_tracker.calib.samples import create_scene_samples
from edge_tracker.core.boxes import compute_iou
from edge_tracker.core.manifest import Architecture, TemplatePolicy
from edge_tracker.export.torch_export import create_manifest, export_model
from edge_tracker.models.registry import NETWORKS, create_network, load_network
from edge_tracker.models.rnsf_edge import RnsfEdge
from edge_tracker.runtime.runtime import Runtime
from support.helpers import track_clip


class TwoTemplateNetwork(RnsfEdge):
    template_policy = TemplatePolicy(count=2, update="replace")

    def search(self, crops, templates, noisy_count=0):
        first, recent = templates
        return super().search(crops, [0.7 * first + 0.3 * recent], noisy_count)


@pytest.fixture(scope="module")
def model(bundled_model, tmp_path_factory):
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setitem(NETWORKS, "two-templates", TwoTemplateNetwork)
        architecture = Architecture("two-templates", bundled_model.manifest.architecture.options)
        network = create_network(architecture)
        network.load_weights_from(load_network(bundled_model))
        manifest = create_manifest(network, architecture, network.default_tracking, {})
        path = tmp_path_factory.mktemp("export") / "model"
        yield export_model(network, path, create_scene_samples(manifest), manifest)


@pytest.mark.parametrize(
    "options",
    [
        {"backend": "torch"},
        {"backend": "onnxruntime"},
        {"backend": "onnxruntime", "precision": "fp16"},
    ],
    ids=str,
)
def test_two_template_model_tracks_on_each_backend(model, clip, options):
    boxes = track_clip(clip, Tracker(model.path, **options))
    assert compute_iou(boxes, [box for _, box in clip[1:]]).min() > 0.45


def test_runtime_keeps_first_template_and_replaces_recent_one(model, clip):
    runners = open_graphs(model.read_graphs())
    encoder, searcher = InputRecorder(runners["template"]), InputRecorder(runners["search"])
    runtime = Runtime(model.manifest, {"template": encoder, "search": searcher})
    context = runtime.create_track((clip[0][0], None), clip[0][1])
    for frame, _ in clip[1:25]:
        runtime.update([context], (frame, None))
    first, _, latest = (runners["template"].run(x)["template"] for x in encoder.samples)
    np.testing.assert_array_equal(searcher.samples[-1]["template"], first)
    np.testing.assert_array_equal(searcher.samples[-1]["recent_template"], latest)
