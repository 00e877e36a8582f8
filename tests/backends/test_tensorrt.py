import gc
import inspect
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import cache

import numpy as np
import pytest

from edge_tracker import BackendError, MultiTracker, Tracker, kernels
from edge_tracker.backends.onnxruntime import open_graphs
from edge_tracker.backends.tensorrt import PycudaDevice, SerializedEngines, open_engines
from edge_tracker.calib.samples import SampleBatch, create_scene_samples
from edge_tracker.core.errors import InputError
from edge_tracker.export.engine_builder import build_plan
from edge_tracker.export.verification import compute_reference, measure_errors
from support import fake_cuda, fake_tensorrt
from support.helpers import track_clip


@pytest.fixture
def plans(fake_gpu, bundled_model, tmp_path):
    return {
        name: build_plan(graph, tmp_path / "timings")
        for name, graph in bundled_model.read_graphs().items()
    }


def open_search_engine(plans, max_batch_size):
    return open_engines(SerializedEngines(plans), ["search"], max_batch_size=max_batch_size)[
        "search"
    ]


@pytest.fixture(scope="module")
def matches_reference(bundled_model):
    graphs, scene = bundled_model.read_graphs(), create_scene_samples(bundled_model.manifest)

    @cache
    def get_reference(row_count):
        samples = SampleBatch(*(np.resize(x, (row_count, *x.shape[1:])) for x in scene[:3]))
        return compute_reference(graphs, samples, open_graphs(graphs))

    def compare(runners, row_count=3):
        return max(measure_errors(runners, get_reference(row_count)).values()).error < 1e-4

    return compare


@pytest.mark.parametrize(("integrated", "has_extension"), [(True, True), (False, False)])
def test_runner_matches_reference_at_every_batch_size(
    fake_gpu, plans, matches_reference, monkeypatch, integrated, has_extension
):
    fake_gpu.integrated = integrated
    monkeypatch.setattr(kernels, "is_available", lambda: has_extension)
    runners = open_engines(SerializedEngines(plans), plans, max_batch_size=16)
    assert all(matches_reference(runners, row_count) for row_count in (16, 1, 2, 5, 9))
    assert fake_gpu.calls["replay"]


@pytest.mark.parametrize("integrated", [True, False])
def test_update_replays_one_graph_without_allocating(fake_gpu, clip, integrated):
    fake_gpu.integrated = integrated
    with MultiTracker("rnsf-edge") as tracker:
        for _ in range(3):
            tracker.add(*clip[0])
        assert tracker.backend == "tensorrt"
        fake_gpu.calls.clear()
        tracker.update(clip[1][0])
        assert fake_gpu.calls == {"replay": 1}


def test_contexts_share_one_activation_buffer(fake_gpu, plans):
    runners = open_engines(SerializedEngines(plans), plans, max_batch_size=4)
    contexts = fake_gpu.tensorrt.live_contexts
    assert len(contexts) == 1 + 3 * (len(runners) - 1)
    assert len({context._activations for context in contexts}) == 1


def test_runner_enqueues_directly_if_capture_fails(fake_gpu, plans, matches_reference, caplog):
    fake_gpu.should_fail_capture = True
    assert matches_reference(open_engines(SerializedEngines(plans), plans, max_batch_size=4))
    assert "without a CUDA graph" in caplog.text


def test_threads_capture_one_at_a_time_without_garbage_collection(fake_gpu):
    barrier, collector_states = threading.Barrier(2), []

    def capture():
        with closing(PycudaDevice()) as device, device.activate():

            def enqueue():
                if fake_gpu.streams[device.stream].captured_work is not None:
                    with suppress(threading.BrokenBarrierError):
                        barrier.wait(0.1)
                    collector_states.append(gc.isenabled())

            device.create_launch(enqueue)

    with ThreadPoolExecutor(2) as pool:
        for future in [pool.submit(capture) for _ in range(2)]:
            future.result()
    assert (barrier.broken, collector_states, gc.isenabled()) == (True, [False, False], True)


def test_close_frees_all_resources_once(fake_gpu, plans):
    runner = open_search_engine(plans, 2)
    assert fake_gpu.memory
    runner.close()
    runner.close()
    assert not fake_gpu.memory
    assert not fake_gpu.tensorrt.live_contexts
    with pytest.raises(InputError, match="closed"):
        runner.run({})


@pytest.mark.parametrize("allocation_count", range(0, 10, 3))
def test_runner_leaks_nothing_if_allocation_fails(fake_gpu, plans, allocation_count):
    fake_gpu.integrated, fake_gpu.remaining_allocation_count = False, allocation_count
    with pytest.raises(BackendError, match="out of memory"):
        open_search_engine(plans, 1)
    assert not fake_gpu.memory


def test_runner_error_suggests_rebuild_if_engine_cannot_load(fake_gpu, plans):
    fake_gpu.name = "Another GPU"
    with pytest.raises(BackendError, match="build_engine"):
        open_search_engine(plans, 1)


def test_runner_rejects_batch_size_outside_profile(plans):
    with pytest.raises(BackendError, match="rejects crop"):
        open_search_engine(plans, 32)


def test_fake_bindings_have_only_members_of_real_api():
    real = pytest.importorskip("cuda.bindings.driver")
    for name, fake in vars(fake_cuda.Device(integrated=False).create_bindings()).items():
        assert set(getattr(fake, "__members__", ())) <= set(dir(getattr(real, name))), name


def test_fake_tensorrt_has_only_members_of_real_api():
    real = pytest.importorskip("tensorrt_rtx")
    for name, fake in inspect.getmembers(fake_tensorrt, inspect.isclass):
        if fake.__module__ == fake_tensorrt.__name__ and name != "Library":
            public_members = {member for member in vars(fake) if not member.startswith("_")}
            assert public_members <= set(dir(getattr(real, name))), name


@pytest.mark.parametrize(
    ("backend", "expected_model"), [("auto", "rnsf-base"), ("onnxruntime", "rnsf-edge")]
)
def test_default_model_depends_on_backend(fake_gpu, clip, backend, expected_model):
    expected = track_clip(clip[:4], Tracker(expected_model, backend="onnxruntime"))
    with Tracker(backend=backend, precision="fp32") as tracker:
        np.testing.assert_allclose(track_clip(clip[:4], tracker), expected, atol=0.01)
