import json
import re
from collections import Counter

import cv2
import numpy as np
import onnx
import pytest
from onnx.utils import Extractor

from edge_tracker import Alignment, Tracker
from edge_tracker.backends.onnxruntime import open_graphs
from edge_tracker.calib import dataset
from edge_tracker.calib.calibration import CALIBRATION_FILE, Calibration, GraphCalibration
from edge_tracker.calib.quantiser import find_quantisable_nodes, measure_ranges
from edge_tracker.calib.samples import create_sample_inputs, create_scene_samples
from edge_tracker.calib.sensitivity import measure_layer_errors
from edge_tracker.core.alignment import IDENTITY_ALIGNMENT
from edge_tracker.core.boxes import compute_iou
from edge_tracker.core.errors import InputError
from edge_tracker.core.manifest import get_graph_file_name
from edge_tracker.core.model_directory import (
    ModelDirectory,
    find_bundled_models,
    write_model_directory,
)
from edge_tracker.core.signature import slice_batch
from edge_tracker.export.build import build_model
from edge_tracker.export.precisions import convert_graphs
from edge_tracker.onnx_utils import infer_shapes
from edge_tracker.runtime.sequences import LabelledFrame
from edge_tracker.video.scene import as_thermal
from support.data import write_video
from support.helpers import ON_CPU, assert_cli_error, run_cli, track_clip, unpack_stored


@pytest.fixture(scope="module")
def rows(bundled_model):
    inputs = create_sample_inputs(
        open_graphs(bundled_model.read_graphs()), create_scene_samples(bundled_model.manifest)
    )
    return [slice_batch(inputs, index) for index in range(4)]


def run_build(*arguments):
    return run_cli("--precision", "int8", *arguments, *ON_CPU, module="edge_tracker.build_engine")


@pytest.mark.parametrize("model_name", find_bundled_models())
def test_qdq_nodes_meet_tensorrt_requirements(model_name):
    """TensorRT's parser accepts some violations, and then builds an incorrect engine or none."""
    model = ModelDirectory.open(model_name)
    sensitive_layers = Calibration.load(model).graphs["search"].sensitive_layers
    for variant, graphs in convert_graphs(model, "int8").items():
        onnx.checker.check_model(graphs["search"], full_check=True)
        proto = onnx.load_from_string(graphs["search"])
        assert [opset.version for opset in proto.opset_import] == [
            17 if variant == "standard" else 19
        ]
        weights = {t.name: onnx.numpy_helper.to_array(t) for t in proto.graph.initializer}
        producers, int8_count = {node.output[0]: node for node in proto.graph.node}, 0
        for node in proto.graph.node:
            sources = [producers[x].op_type if x in producers else None for x in node.input]
            if "DequantizeLinear" in sources:
                assert node.op_type == "Conv"
                assert sources[:2] == ["DequantizeLinear"] * 2
                assert node.name not in sensitive_layers
                assert "DequantizeLinear" not in sources[2:]
                int8_count += 1
            elif node.name in sensitive_layers:
                assert weights[node.input[1]].dtype == np.float16
            if node.op_type == "QuantizeLinear":
                scale, zero_point = weights[node.input[1]], weights[node.input[2]]
                assert (scale > 0).all()
                assert (zero_point.dtype, zero_point.any()) == (np.int8, False)
                axes = [field.i for field in node.attribute if field.name == "axis"]
                assert scale.size == 1 or axes == [0]
        assert int8_count > len(sensitive_layers) / 2


def test_percentile_and_entropy_ranges_are_narrower_than_minmax(bundled_model, rows):
    # Entropy takes about a second for each layer, so only the first few are used.
    graph = bundled_model.read_graphs()["search"]
    last_tensor = list(find_quantisable_nodes(graph).values())[3]
    graph = (
        Extractor(infer_shapes(graph)).extract_model(["crop"], [last_tensor]).SerializeToString()
    )
    rows = [{"crop": row["crop"]} for row in rows]
    minmax_ranges, *clipped = (
        np.array(list(measure_ranges(graph, rows, method).values()))
        for method in ("minmax", "percentile", "entropy")
    )
    for ranges in clipped:
        assert (ranges < minmax_ranges * 1.01).all()
        assert 0.3 < np.mean(ranges / minmax_ranges) < 0.995


def test_measure_layer_errors_ranks_miscalibrated_layer_highest(bundled_model, rows):
    graph = bundled_model.read_graphs()["search"]
    ranges = dict(Calibration.load(bundled_model).graphs["search"].ranges)
    # Every path includes this layer. A layer in a residual branch would add little error.
    layer, tensor = list(find_quantisable_nodes(graph).items())[2]
    ranges[tensor] *= 200
    errors = measure_layer_errors(graph, ranges, rows[:1])
    assert max(errors, key=errors.get) == layer


