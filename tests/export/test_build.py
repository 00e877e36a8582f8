import shutil
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from edge_tracker import BackendError, Tracker
from edge_tracker.backends import gpu
from edge_tracker.core.errors import InputError
from edge_tracker.core.model_directory import ModelDirectory
from edge_tracker.export import engine_cache
from edge_tracker.export.build import build_model, create_checked_engines
from support.helpers import track_clip

pytestmark = pytest.mark.slow


def list_engines(directory):
    return sorted(path.name for path in directory.rglob("*.engine"))


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_tracker_loads_built_directory_without_building(
    fake_gpu, bundled_model, tmp_path, cache_directory, precision
):
    build = build_model(bundled_model, tmp_path / "built", precision=precision)
    assert "error 0.0" in build.summary
    assert "FPS" in build.summary
    assert [name.split(".")[:2] for name in list_engines(tmp_path)] == [
        ["search", precision],
        ["template", precision],
    ]
    Tracker(tmp_path / "built").close()
    assert fake_gpu.calls["build"] == 2
    assert not list_engines(cache_directory)


@pytest.mark.parametrize(
    "transform_output",
    [
        lambda name, output: output * 1.2 if name == "maps" else output,
        lambda name, output: output + 3 if name == "result" else output,
        lambda name, output: output[::-1],
        lambda name, output: output * 0 if name == "template" else output,
        lambda name, output: np.where(output == output.max(), np.nan, output),
    ],
    ids=["maps", "decoding", "batch order", "template", "one NaN"],
)
def test_build_writes_nothing_if_engine_output_is_incorrect(
    fake_gpu, bundled_model, tmp_path, transform_output
):
    fake_gpu.tensorrt.transform_output = transform_output
    with pytest.raises(BackendError, match="disagree"):
        build_model(bundled_model, tmp_path / "built")
    assert not list(tmp_path.iterdir())


def test_build_reuses_timing_cache_and_replaces_damaged_one(
    fake_gpu, bundled_model, tmp_path, cache_directory
):
    build_model(bundled_model, tmp_path / "built")
    build_model(bundled_model, tmp_path / "built")
    assert fake_gpu.calls["build from timings"] == 3
    (timing_cache_path,) = cache_directory.rglob("*.cache")
    timing_cache_path.write_bytes(b"damaged")
    build_model(bundled_model, tmp_path / "built")
    assert timing_cache_path.read_bytes() == b"timed"


@pytest.fixture
def unchecked_path(fake_gpu, bundled_model, tmp_path):
    fake_gpu.name = fake_gpu.tensorrt.target_gpu = None
    assert "unchecked" in build_model(bundled_model, tmp_path / "built", backend="tensorrt").summary
    fake_gpu.name = "Fake GPU"
    return tmp_path / "built"


def test_tracker_verifies_unchecked_engines_at_first_load_only(fake_gpu, unchecked_path, caplog):
    assert all(name.endswith(".unchecked.engine") for name in list_engines(unchecked_path))
    Tracker(unchecked_path).close()
    assert "agree with the FP32 reference" in caplog.text
    caplog.clear()
    Tracker(unchecked_path).close()
    assert not caplog.text
    assert fake_gpu.calls["build"] == 2


def test_tracker_rejects_unchecked_engine_with_incorrect_output(
    fake_gpu, unchecked_path, cache_directory
):
    fake_gpu.tensorrt.transform_output = lambda name, output: output * 1.2
    with pytest.raises(BackendError, match="disagree"):
        Tracker(unchecked_path)
    assert not list_engines(cache_directory)


