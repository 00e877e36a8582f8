"""The real `got10k` toolkit runs and scores the adapter."""

import json

import numpy as np
import pytest

pytest.importorskip("got10k")

from got10k.datasets import OTB
from got10k.experiments import ExperimentOTB
from PIL import Image

from edge_tracker import Tracker
from edge_tracker.integrations.got10k import Got10kTracker
from support.data import format_rows, write_file
from support.helpers import ON_CPU, run_cli, track_clip


def test_otb_experiment_matches_evaluate_command(tmp_path, clip, monkeypatch):
    for frame_number, (frame, _) in enumerate(clip, 1):
        write_file(tmp_path / f"OTB/Car4/img/{frame_number:04}.jpg", frame)
    write_file(tmp_path / "OTB/Car4/groundtruth_rect.txt", format_rows(box for _, box in clip))
    # The experiment would download the other 99 clips, and its plots are slow.
    monkeypatch.setattr(OTB, "_download", lambda *_: None)
    monkeypatch.setattr(ExperimentOTB, "plot_curves", lambda *_: None)
    monkeypatch.chdir(tmp_path)
    experiment = ExperimentOTB("OTB")
    experiment.run(Got10kTracker(backend="onnxruntime"))
    scores = experiment.report(["rnsf-edge"])["rnsf-edge"]["overall"]
    expected = json.loads(run_cli("evaluate", "OTB", "--json", *ON_CPU).stdout)
    assert expected["success"] > 0.5
    assert scores["success_score"] == pytest.approx(expected["success"], abs=0.002)


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L", "P"])
def test_adapter_matches_tracker_in_each_image_mode(clip, mode):
    images = [Image.fromarray(frame[..., ::-1]).convert(mode) for frame, _ in clip[:3]]
    adapter, box = Got10kTracker(name="custom", backend="onnxruntime"), clip[0][1]
    adapter.init(images[0], np.array(box))
    frames = [(np.array(image.convert("RGB"))[..., ::-1], box) for image in images]
    expected = track_clip(frames, Tracker(backend="onnxruntime"))
    np.testing.assert_allclose([adapter.update(image) for image in images[1:]], expected)
    assert adapter.name == "custom"
