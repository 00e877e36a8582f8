"""Tracking with templates and frames on the device: on the fakes, and on each real backend."""

import gc
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import onnx.parser
import pytest

from edge_tracker import BackendError, Frame, InputError, MultiTracker, Tracker, kernels
from edge_tracker.backends import gpu
from edge_tracker.backends.tensorrt import SerializedEngines, open_engines
from edge_tracker.core.crops import CropTransform
from edge_tracker.core.host_frames import open_host_frame
from edge_tracker.core.model_directory import FUSION_MODEL, ModelDirectory, find_bundled_models
from edge_tracker.core.network_crops import CameraWindow, render_crop
from edge_tracker.core.signature import Prior
from edge_tracker.export import runner_factory
from edge_tracker.export.engine_builder import build_plan
from edge_tracker.runtime.searcher import Crop, SearchRequest
from edge_tracker.runtime.searcher_factory import create_searcher
from edge_tracker.video.scene import as_thermal
from support.fake_kernels import Producer
from support.frames import PIXEL_FORMATS, TorchProducer, encode_frame
from support.helpers import track_clip

ON_CPU = {"backend": "onnxruntime"}


@pytest.fixture
def fake_backend(fake_gpu, monkeypatch, tmp_path):
    """Skip the verification of a build, which is slow."""

    def build_engines(model, precision):
        graphs = model.read_graphs().items()
        return SerializedEngines(
            {x: build_plan(graph, tmp_path / "timings") for x, graph in graphs}
        )

    monkeypatch.setattr(runner_factory, "load_or_build_engines", build_engines)
    fake_gpu.integrated, producer = False, Producer(fake_gpu)
    yield SimpleNamespace(options={}, upload=producer.upload, device=fake_gpu)
    producer.close()


@pytest.fixture(
    params=["fake", *(pytest.param(x, marks=pytest.mark.gpu) for x in ("torch", "tensorrt"))]
)
def backend(request, caplog):
    if request.param == "fake":
        yield request.getfixturevalue("fake_backend")
        return
    pytest.importorskip("torch")
    if request.param == "tensorrt" and not gpu.find_tensorrt_module():
        pytest.skip("needs TensorRT")
    producer = TorchProducer()
    yield SimpleNamespace(options={"backend": request.param}, upload=producer.upload)
    producer.close()
    assert [record.getMessage() for record in caplog.get_records("call")] == []


def track_frames(tracker, inputs, box, convert=lambda *frames: frames):
    """`convert` runs just before each call, as a producer overwrites its one buffer."""
    frame, *thermal = convert(*inputs[0])
    tracker.init(frame, box, *thermal)
    return [tracker.update(*convert(*frames)) for frames in inputs[1:]]


def assert_results_match(actual, expected):
    assert [x.state for x in actual] == [x.state for x in expected]
    np.testing.assert_allclose([x.box for x in actual], [x.box for x in expected], atol=1)


@pytest.mark.parametrize("model_name", find_bundled_models())
def test_bundled_model_matches_onnx_runtime_from_another_thread(backend, clip, model_name):
    manifest = ModelDirectory.open(model_name).manifest
    inputs = [(x, as_thermal(x))[: 1 + manifest.thermal] for x, _ in clip[:13]]
    masks = bool(manifest.mask_step)
    expected = track_frames(Tracker(model_name, masks=masks, **ON_CPU), inputs, clip[0][1])
    with (
        Tracker(model_name, masks=masks, **backend.options) as tracker,
        ThreadPoolExecutor(1) as pool,
    ):
        actual = pool.submit(track_frames, tracker, inputs, clip[0][1]).result()
    assert_results_match(actual, expected)
    if masks:
        assert (actual[-1].mask ^ expected[-1].mask).sum() < 0.1 * expected[-1].mask.sum()


def test_device_frames_match_host_frames_in_every_format(backend, clip):
    reference = Tracker("rnsf-edge", **ON_CPU)
    with Tracker("rnsf-edge", **backend.options) as tracker:
        for index, name in enumerate(PIXEL_FORMATS):
            inputs = [(encode_frame(frame, name), name) for frame, _ in clip[:4]]
            interface = ("dlpack", "cuda_array_interface")[index % 2]

            def upload(buffer, pixel_format, interface=interface):
                return (Frame(backend.upload(buffer, interface), pixel_format),)

            assert_results_match(
                track_frames(tracker, inputs, clip[0][1], upload),
                track_frames(reference, inputs, clip[0][1], lambda *x: (Frame(*x),)),
            )


def test_either_camera_may_be_on_device(backend, clip):
    inputs = [(x, as_thermal(x)[::2, ::2].astype(np.uint16) * 9 + 7000) for x, _ in clip[:4]]
    expected = track_frames(Tracker(FUSION_MODEL, **ON_CPU), inputs, clip[0][1])
    with Tracker(FUSION_MODEL, **backend.options) as tracker:
        for convert in (
            lambda colour, thermal: (backend.upload(colour), thermal),
            lambda colour, thermal: (colour, backend.upload(thermal)),
            lambda colour, thermal: (backend.upload(colour), backend.upload(thermal)),
        ):
            assert_results_match(track_frames(tracker, inputs, clip[0][1], convert), expected)