@pytest.mark.parametrize("data", ["stored", "clips", "video"])
def test_int8_build_reports_mean_iou_and_tracks(otb_clip, clip, bundled_model, tmp_path, data):
    video = write_video(tmp_path / "a.avi", [frame for frame, _ in clip[:6]])
    options = {
        "stored": (),
        "clips": ("--calib", otb_clip, "--ranges", "minmax"),
        "video": ("--calib", video, "--box", ",".join(map(str, clip[0][1]))),
    }[data]
    process = run_build("--output", tmp_path / "built", *options)
    assert process.returncode == 0, process.stderr
    int8_iou, fp32_iou = map(
        float, re.search(r"is (\S+) in INT8.* (\S+) in FP32", process.stdout).groups()
    )
    assert "mean IoU" in process.stdout
    assert not re.search(r"\bsuccess\b", process.stdout)
    assert abs(fp32_iou - int8_iou) < (0.12 if data == "video" else 0.03)
    built = ModelDirectory.open(tmp_path / "built")
    assert (built.read(CALIBRATION_FILE) == bundled_model.read(CALIBRATION_FILE)) == (
        data == "stored"
    )
    boxes = track_clip(clip, Tracker(built.path, backend="onnxruntime", precision="int8"))
    assert 0.85 < compute_iou(boxes, track_clip(clip)).mean() < 1


@pytest.mark.slow
def test_int8_build_rejects_missing_or_inaccurate_calibration(bundled_model, tmp_path):
    files = {name: bundled_model.read(name) for name in bundled_model.manifest.files}
    stored = json.loads(files.pop(CALIBRATION_FILE))
    uncalibrated = write_model_directory(tmp_path / "uncalibrated", bundled_model.manifest, files)
    assert_cli_error(run_build(uncalibrated.path, "--output", tmp_path / "built"), "--calib")
    damaged = write_model_directory(
        tmp_path / "damaged", bundled_model.manifest, files | {CALIBRATION_FILE: b"[]"}
    )
    with pytest.raises(InputError, match=r"calibration\.json is damaged"):
        Calibration.load(damaged)
    search = stored["graphs"]["search"]
    search["ranges"] = dict.fromkeys(search["ranges"], 900)
    files[CALIBRATION_FILE] = json.dumps(stored).encode()
    miscalibrated = write_model_directory(tmp_path / "miscalibrated", bundled_model.manifest, files)
    with pytest.raises(InputError, match=r"lowers accuracy by more than the limit of 0\.03"):
        build_model(miscalibrated, tmp_path / "built", precision="int8", backend="onnxruntime")
    assert not (tmp_path / "built").exists()


@pytest.mark.slow
def test_convert_graphs_folds_and_quantises_aliased_weights_of_stored_model(tmp_path):
    unpack_stored(2, tmp_path)
    stored = ModelDirectory.open(tmp_path / "model")
    graph = stored.read_graphs()["search"]
    # The released calibration skipped a convolution whose weights came through Identity.
    ranges = dict.fromkeys(find_quantisable_nodes(graph).values(), 8.0)
    calibration = Calibration("minmax", 1, {"search": GraphCalibration(ranges, [])})
    files = {get_graph_file_name(name): content for name, content in stored.read_graphs().items()}
    model = write_model_directory(
        tmp_path / "int8", stored.manifest, files | calibration.serialize()
    )
    for precision in ("fp32", "fp16", "int8"):
        nodes = onnx.load_from_string(
            convert_graphs(model, precision)["standard"]["search"]
        ).graph.node
        producers = {node.output[0]: node.op_type for node in nodes}
        sources = Counter(producers.get(x.input[1]) for x in nodes if x.op_type == "Conv")
        assert sources.keys() <= {None, "DequantizeLinear"}
    assert sources["DequantizeLinear"] > len(find_quantisable_nodes(graph))


def test_run_tracker_crops_thermal_frame_through_alignment(clip):
    model, size = ModelDirectory.open("siammff-edge"), clip[0][0].shape[1::-1]
    mirror = ((-1, 0, size[0]), (0, 1, 0), (0, 0, 1))
    alignment = Alignment(homography=mirror, colour_size=size, thermal_size=size)
    runners = open_graphs(model.read_graphs())

    def record_crop(transform, alignment):
        items = [LabelledFrame((x, transform(as_thermal(x))), box) for x, box in clip[:2]]
        run = dataset.run_tracker(model.manifest, runners, [lambda: items], alignment)
        return run.search_inputs[0]["crop"]

    expected = record_crop(lambda frame: frame, None)
    actual = record_crop(lambda frame: cv2.flip(frame, 1), alignment)
    assert np.abs(actual.astype(int) - expected)[..., 3].mean() < 2


def test_build_engine_passes_alignment_to_calibration(otb_clip, tmp_path):
    IDENTITY_ALIGNMENT.save(tmp_path / "alignment.json")
    options = ("--output", tmp_path / "built", "--alignment", tmp_path / "alignment.json")
    assert_cli_error(run_build(*options), "need --calib")
    assert_cli_error(run_build(*options, "--calib", otb_clip), "reads one camera")
