"""The real VOT toolkit runs the TraX server. Its `vot` command would check for updates online."""

import shlex
import sys

import numpy as np
import pytest

pytest.importorskip("vot")

from vot.experiment import run_experiment
from vot.region import Mask, Polygon
from vot.tracker import ObjectStatus, TrackerException, Trajectory
from vot.workspace import Workspace

from edge_tracker import MultiTracker
from edge_tracker.core.boxes import compute_iou, get_corners
from edge_tracker.video.scene import as_thermal
from support.data import format_rows, write_file

FRAME_COUNT = 6
STATIC_BOX = (60, 60, 40, 40)


def create_workspace(directory, clip, *options):
    """Write one sequence with both channels, whose second object appears in frame 2."""
    sequence = directory / "sequences/lap"
    for frame_number, (frame, _) in enumerate(clip[:FRAME_COUNT], 1):
        write_file(sequence / f"color/{frame_number}.png", frame)
        write_file(
            sequence / f"ir/{frame_number}.png",
            np.kron(as_thermal(frame), np.ones((2, 2), np.uint8)),
        )
    command = shlex.join([sys.executable, "-m", "edge_tracker.integrations.vot", *options])
    experiments = "{baseline: {type: unsupervised, multiobject: true}}"
    for path, text in {
        sequence / "sequence": "channels.color=color/%d.png\nchannels.ir=ir/%d.png\n",
        sequence / "groundtruth_car.txt": format_rows(box for _, box in clip[:FRAME_COUNT]),
        sequence / "groundtruth_tree.txt": "0\n0\n" + format_rows([STATIC_BOX] * (FRAME_COUNT - 2)),
        directory / "sequences/list.txt": "lap\n",
        directory / "trackers.ini": f"[edge]\nprotocol = trax\ncommand = {command}\n",
        directory
        / "config.yaml": f"registry: [trackers.ini]\nstack: {{experiments: {experiments}}}",
    }.items():
        write_file(path, text)
    workspace = Workspace.load(str(directory))
    return workspace, workspace.registry["edge"], workspace.dataset["lap"]


def convert_to_box(region):
    return region.x, region.y, region.width, region.height


def test_experiment_matches_multi_tracker_with_late_object(tmp_path, clip):
    workspace, tracker, sequence = create_workspace(tmp_path, clip)
    experiment = workspace.stack["baseline"]
    run_experiment(experiment, tracker, workspace.dataset)
    expected = {"car": [], "tree": []}
    with MultiTracker() as reference:
        names = {reference.add(*clip[0]): "car"}
        for index, (frame, _) in enumerate(clip[1:FRAME_COUNT], 1):
            for target, result in reference.update(frame).items():
                expected[names[target]].append(result.box)
            if index == 2:
                names[reference.add(frame, STATIC_BOX)] = "tree"
    for name, boxes in expected.items():
        trajectory = Trajectory.read(experiment.results(tracker, sequence), f"lap_{name}_001")
        regions = trajectory.regions()[-len(boxes) :]
        np.testing.assert_allclose(list(map(convert_to_box, regions)), boxes, atol=0.1)


def test_two_camera_server_reports_masks_after_polygon_and_mask_starts(tmp_path, clip):
    _, tracker, sequence = create_workspace(tmp_path, clip, "--model", "siammff-edge", "--masks")
    x, y, width, height = map(round, clip[0][1])
    polygon = Polygon(list(map(tuple, get_corners(clip[0][1]).tolist())))
    with tracker.runtime() as runtime:
        for region in (polygon, Mask(np.ones((height, width), np.uint8), (x, y))):
            runtime.initialize(sequence.frame(0), [ObjectStatus(region, {})])
            (status,), _ = runtime.update(sequence.frame(1), [])
            box = (*status.region.offset, *status.region.mask.shape[::-1])
            assert compute_iou([box], [clip[1][1]]) > 0.5
            assert float(status.properties["confidence"]) > 0.3


def test_server_reports_zero_confidence_and_input_errors_on_ir_channel(tmp_path, clip):
    _, tracker, sequence = create_workspace(tmp_path, clip, "--channel", "ir")
    write_file(tmp_path / "sequences/lap/ir/2.png", np.zeros_like(clip[0][0]))
    write_file(tmp_path / "sequences/lap/ir/3.png", "not an image")
    with tracker.runtime() as runtime:
        runtime.initialize(sequence.frame(0), [ObjectStatus(sequence.frame(0).object("car"), {})])
        statuses = [runtime.update(sequence.frame(1), [])[0][0] for _ in range(5)]
        assert float(statuses[-1].properties["confidence"]) == 0
        with pytest.raises(TrackerException, match=r"3\.png cannot be read"):
            runtime.update(sequence.frame(2), [])