def test_lost_target_is_redetected_in_device_frames(backend, clip):
    frames = [frame for frame, _ in clip[:3]] + [np.full_like(clip[0][0], 90)] * 3
    inputs = [(x,) for x in (*frames, *[np.roll(clip[2][0], -150, 1)] * 8)]
    with Tracker("rnsf-edge", **backend.options) as tracker:
        results = track_frames(tracker, inputs, clip[0][1], lambda x: (backend.upload(x),))
    assert (results[4].state, results[-1].state) == ("lost", "tracking")
    np.testing.assert_allclose(results[-1].box, np.subtract(clip[2][1], (150, 0, 0, 0)), atol=8)


def test_kept_crops_outlive_their_frames_in_mixed_batch(backend, clip, bundled_model):
    (frame, (x, y, width, height)), manifest = clip[0], bundled_model.manifest
    transform = CropTransform.from_scale(x + width / 2, y + height / 2, 1.1)
    prior = Prior((40, 40), (40, 40), 0, 0)
    with Tracker("rnsf-edge", **backend.options) as tracker:
        searcher = tracker._runtime.searcher
        view = searcher.open_frame(backend.upload(frame))
        window = CameraWindow(view, transform)
        template = searcher.encode_template(Crop(manifest.template_side, window), (40, 40))
        templates = [searcher.blend_templates(template, template, 0.3)] * manifest.templates.count
        searched, kept, on_host = (
            Crop(manifest.search_side, x) for x in (window, window, window._replace(frame=frame))
        )
        [expected] = searcher.search([SearchRequest(searched, templates, prior)])
        searcher.keep_crop(kept)
        blank = CameraWindow(searcher.open_frame(backend.upload(frame * 0)), transform)
        crops = [searched, Crop(manifest.search_side, blank), kept, on_host, searched]
        results = [
            x.result for x in searcher.search([SearchRequest(x, templates, prior) for x in crops])
        ]
    assert results.pop(1)[4] < expected.result[4] - 0.2
    np.testing.assert_allclose(results, [expected.result] * 4, atol=0.5)


def test_padding_rows_do_not_read_freed_frame(fake_backend, clip, bundled_model):
    manifest, producer = bundled_model.manifest, Producer(fake_backend.device)
    with Tracker("rnsf-edge") as tracker:
        searcher, prior = tracker._runtime.searcher, Prior((40, 40), (40, 40), 0, 0)
        templates = [searcher.encode_template(Crop(manifest.template_side, 0), (40, 40))]

        def search(frame, row_count):
            window = CameraWindow(searcher.open_frame(frame), CropTransform.from_scale(99, 99, 1))
            crops = [Crop(manifest.search_side, window) for _ in range(row_count)]
            requests = [
                SearchRequest(x, templates * manifest.templates.count, prior) for x in crops
            ]
            return searcher.search(requests)[0].result

        expected = search(producer.upload(clip[0][0]), 4)
        producer.close()
        np.testing.assert_allclose(search(clip[0][0], 3), expected, atol=0.01)


def test_device_frame_slices_and_crops_match_host(backend, clip):
    buffer = encode_frame(clip[0][0], "nv12")
    host, transform = open_host_frame(Frame(buffer, "nv12")), CropTransform.from_scale(20, 90, 1)
    with Tracker("rnsf-edge", **backend.options) as tracker:
        view = tracker._runtime.searcher.open_frame(Frame(backend.upload(buffer), "nv12"))
        for index in np.s_[3:900:7, 5:60:3], np.s_[:, :], np.s_[400:500, 0:9]:
            assert view[index].shape == host[index].shape
            np.testing.assert_allclose(view[index].astype(int), host[index], atol=1)
        crops = (render_crop(48, CameraWindow(x, transform)).astype(int) for x in (view, host))
        np.testing.assert_allclose(*crops, atol=1)


def test_targets_keep_their_own_templates_across_batches(backend, clip):
    boxes = [(40 + 28 * index, 60 + 60 * (index % 4), 40, 36) for index in range(18)]
    results = []
    for options, convert in ((backend.options, backend.upload), (ON_CPU, np.asarray)):
        with MultiTracker("rnsf-edge", **options) as tracker:
            targets = [tracker.add(convert(clip[0][0]), box) for box in boxes]
            tracker.update(convert(clip[0][0]))
            tracker.remove(targets[0])
            results.append(list(tracker.update(convert(clip[0][0])).values()))
    assert_results_match(*results)


