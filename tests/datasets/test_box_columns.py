import numpy as np
import pytest

from edge_tracker.core.errors import InputError
from edge_tracker.datasets.box_files import read_boxes, read_target_boxes
from support.data import write_file

BOX = [205, 151, 17, 50]


@pytest.fixture
def read_targets(tmp_path):
    def read_targets(text):
        targets = read_target_boxes(write_file(tmp_path / "clip.csv", text))
        return {
            name: (x[0] if x[0] is None else x[0].tolist(), x[1]) for name, x in targets.items()
        }

    return read_targets


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("x0,y0,x1,y1", "205,151,222,201"),
        ("xtl,ytl,xbr,ybr", "205,151,222,201"),
        ("# x1 y1 x2 y2", "205,151,222,201"),
        ("# format: x1 y1 x2 y2", "205 151 222 201"),
        ("% xmin, ymin, xmax, ymax", "205,151,222,201"),
        ("Top Left X,Top Left Y,Bottom Right X,Bottom Right Y", "205,151,222,201"),
        ("bbox_top,bbox_left,bbox_bottom,bbox_right", "151,205,201,222"),
        ("l,t,r,b", "205,151,222,201"),
        ("filename,width,height,class,xmin,ymin,xmax,ymax", "a,360,240,car,205,151,222,201"),
        ("centerX,centerY,width,height", "213.5,176,17,50"),
        ("x_centre (px);y_centre (px);W [px];H [px]", "213,5;176;17;50"),
        ("x0,y0,w,h", "205,151,17,50"),
        ("x0,y0,x1,y1,x2,y2,x3,y3", "205,151,222,151,222,201,205,201"),
        ("#,x,y,w,h", "0,205,151,17,50"),
        ("\tx\ty\tw\th", "0\t205\t151\t17\t50"),
        ('"","x","y","w","h"', '"0",205,151,17,50'),
        ("sep=;\nExport 3;of;2027\n\nx;y;w;h;", "205;151;17;50;"),
        ("frame,id,bb_left,bb_top,bb_width,bb_height,conf,x,y,z", "1,1,206,152,17,50,1,-1,-1,-1"),
    ],
)
def test_header_selects_the_box_format(tmp_path, header, row):
    assert read_boxes(write_file(tmp_path / "a.txt", f"{header}\n{row}")).tolist() == [BOX]


@pytest.mark.parametrize(
    "header",
    [
        "a,b,c,d",
        "# links oben rechts unten",
        "x,y,w,depth",
        "x,y,x,y",
        "x (%),y (%),w (%),h (%)",
        "x,y,w",
        "frame,x,y,w,h",
        "x,y,w,h\npx,px,mm,mm",
        ",0,1,2,3",
    ],
)
def test_unknown_header_is_rejected_with_its_line(read_targets, header):
    with pytest.raises(InputError, match=r"clip\.csv, line"):
        read_targets(f"{header}\n205,151,222,201\n")


def test_unknown_column_is_reported(read_targets, caplog):
    assert read_targets("x,y,w,h,Notes\n205,151,17,50,a")[""][1].tolist() == [BOX]
    assert "ignoring the columns Notes" in caplog.text


@pytest.mark.parametrize(
    ("header", "row", "expected_name"),
    [
        (",frame", "{row},{frame}", ""),
        ("Unnamed: 0,frame", "{row},{frame}", ""),
        ("index,frame", "{row},{frame}", ""),
        ("Frame No.,index", "{frame},{row}", ""),
        ("frame,track_id,label", "{frame},7,class{row}", "7"),
        ("id,frame,Track ID", "{row},{frame},7.0", "7"),
        ("index,video_frame,label,DroneID", "{row},{frame},class{row},7", "7"),
        ("class,frame,id", "car,{frame},7", "7"),
    ],
)
def test_frame_and_track_columns_have_precedence(read_targets, header, row, expected_name):
    rows = [row.format(row=n, frame=5 * n) + ",205,151,17,50" for n in range(3)]
    targets = read_targets("\n".join([f"{header},x,y,w,h", *rows]))
    assert [(name, x[0]) for name, x in targets.items()] == [(expected_name, [0, 5, 10])]


