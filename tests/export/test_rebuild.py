"""What a build preserves, replaces and rejects in its output directory."""

import json
import re
import shutil

import pytest
from msgspec.structs import replace

from edge_tracker.core.errors import InputError
from edge_tracker.core.model_directory import (
    ModelDirectory,
    find_bundled_models,
    write_model_directory,
)
from edge_tracker.export.build import build_model
from edge_tracker.export.model_documents import DOCUMENTS, collect_documents, generate_documents
from support.data import write_file
from support.helpers import ON_CPU, assert_cli_error, run_cli, unpack_stored

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def skip_slow_steps(monkeypatch):
    monkeypatch.setattr(
        "edge_tracker.export.isolation.run_in_subprocess", lambda call, *rest: call(*rest)
    )
    monkeypatch.setattr("edge_tracker.export.build.measure_cpu_fps", lambda _: 1)


@pytest.fixture
def source(bundled_model, tmp_path):
    return shutil.copytree(bundled_model.path, tmp_path / "source")


@pytest.fixture
def output(source, tmp_path):
    return run_build(source, tmp_path / "deployed").model.path


def run_build(source, output, **options):
    source = ModelDirectory.open(source)
    return build_model(source, output, precision="fp32", backend="onnxruntime", **options)


def edit_manifest(directory, edit):
    manifest = json.loads((directory / "model.json").read_text())
    edit(manifest)
    (directory / "model.json").write_text(json.dumps(manifest))


def read_tree(directory):
    files = (path for path in directory.rglob("*") if path.is_file())
    return {str(path.relative_to(directory)): path.read_bytes() for path in files}


def assert_self_contained(documents):
    assert b"Apache License" in documents["LICENSE"]
    assert b"DATA_TERMS.md" in documents["README.md"]
    for name in DOCUMENTS:
        assert set(re.findall(r"\]\((?!http|#)([^)#]*)", documents[name].decode())) <= {*DOCUMENTS}


def test_build_replaces_another_model_only_with_overwrite(output):
    before = read_tree(output)
    arguments = ("siammff-edge", "--precision", "fp32", "--output", output, *ON_CPU)
    assert_cli_error(run_cli(*arguments, module="edge_tracker.build_engine"), "--overwrite")
    assert read_tree(output) == before
    assert not run_cli(*arguments, "--overwrite", module="edge_tracker.build_engine").returncode
    assert ModelDirectory.open(output).manifest.thermal
    assert (output / "README.md").read_text().startswith("# siammff-edge")


@pytest.mark.parametrize(
    "change",
    [
        lambda path: edit_manifest(path, lambda x: x["provenance"].update(note="flown")),
        lambda path: edit_manifest(path, lambda x: x.update(owner="me")),
        lambda path: (path / "calibration.json").write_text("{}"),
        lambda path: (path / "model.json").write_text("[1]"),
        lambda path: (path / "model.json").unlink(),
    ],
    ids=["provenance", "new key", "checksummed file", "foreign manifest", "no manifest"],
)
def test_rebuild_rejects_change_that_it_would_lose(source, output, change):
    change(output)
    before = read_tree(output)
    with pytest.raises(InputError, match="--overwrite"):
        run_build(source, output)
    assert read_tree(output) == before
    run_build(source, output, overwrite=True)
    run_build(source, output)


def test_rebuild_merges_edited_tracking_parameters_with_source(source, output):
    edit_manifest(output, lambda x: x["tracking"].update(lost_below=0.123))
    edit_manifest(source, lambda x: x["tracking"].update(window=0.321))
    for model in (source, output, source):
        rebuilt = run_build(model, output)
        assert rebuilt.model.manifest.tracking.lost_below == 0.123
        assert rebuilt.model.manifest.tracking.window == 0.321
    assert "Kept the edited lost_below in" in rebuilt.summary
    tracking = run_build(source, output, overwrite=True).model.manifest.tracking
    assert tracking == ModelDirectory.open(source).manifest.tracking


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize("in_place", [False, True])
def test_rebuild_preserves_user_files(source, output, in_place, overwrite):
    for name in ("notes.txt", "trtexec.engine", "logs/model.json", ".git/HEAD", "README.md"):
        write_file(output / name, b"user content")
    (output / "latest").symlink_to("missing")
    before = read_tree(output)
    run_build(output if in_place else source, output, overwrite=overwrite)
    assert read_tree(output) == before
    assert (output / "latest").is_symlink()


def test_rebuild_writes_updated_card_to_new_file_if_card_was_edited(source, output):
    write_file(output / "README.md", b"user content")
    for text in (b"second DATA_TERMS.md", b"third DATA_TERMS.md"):
        write_file(source / "README.md", text)
        run_build(source, output)
        assert (output / "README.md").read_bytes() == b"user content"
        assert (output / "README.md.new").read_bytes() == text


@pytest.mark.parametrize("name", find_bundled_models())
def test_build_copies_card_licence_and_data_terms(name, tmp_path):
    documents = read_tree(run_build(name, tmp_path / "built").model.path)
    assert_self_contained(documents)
    assert documents["README.md"].startswith(f"# {name}".encode())
    assert b"non-commercial" in documents["DATA_TERMS.md"]
    # Retraining on another data set must update the terms.
    for dataset in ModelDirectory.open(name).manifest.provenance["recipe"]["data"]:
        title = re.match(r"[A-Za-z]*", dataset["images"])[0]
        assert title.lower() in documents["DATA_TERMS.md"].decode().lower()


def replace_file(directory, name, content):
    model = ModelDirectory.open(directory)
    files = {x: model.read(x) for x in model.manifest.files}
    write_model_directory(directory, model.manifest, files | {name: content})


def test_build_with_same_weights_and_older_graphs_is_same_model(source, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    output = run_build(source, tmp_path / "rnsf-edge").model.path
    replace_file(output, "search.onnx", b"an earlier export")
    assert ModelDirectory.open("rnsf-edge").path.resolve() == output
    assert (
        run_build(source, output).model.read_graphs() == ModelDirectory.open(source).read_graphs()
    )

    replace_file(output, "weights.safetensors", b"other weights")
    with pytest.raises(InputError, match="names both"):
        ModelDirectory.open("rnsf-edge")
    with pytest.raises(InputError, match="--overwrite"):
        run_build(source, output)


def test_build_adds_documents_to_directory_from_earlier_release(bundled_model, source, tmp_path):
    for name in DOCUMENTS:
        (source / name).unlink()
    assert collect_documents(ModelDirectory.open(source)) == collect_documents(bundled_model)
    unpack_stored(1, tmp_path)
    assert_self_contained(read_tree(run_build(tmp_path / "model", tmp_path / "model").model.path))


def test_fine_tuned_model_inherits_terms_but_not_scores(bundled_model, tmp_path):
    parent = bundled_model
    for name in ("first", "second"):
        provenance = {
            "recipe": {"data": [{"images": f"{name}-clips"}]},
            "validation": {"step": 200, "best": 0.4321},
        }
        manifest = replace(bundled_model.manifest, provenance=provenance)
        documents = generate_documents(manifest, parent)
        parent = write_model_directory(tmp_path / name, manifest, {}, documents)
    assert_self_contained(documents)
    assert b"started from the model `first`" in documents["README.md"]
    assert re.findall(rb"\d\.\d+", documents["README.md"]) == [b"0.432"]
    for expected in (b"second-clips", b"first-clips", b"`rnsf-edge`", b"CC BY-NC"):
        assert expected in documents["DATA_TERMS.md"]