@pytest.mark.parametrize("is_on_device", [False, True])
def test_update_copies_only_crop_and_a_few_floats(fake_backend, clip, bundled_model, is_on_device):
    device, convert = fake_backend.device, fake_backend.upload if is_on_device else np.asarray
    crop_byte_count = 0 if is_on_device else bundled_model.manifest.search_side**2 * 3
    with Tracker("rnsf-edge") as tracker:
        tracker.init(convert(clip[0][0]), clip[0][1])
        tracker.update(convert(clip[1][0]))
        frame = convert(clip[2][0])
        device.calls.clear(), device.copied_bytes.clear()
        tracker.update(frame)
        assert device.calls == {"replay": 1}
        assert device.copied_bytes["download"] == 5 * 4
        assert 0 < device.copied_bytes.total() - crop_byte_count < 256


def test_template_updates_download_no_template(fake_backend, clip):
    with Tracker("rnsf-edge") as tracker:
        fake_backend.device.calls.clear(), fake_backend.device.copied_bytes.clear()
        track_clip(clip, tracker)
    assert fake_backend.device.calls["replay"] > len(clip)
    assert fake_backend.device.copied_bytes["download"] < 2 * 5 * 4 * len(clip)


def test_slots_grow_with_targets_and_are_freed(fake_backend, clip):
    with MultiTracker("rnsf-edge") as tracker:
        initial_count = len(fake_backend.device.memory)
        targets = [tracker.add(*clip[0]) for _ in range(100)]
        assert len(fake_backend.device.memory) >= initial_count + 100 // 16
        gc.disable()  # Reference counts alone must free the slots.
        try:
            for target in targets[1:]:
                tracker.remove(target)
            tracker.update(clip[1][0])
        finally:
            gc.enable()
        assert len(fake_backend.device.memory) <= initial_count + 1


def test_tracker_without_kernels_blends_on_host_and_rejects_device_frames(
    fake_backend, clip, monkeypatch
):
    monkeypatch.setattr(kernels, "is_available", lambda: False)
    with Tracker("rnsf-edge") as tracker:
        np.testing.assert_allclose(track_clip(clip[:14], tracker), track_clip(clip[:14]), atol=0.01)
        with pytest.raises(BackendError, match="reinstall with nvcc"):
            tracker.update(fake_backend.upload(clip[1][0]))


def test_invalid_device_frame_is_rejected(backend):
    valid = {"shape": (8, 8), "typestr": "<u2", "data": (4096, False), "version": 3}
    with Tracker("rnsf-edge", **backend.options) as tracker:
        for changes, expected_message in [
            ({}, "must be on the tracker's GPU"),
            ({"shape": (3, 8, 8)}, r"grey, BGR or BGRA image; got shape \(3, 8, 8\)"),
            ({"typestr": "<i4"}, "got int32"),
            ({"strides": (17, 2)}, "multiples of 2 bytes"),
            ({"strides": (2**32, 2)}, "strides must be at most"),
            ({"mask": object()}, "masked"),
        ]:
            with pytest.raises(InputError, match=expected_message):
                tracker.init(
                    SimpleNamespace(__cuda_array_interface__=valid | changes), (1, 1, 4, 4)
                )


def create_graph(inputs, outputs, nodes):
    def declare(shapes):
        types = {"crop": "uint8"}
        return ", ".join(f"{types.get(x, 'float')}[N, {shape}] {x}" for x, shape in shapes.items())

    header = '<ir_version: 8, opset_import: ["" : 17]>'
    text = f"{header} graph ({declare(inputs)}) => ({declare(outputs)}) {{ {nodes} }}"
    return onnx.parser.parse_model(text).SerializeToString()


def test_two_templates_of_any_shape_are_bound_to_separate_inputs(fake_gpu, tmp_path):
    """The template is the crop itself, and the result holds the two templates' means."""
    crop, shape = {"crop": "7, 7, 3"}, "7, 7, 3"
    graphs = {
        "template": create_graph(crop, {"template": shape}, "template = Cast<to = 1>(crop)"),
        "search": create_graph(
            {**crop, "template": shape, "recent_template": shape, "prior": "6"},
            {"result": "2"},
            """first = ReduceMean<axes = [1, 2, 3]>(template)
            recent = ReduceMean<axes = [1, 2, 3]>(recent_template)
            both = Concat<axis = 1>(first, recent)
            result = Flatten(both)""",
        ),
    }
    plans = {name: build_plan(graph, tmp_path / "timings") for name, graph in graphs.items()}
    runners = open_engines(SerializedEngines(plans), plans, max_batch_size=2)
    searcher, prior = (
        create_searcher(runners, masks=False, max_batch_size=2),
        Prior((1, 1), (1, 1), 0, 0),
    )
    dark, light = (searcher.encode_template(Crop(7, value), (1, 1)) for value in (10, 50))
    pairs = [(dark, light), (light, searcher.blend_templates(dark, light, 0.25)), (dark, dark)]
    outputs = searcher.search([SearchRequest(Crop(7, 0), pair, prior) for pair in pairs])
    np.testing.assert_allclose([x.result for x in outputs], [(10, 50), (50, 20), (10, 10)])
