import pytest

from edge_tracker.core.errors import InputError
from edge_tracker.datasets.point_files import read_point_pairs
from support.data import write_file


@pytest.mark.parametrize(
    "text",
    [
        "1,2,3,4",
        "x,y,thermal x,thermal y\n1,2,3,4",
        "x_thermal,y_thermal,x_rgb,y_rgb\n3,4,1,2",
        "x,y,visibleX,visibleY\n3,4,1,2",
        "Calibration points\nid;Y (IR);X (IR);Color Y [px];Color X [px]\na;4;3;2;1",
        "# x_rgb x_ir y_rgb y_ir\n1 3 2 4",
        "ty,tx,row,col\n4,3,2,1",
    ],
)
def test_read_point_pairs_orders_columns_by_header(tmp_path, text):
    assert read_point_pairs(write_file(tmp_path / "points.csv", text)).tolist() == [[1, 2, 3, 4]]


@pytest.mark.parametrize(
    "header",
    [
        "x1,y1,x2,y2",
        "x,y,x,y",
        "x_boson,y_boson,x,y",
        "thermal,rgb",
        "x_ir,y_ir,x_thermal,y_thermal",
        "thermal x thermal y x y",
    ],
)
def test_read_point_pairs_rejects_ambiguous_header(tmp_path, header):
    with pytest.raises(InputError, match="name the columns"):
        read_point_pairs(write_file(tmp_path / "points.csv", f"{header}\n1,2,3,4"))
