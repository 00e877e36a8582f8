import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_tracker.core.errors import InputError
from edge_tracker.datasets.box_files import read_boxes, read_detections, read_target_boxes
from edge_tracker.datasets.frame_sources import FrameSource
from support.data import write_file

BOXES = st.lists(st.tuples(*[st.integers(-999, 99999).map(lambda n: n / 8)] * 4), min_size=1)


@given(
    BOXES,
    st.sampled_from([",", ", ", "\t", ";", " ", "  "]),
    st.sampled_from(["\n", "\r\n", "\r", "\n\n", " \n"]),
    st.sampled_from(["", "\ufeff"]),
    st.booleans(),
    st.sampled_from(["{}", '"{}"', "{:.6e}"]),
)
def test_read_boxes_returns_same_values_for_any_text_format(
    tmp_path_factory, boxes, separator, newline, byte_order_mark, has_header, number_format
):
    lines = [list("xywh")] * has_header + [list(map(number_format.format, box)) for box in boxes]
    text = byte_order_mark + "".join(separator.join(line) + newline for line in lines)
    path = write_file(tmp_path_factory.getbasetemp() / "boxes.txt", text)
    np.testing.assert_allclose(read_boxes(path), boxes, rtol=1e-6)


@pytest.mark.parametrize(
    "line",
    [
        "1,2,3",
        "1;2.5;3,5;4",
        "1,2,x,4",
        "1,,2,3,4",
        "1;2;3,5",
        "end",
        "1,5 2,5 3,5 4,5",
        "1,5,2,5,3,5,4,5",
    ],
)
def test_read_boxes_reports_line_number_of_malformed_row(tmp_path, line):
    with pytest.raises(InputError, match="line 2"):
        read_boxes(write_file(tmp_path / "labels.txt", "1,2,3,4\n" + line))


@pytest.mark.parametrize(
    "text",
    [
        "10,20,30,40\n",
        "x1,y1,x2,y2\n10,20,40,60",
        "cx,cy,w,h\n25,40,30,40",
        "h,w,y,x\n40,30,20,10",
        "10,20,40,20,40,60,10,60",
        "0,10,20,30,40",
        "x,y,width,height,frame\n10,20,30,40,0",
        "frame0,class,x,y,w,h\n0,DRONE,10,20,30,40",
        "frame,target,x,y,w,h,score,state\n0,0,10,20,30,40,1,tracking\n1,0,9,9,9,9,0,lost",
    ],
)
def test_read_target_boxes_parses_each_column_format(tmp_path, text):
    ((indices, boxes),) = read_target_boxes(write_file(tmp_path / "a.csv", text)).values()
    assert boxes.tolist() == [[10, 20, 30, 40]]
    assert indices is None or indices.tolist() == [0]


def test_read_target_boxes_groups_by_target_and_sorts_by_frame(tmp_path):
    targets = read_target_boxes(
        write_file(tmp_path / "a.csv", "5,a,1,1,1,1\n5,b,2,2,2,2\n3,a,3,3,3,3")
    )
    assert {name: indices.tolist() for name, (indices, _) in targets.items()} == {
        "a": [3, 5],
        "b": [5],
    }
    assert targets["a"][1][:, 0].tolist() == [3, 1]
    with pytest.raises(InputError, match="two boxes in frame 5"):
        read_target_boxes(write_file(tmp_path / "a.csv", "5,1,1,1,1\n5,2,2,2,2"))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "3,-1,21,31,40,50,2.5,-1,-1,-1\n1,-1,1,1,4,5,0.5,-1,-1,-1\n3,-1,2,2,4,5,0,-1,-1,-1",
            {0: [[0, 0, 4, 5, 0.5]], 2: [[20, 30, 40, 50, 2.5], [1, 1, 4, 5, 0]]},
        ),
        ("1,-1,21,31,40,50,0.9", {0: [[20, 30, 40, 50, 0.9]]}),
        ("1,-1,21,31,40,50,-1,-1,-1,-1", {0: [[20, 30, 40, 50]]}),
        ("0,1,2,3,4\n0,5,6,7,8", {0: [[1, 2, 3, 4], [5, 6, 7, 8]]}),
        ("0,1,2,3,4,0.9", {0: [[1, 2, 3, 4, 0.9]]}),
        ("0,1,2,3,4,0.9,7", {0: [[1, 2, 3, 4, 0.9, 7]]}),
        (
            "frame,xmin,ymin,xmax,ymax,confidence,name\n4,1,2,4,6,0.5,van\n4,1,2,4,6,0.6,car",
            {4: [[1, 2, 3, 4, 0.5, 1], [1, 2, 3, 4, 0.6, 0]]},
        ),
        ("frame,class,x,y,w,h\n0,2,1,2,3,4", {0: [[1, 2, 3, 4, 1, 2]]}),
        ("frame,x,y,w,h,score\n", {}),
    ],
)
def test_read_detections_groups_rows_by_frame(tmp_path, text, expected):
    detections = read_detections(write_file(tmp_path / "det.txt", text))
    assert {index: rows.tolist() for index, rows in detections.items()} == expected


@pytest.mark.parametrize(
    "text",
    [
        "time,x,y,w,h\n0,1,2,3,4\n0.5,1,2,3,4",
        "image,x,y,w,h\n0.jpg,1,2,3,4\n9.jpg,1,2,3,4",
        ",x,y,w,h,score\n0,1,2,3,4,0.9\n1,5,6,7,8,0.8",
        "0,205,151,17,50,90\n1,204,151,17,50,85",
    ],
)
def test_read_detections_rejects_unknown_frames_and_ambiguous_columns(tmp_path, text):
    with pytest.raises(InputError, match="needs a"):
        read_detections(write_file(tmp_path / "det.txt", text))


@pytest.mark.parametrize(
    "text",
    ["image,x,y,w,h\n3.jpg,1,2,3,4\n5.jpg,1,2,3,4", "3,-1,2,3,3,4,0.9\n5,-1,2,3,3,4,0.9"],
)
def test_read_detections_matches_images_by_name(tmp_path, text):
    for number in (2, 3, 4, 5):
        write_file(tmp_path / "images" / f"{number}.jpg", "")
    path = write_file(tmp_path / "det.txt", text)
    assert list(read_detections(path, FrameSource(tmp_path / "images", path))) == [1, 3]