@pytest.mark.parametrize(
    "text",
    [
        "205,5;151,5;17,5;50,5",
        "x;y;w;h\n205,5;151,5;17,5;50,5",
        "205,500\t151,500\t17,500\t50,500",
        'x,y,w,h\n"205,5","151,5","17,5","50,5"',
        "205.500;151.500;17.500;50.500",
    ],
)
def test_decimal_comma_is_read(read_targets, text):
    assert read_targets(text)[""][1].tolist() == [[205.5, 151.5, 17.5, 50.5]]


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("1,205;151;17;50", "thousands"),
        ("1.205;151;17;50", "thousands"),
        ("1.205;151,5;17;50", "thousands"),
        ("0.5,0.6,0.05,0.2", "normalised"),
        ("frame,x1,y1,x2,y2\n0,0.5,0.6,0.55,1.0", "normalised"),
        ("0 0.5 0.6 0.05 0.2", "normalised"),
        ("x1,y1,x2,y2\n205,151,17,50", "x2 >= x1"),
        ("cx,cy,w,h,angle\n205,151,17,50,30", "four corners"),
        ("x,y,w,h\n205,,17,50", "line 2"),
        ("x,y,w,h,outside\n205,151,17,50,maybe", "maybe"),
        ("0,0,5,5,9,9\n1,1,5,5,9,9\n2,2,5,5,9,9", "a different target"),
        ("id,x,y,w,h\na,5,5,9,9\nb,5,5,9,9\na,5,5,9,9", "needs a frame column"),
        ("0,1,21,31,40,50,1,1,1.0", "count from 1"),
        ("1,0,0,21,31,40,50", "header"),
        ("0,1,2,3,4\n5,205,151,17,50\n6,205,151,17,50", "pandas"),
    ],
)
def test_ambiguous_file_is_rejected_with_the_cause(read_targets, text, expected_message):
    with pytest.raises(InputError, match=expected_message):
        read_targets(text)


@pytest.mark.parametrize(
    ("column", "visible_value", "absent_row"),
    [
        ("outside", "0", "205,151,17,50,1"),
        ("Out of view", "False", "205,151,17,50,TRUE"),
        ("is_visible", "yes", "205,151,17,50,no"),
        ("exist", "1", "205,151,17,50,0"),
        ("occluded", "1", ",,,,1"),
    ],
)
def test_absence_column_marks_the_target_absent(read_targets, column, visible_value, absent_row):
    text = f"frame,x,y,w,h,{column}\n0,205,151,17,50,{visible_value}\n1,{absent_row}"
    np.testing.assert_equal(read_targets(text)[""], ([0, 1], [BOX, [np.nan] * 4]))


@pytest.mark.parametrize(
    ("text", "expected_box"),
    [
        ("1,1,21,31,40,50,1,1,1.0\n2,1,21,31,40,50,0,7,1.0", [20, 30, 40, 50]),
        ("1,1,21,31,40,50,1,-1,-1,-1", [20, 30, 40, 50]),
        ("1,1,21,31,40,50,1,1", [20, 30, 40, 50]),
        ("1,1,21,31,40,50,1", [20, 30, 40, 50]),
        ("0,vehicle,0,21,31,40,50", [21, 31, 40, 50]),
        ("0,0,21,31,40,50,0.9,tracking,0.0,\n1,0,9,9,9,9,0.1,lost,0.1,2", [21, 31, 40, 50]),
    ],
)
def test_mot_darklabel_and_track_rows_need_no_header(read_targets, text, expected_box):
    np.testing.assert_equal(list(read_targets(text).values()), [([0], [expected_box])])


def test_darklabel_ids_are_separate_for_each_class(read_targets):
    assert list(read_targets("0,car,0,1,2,3,4\n1,person,0,1,2,3,4")) == ["car-0", "person-0"]


@pytest.mark.parametrize(
    "text",
    [
        "# my labels\n{0}\n{0}",
        "Crossing ground truth\n{0}\n{0}",
        "Flight 3\n% exported 2027-01-02 by Sam\n{0}\n{0}",
        "# 360 x 240\n{0}\n# occluded\n# 1,2,3,4\n{0}",
        "x,y,w,h\n# first pass\n{0}\nx,y,w,h\n{0}",
        'x,y,w,h,note\n{0},"two, or\nmore lines"\n{0},small; far',
        'x,y,w,h,note\n{0},5" drone\n{0},7" drone',
    ],
)
def test_titles_comments_and_notes_do_not_change_the_boxes(tmp_path, text):
    path = write_file(tmp_path / "a.txt", text.format("205,151,17,50"))
    assert read_boxes(path).tolist() == [BOX, BOX]


@pytest.mark.parametrize(
    "line",
    [
        "# boxes are corners",
        "# xyxy",
        "# x1y1x2y2",
        "# the columns are left, top and size",
        "# frames count from 1",
        "id,bbox",
        "# 1st 2nd 3rd 4th",
        "2O5,151,17,50",
        "#DIV/0!,151,17,50",
        "205,151,17,50\n# x1 y1 x2 y2",
    ],
)
def test_text_that_may_define_the_columns_is_rejected(tmp_path, line):
    with pytest.raises(InputError, match="line"):
        read_boxes(write_file(tmp_path / "a.txt", f"{line}\n205,151,17,50"))


@pytest.mark.parametrize("value", ["NA", "#N/A", "None", "null"])
def test_missing_values_mark_absence(tmp_path, value):
    path = write_file(tmp_path / "a.txt", f"{','.join([value] * 4)}\n205,151,17,50")
    np.testing.assert_equal(read_boxes(path), [[np.nan] * 4, BOX])


def test_blank_absence_flag_means_visible(tmp_path):
    path = write_file(tmp_path / "a.txt", "x,y,w,h,outside\n205,151,17,50,\n205,151,17,50,1")
    np.testing.assert_equal(read_boxes(path), [BOX, [np.nan] * 4])
