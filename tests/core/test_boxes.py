import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_tracker.core import boxes

BOX = st.tuples(*[st.integers(-20, 40)] * 2, *[st.integers(1, 40)] * 2)


def list_pixels(box):
    x, y, width, height = map(round, box)
    return {(i, j) for i in range(x, x + width) for j in range(y, y + height)}


@given(BOX, BOX)
def test_iou_matches_pixel_counts(first, second):
    expected = len(list_pixels(first) & list_pixels(second)) / len(
        list_pixels(first) | list_pixels(second)
    )
    assert boxes.compute_iou(np.array([first]), np.array([second])) == pytest.approx([expected])


@given(BOX)
def test_validate_box_clips_to_frame(box):
    inside = list_pixels(box) & list_pixels((0, 0, 30, 20))
    if inside:
        assert list_pixels(boxes.validate_box(box, 30, 20)) == inside
    else:
        with pytest.raises(ValueError, match="outside"):
            boxes.validate_box(box, 30, 20)


@given(BOX)
def test_box_conversions_round_trip(box):
    assert boxes.compute_bounding_box(boxes.get_corners(box)) == box
    assert boxes.create_centred_box(*boxes.get_centre(box), *box[2:]) == box