@pytest.mark.parametrize("change", ["release", "gpu", "SM count", "board"])
def test_tracker_rebuilds_stale_engines_once_with_warning(
    fake_gpu, bundled_model, tmp_path, caplog, monkeypatch, cache_directory, change
):
    build_model(bundled_model, tmp_path / "built")
    if change == "release":
        fake_gpu.tensorrt.__version__ = "11.4.1"
    elif change == "SM count":
        fake_gpu.multiprocessor_count = 4
    elif change == "board":
        (tmp_path / "board").write_text("NVIDIA Jetson Orin NX\0")
        monkeypatch.setattr(
            "edge_tracker.export.engine_files._BOARD_MODEL_PATH", tmp_path / "board"
        )
    else:
        fake_gpu.name = fake_gpu.tensorrt.target_gpu = "Another GPU"
    Tracker(tmp_path / "built").close()
    Tracker(tmp_path / "built").close()
    assert caplog.text.count("Building them once") == 1
    assert len(list(cache_directory.rglob("*.cache"))) == 2
    assert fake_gpu.calls["build"] == 4


@pytest.mark.parametrize("module", ["tensorrt", "pycuda.driver"])
def test_build_and_tracker_fail_if_gpu_library_cannot_be_imported(
    fake_gpu, bundled_model, tmp_path, monkeypatch, module
):
    monkeypatch.setitem(sys.modules, module, None)
    monkeypatch.setitem(sys.modules, "tensorrt_rtx", None)
    with pytest.raises(BackendError, match="pip install"):
        build_model(bundled_model, tmp_path / "built")
    with pytest.raises(BackendError, match="pip install"):
        Tracker("rnsf-edge")
    assert not list(tmp_path.iterdir())


def test_build_rejects_tensorrt_older_than_10_3(fake_gpu, bundled_model, tmp_path):
    fake_gpu.tensorrt.__version__ = "8.6.2"
    with pytest.raises(BackendError, match=r"upgrade to 10\.3"):
        build_model(bundled_model, tmp_path / "built")


def test_build_targets_onnx_runtime_without_gpu_or_tensorrt(
    bundled_model, tmp_path, monkeypatch, clip
):
    monkeypatch.setattr(gpu, "get_gpu_name", lambda: None)
    monkeypatch.setattr(gpu, "find_tensorrt_module", lambda: None)
    assert "ONNX Runtime" in build_model(bundled_model, tmp_path / "built").summary
    assert not list_engines(tmp_path)
    np.testing.assert_array_equal(track_clip(clip, Tracker(tmp_path / "built")), track_clip(clip))
    with pytest.raises(BackendError, match="needs a GPU"):
        Tracker("rnsf-edge", backend="tensorrt")


def test_tracker_rebuilds_damaged_cached_engine(fake_gpu, cache_directory):
    Tracker("rnsf-edge").close()
    next(cache_directory.rglob("*.engine")).write_bytes(b"")
    Tracker("rnsf-edge").close()
    assert fake_gpu.calls["build"] == 4


def test_concurrent_loads_build_engines_once(fake_gpu, bundled_model, monkeypatch):
    is_building, is_waiting = threading.Event(), threading.Event()

    def build_after_other_load_blocks(*arguments):
        is_building.set()
        assert is_waiting.wait(60)
        return create_checked_engines(*arguments)

    def load_during_build():
        assert is_building.wait(60)
        return engine_cache.load_or_build_engines(bundled_model, "fp32")

    target = "edge_tracker.export.build.create_checked_engines"
    monkeypatch.setattr(target, build_after_other_load_blocks)
    monkeypatch.setattr(engine_cache._log, "warning", lambda *_: is_waiting.set())
    with ThreadPoolExecutor() as executor:
        second_load = executor.submit(load_during_build)
        engines = engine_cache.load_or_build_engines(bundled_model, "fp32")
    assert second_load.result() == engines
    assert fake_gpu.calls["build"] == 2


def test_build_adds_engines_to_trained_model_but_never_replaces_it(
    fake_gpu, bundled_model, tmp_path
):
    trained = tmp_path / "trained"
    shutil.copytree(bundled_model.path, trained, ignore=shutil.ignore_patterns("*.md"))
    build_model(ModelDirectory.open(trained), trained)
    assert len(list_engines(trained)) == 2
    with pytest.raises(InputError, match="--overwrite"):
        build_model(bundled_model, trained)
