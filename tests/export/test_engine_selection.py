import os

import pytest

from edge_tracker import Tracker, kernels
from edge_tracker.export import engine_selection, verification
from edge_tracker.export.build import build_model
from edge_tracker.export.isolation import run_in_subprocess

pytestmark = pytest.mark.slow


@pytest.fixture
def fps_queue(fake_gpu, monkeypatch):
    """A list to fill with the FPS that each variant will report, in order."""
    fake_gpu.tensorrt.has_plugins, fps_values = True, []
    monkeypatch.setattr(verification, "measure_search_fps", lambda *_: fps_values.pop(0))
    return fps_values


def uses_plugins(build):
    return any(".plugins.engine" in name for name in build.model.manifest.files)


@pytest.mark.parametrize(
    ("fps_values", "fastest"), [([900, 800], "standard"), ([800, 900], "plugin")]
)
def test_build_selects_fastest_variant_and_tracker_loads_it(
    fake_gpu, fps_queue, bundled_model, tmp_path, clip, fps_values, fastest
):
    fps_queue += fps_values
    build = build_model(bundled_model, tmp_path / "built")
    assert [line.split()[0] for line in build.summary.splitlines() if "(kept)" in line] == [fastest]
    assert uses_plugins(build) == (fastest == "plugin")
    assert b"EdgeTracker" not in build.model.read("search.fp16.onnx")
    fake_gpu.tensorrt.registered_plugins.clear()  # As in a new process.
    with Tracker(build.model.path) as tracker:
        tracker.init(*clip[0])
        assert tracker.update(clip[1][0]).state == "tracking"
    assert fake_gpu.calls["build"] == 4


def test_tracker_rebuilds_plugin_engines_if_kernels_are_missing(
    fps_queue, bundled_model, tmp_path, monkeypatch, caplog
):
    fps_queue += [800, 900, 800]
    build_model(bundled_model, tmp_path / "built")
    monkeypatch.setattr(kernels, "is_available", lambda: False)
    Tracker(tmp_path / "built").close()
    assert "Building them once" in caplog.text


@pytest.mark.parametrize("failing_variant", ["standard", "plugin"])
def test_build_selects_another_variant_if_one_crashes(
    fps_queue, bundled_model, tmp_path, monkeypatch, failing_variant
):
    fps_queue += [900]
    evaluate_variant = engine_selection.evaluate_variant
    monkeypatch.setattr(
        engine_selection,
        "evaluate_variant",
        lambda x, *rest: (
            run_in_subprocess(os.abort) if x.name == failing_variant else evaluate_variant(x, *rest)
        ),
    )
    build = build_model(bundled_model, tmp_path / "built")
    assert f"{failing_variant} graph: failed: abort crashed" in build.summary
    assert uses_plugins(build) == (failing_variant == "standard")


def test_int8_build_evaluates_both_variants_with_and_without_plugins(
    fps_queue, bundled_model, tmp_path
):
    pytest.importorskip(
        "onnxruntime", "1.24"
    )  # 1.23, which runs the fake engines, miscomputes FP16 Q/DQ.
    fps_queue += [1, 4, 2, 3]
    lines = build_model(bundled_model, tmp_path / "built", precision="int8").summary.splitlines()
    assert [line.split(" graph")[0].strip() for line in lines[1:5]] == [
        "standard",
        "all-fp16",
        "plugin",
        "all-fp16 plugin",
    ]
    assert "(kept)" in lines[2]
