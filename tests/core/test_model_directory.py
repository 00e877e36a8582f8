import json
import shutil
from importlib.util import find_spec

import numpy as np
import onnx
import pytest

from edge_tracker import Tracker
from edge_tracker.core.manifest import FORMAT
from edge_tracker.core.model_directory import (
    ModelDirectory,
    find_bundled_models,
    write_model_directory,
)
from support.helpers import ON_CPU, run_cli, unpack_stored


@pytest.fixture
def model_copy(bundled_model, tmp_path):
    return shutil.copytree(bundled_model.path, tmp_path / "model")


@pytest.mark.parametrize("model", find_bundled_models())
def test_bundled_files_match_manifest(model):
    directory = ModelDirectory.open(model)
    assert directory.manifest.format == FORMAT
    assert all(map(directory.read, directory.manifest.files))  # `read` verifies each checksum.
    for name, graph in directory.read_graphs().items():
        proto, signature = onnx.load_from_string(graph).graph, directory.manifest.graphs[name]
        assert tuple(x.name for x in proto.input) == signature.inputs
        assert tuple(x.name for x in proto.output) == signature.outputs


@pytest.mark.parametrize("version", range(1, FORMAT))
def test_old_format_reproduces_stored_results(tmp_path, clip, version):
    unpack_stored(version, tmp_path)
    manifest = ModelDirectory.open(tmp_path / "model").manifest
    assert manifest.format == version
    frame_pairs = [(frame, frame if manifest.thermal else None) for frame, _ in clip[:3]]
    run_cli("model", "--output", "built", *ON_CPU, module="edge_tracker.build_engine", cwd=tmp_path)
    configurations = [("model", "onnxruntime"), ("built", "onnxruntime")]
    for directory, backend in configurations + [("model", "torch")] * bool(find_spec("torch")):
        tracker = Tracker(tmp_path / directory, backend=backend)
        tracker.init(*clip[0], frame_pairs[0][1])
        results = [tracker.update(*frames) for frames in frame_pairs[1:]]
        expected = json.loads((tmp_path / "results.json").read_text())
        np.testing.assert_allclose([[*x.box, x.score] for x in results], expected, rtol=0.01)


def test_open_lists_bundled_models_for_unknown_name():
    with pytest.raises(ValueError, match="rnsf-edge"):
        ModelDirectory.open("rnsf-egde")


@pytest.mark.parametrize("name", ["model.json", "search.onnx"])
def test_tracker_names_truncated_file(model_copy, name):
    (model_copy / name).write_bytes((model_copy / name).read_bytes()[:200])
    with pytest.raises(ValueError, match=f"{name} is damaged"):
        Tracker(model_copy, backend="onnxruntime")


@pytest.mark.parametrize(
    ("change", "expected_message"),
    [
        ({"format": 99, "architecture": 0}, "newer format"),
        ({"format": "4"}, r"\$\.format"),
        ({"tracking": {"window": 7}}, "window"),
        ({"templates": {"count": 2}}, "graphs must be .*recent_template"),
        ({"files": {"../outside": "0"}}, "files"),
    ],
)
def test_open_rejects_invalid_manifest(model_copy, change, expected_message):
    manifest = model_copy / "model.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | change))
    with pytest.raises(ValueError, match=expected_message):
        ModelDirectory.open(model_copy)


def test_write_replaces_model_and_preserves_user_files(bundled_model, tmp_path):
    directory = tmp_path / "model"
    write_model_directory(directory, bundled_model.manifest, {"old": b"1"})
    write_model_directory(directory, bundled_model.manifest, {"new": b"2"})
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["model", "model.json", "new"]
    (directory / "notes.txt").write_text("mine")
    (directory / "newest").write_text("mine too")
    assert (
        write_model_directory(directory, bundled_model.manifest, {"newest": b"3"}).read("newest")
        == b"3"
    )
    assert (directory / "notes.txt").read_text() == "mine"
    assert (directory / "newest.1.bak").read_text() == "mine too"


def test_open_rejects_local_directory_that_shadows_bundled_name(
    bundled_model, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    write_model_directory(tmp_path / "rnsf-edge", bundled_model.manifest, {"search.onnx": b"mine"})
    with pytest.raises(ValueError, match=r"write \./rnsf-edge"):
        ModelDirectory.open("rnsf-edge")
    assert ModelDirectory.open("./rnsf-edge").read("search.onnx") == b"mine"


@pytest.mark.parametrize(("version", "expected"), [(3, 0.0), (FORMAT, 0.75)])
def test_missing_tracking_parameter_takes_default_of_stored_format(model_copy, version, expected):
    path = model_copy / "model.json"
    fields = json.loads(path.read_text()) | {"format": version, "tracking": {"sweep_after": 5}}
    path.write_text(json.dumps(fields))
    tracking = ModelDirectory.open(model_copy).manifest.tracking
    assert (tracking.doubt_below, tracking.sweep_after) == (expected, 5)


def test_model_identity_is_unchanged_when_manifest_keys_are_sorted(bundled_model, model_copy):
    path = model_copy / "model.json"
    path.write_text(json.dumps(json.loads(path.read_text()), sort_keys=True))
    checksums = ModelDirectory.open(model_copy).get_graph_checksums()
    assert checksums == bundled_model.get_graph_checksums()
