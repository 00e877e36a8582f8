import numpy as np
import pytest

sv = pytest.importorskip("supervision")

from edge_tracker import MultiTracker
from edge_tracker.integrations.supervision import SupervisionTracker
from support.data import write_video
from support.helpers import ROOT

STATIC_BOX, WEAK_BOX = (60, 60, 40, 40), (500, 20, 30, 30)


def create_detections(car_box):
    return sv.Detections(
        sv.xywh_to_xyxy(np.array([WEAK_BOX, car_box, STATIC_BOX])),
        confidence=np.array([0.1, 0.9, 0.8]),
        class_id=np.array([0, 2, 5]),
        data={"class_name": np.array(["person", "car", "tree"])},
    )


def test_update_copies_detections_and_keeps_ids_when_rows_are_reordered(clip):
    tracker, detections = SupervisionTracker(), create_detections(clip[0][1])
    output = tracker.update(detections, clip[0][0])
    assert output.tracker_id.tolist() == [-1, 0, 1]
    assert detections.tracker_id is None
    output.tracker_id = None
    assert output == detections
    output = tracker.update(create_detections(clip[1][1])[[2, 0, 1]], clip[1][0])
    assert output.tracker_id.tolist() == [1, -1, 0]


def test_update_without_detections_returns_tracks_that_annotators_accept(clip):
    tracker, reference = SupervisionTracker(), MultiTracker()
    tracker.update(create_detections(clip[0][1]), clip[0][0], 10.0)
    reference.update(clip[0][0], detections=[clip[0][1], STATIC_BOX], timestamp=10.0)
    output = tracker.update(None, clip[1][0], 10.1)
    expected = reference.update(clip[1][0], timestamp=10.1)
    np.testing.assert_allclose(sv.xyxy_to_xywh(output.xyxy), [x.box for x in expected.values()])
    assert output.tracker_id.tolist() == list(expected)
    assert (output.class_id.tolist(), list(output["class_name"])) == ([2, 5], ["car", "tree"])
    for annotator in (sv.BoxAnnotator(), sv.LabelAnnotator()):
        assert (annotator.annotate(clip[1][0].copy(), output) != clip[1][0]).any()


@pytest.mark.parametrize("class_id", [None, np.array([3])])
def test_tracks_survive_empty_detections_until_reset(clip, class_id):
    tracker, (frame, box) = SupervisionTracker(), clip[0]
    tracker.update(sv.Detections(sv.xywh_to_xyxy(np.array([box])), class_id=class_id), frame, 5.0)
    assert tracker.update(sv.Detections.empty(), frame, 5.1).tracker_id.tolist() == []
    assert tracker.tracked_objects.tracker_id.tolist() == [0]
    np.testing.assert_equal(tracker.tracked_objects.class_id, class_id)
    tracker.reset()
    assert len(tracker.update(None, frame, 0.0)) == 0


def test_documented_program_annotates_video(tmp_path, clip, monkeypatch):
    page = (ROOT / "docs/integrations.md").read_text()
    write_video(tmp_path / "flight.mp4", [frame for frame, _ in clip[:7]], "mp4v")
    monkeypatch.chdir(tmp_path)
    variables = {"detect": lambda frame: create_detections(clip[2][1])}
    exec(page.split("```python")[1].split("```")[0], variables)
    assert variables["tracker"].tracked_objects.tracker_id.tolist() == [0, 1]
    assert (variables["annotated"] != variables["frame"]).any()
