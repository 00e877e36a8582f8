import gc

import cv2
import pytest
from hypothesis import settings

from edge_tracker.backends import gpu
from edge_tracker.core.model_directory import ModelDirectory
from edge_tracker.export import build, verification
from edge_tracker.video.scene import demo_scene
from support.fake_gpu import install_fake_gpu
from support.helpers import get_external_directory

settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("quick")


def pytest_collection_modifyitems(items):
    """Run the slowest files first, so that parallel workers finish together."""
    items.sort(key=lambda item: not {"training", "test_installs.py"} & set(item.path.parts[-2:]))


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not gpu.get_gpu_name():
        pytest.skip("needs an NVIDIA GPU")


@pytest.fixture(autouse=True)
def cache_directory(tmp_path_factory, monkeypatch):
    """Keep the tests out of the user's cache."""
    directory = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("XDG_CACHE_HOME", str(directory))
    return directory / "edge_tracker"


@pytest.fixture(scope="session")
def bundled_model():
    return ModelDirectory.open("rnsf-edge")


@pytest.fixture(scope="session")
def clip():
    """Frames of the demo scene, each with its box."""
    return list(demo_scene(30))


@pytest.fixture(scope="session")
def otb():
    return get_external_directory("EDGE_TRACKER_OTB", "a directory of OTB clips")


@pytest.fixture
def otb_clip(tmp_path, clip):
    """The demo scene in OTB's layout."""
    directory = tmp_path / "vidéo clips" / "Lap"
    (directory / "img").mkdir(parents=True)
    for frame_number, (frame, _) in enumerate(clip, 1):
        cv2.imwrite(str(directory / "img" / f"{frame_number}.bmp"), frame)
    lines = (",".join(map(str, box)) + "\n" for _, box in clip)
    (directory / "groundtruth_rect.txt").write_text("".join(lines))
    return directory


@pytest.fixture(scope="session")
def memoise_by_model():
    """Share the results of a build's slow steps, which depend only on the FP32 graphs."""
    results = {}

    def memoise(function):
        def call(model, precision, *arguments):
            if precision == "int8":
                return function(model, precision, *arguments)
            key = (
                function.__name__,
                precision,
                verification.GPU_TOLERANCE,
                *model.get_graph_checksums(),
            )
            if key not in results:
                results[key] = function(model, precision, *arguments)
            return results[key]

        return call

    return memoise


@pytest.fixture
def fake_gpu(monkeypatch, memoise_by_model):
    """Install the fakes, and afterwards check that nothing was leaked or misused."""
    device = install_fake_gpu(monkeypatch)
    for name in ("prepare_build", "compute_criteria"):
        monkeypatch.setattr(build, name, memoise_by_model(getattr(build, name)))
    yield device
    gc.collect()
    assert (device.faults, device.depth, len(device.memory)) == ([], 0, 0)
    assert not device.handles
