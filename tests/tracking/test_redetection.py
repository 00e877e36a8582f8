import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_tracker import Tracker
from edge_tracker.core.boxes import compute_iou
from edge_tracker.tracking.scanning import generate_tiles
from support.data import create_blob


def render_frame(centre=None):
    frame = np.tile(create_blob(1, (-99, -99))[0], (2, 3, 1))
    if not centre:
        return frame, None
    image, mask = create_blob(4)
    frame[centre[1] - 30 : centre[1] + 30, centre[0] - 30 : centre[0] + 30][
        mask[70:130, 70:130] > 0
    ] = image[mask > 0]
    ys, xs = np.nonzero(mask)
    return frame, (
        xs.min() - 100 + centre[0],
        ys.min() - 100 + centre[1],
        *np.ptp([xs, ys], axis=1) + 1,
    )


@pytest.mark.parametrize("new_centre", [(110, 100), (560, 360), (40, 350)])
def test_lost_box_is_frozen_until_target_is_redetected(new_centre):
    tracker = Tracker(backend="onnxruntime")
    tracker.init(*render_frame((100, 100)))
    tracker.update(render_frame((102, 100))[0])
    lost_results = [tracker.update(render_frame()[0]) for _ in range(16)][4:]
    assert {(result.state, result.box) for result in lost_results} == {
        ("lost", lost_results[0].box)
    }
    frame, box = render_frame(new_centre)
    *_, result = (tracker.update(frame) for _ in range(15))
    assert result.state == "tracking"
    assert compute_iou(np.array([result.box]), np.array([box], float)) > 0.6


@given(
    st.floats(0, 1), st.floats(0, 1), st.floats(20, 400), st.integers(1, 300), st.integers(1, 300)
)
def test_tiles_cover_frame_once_from_near_to_far(x_fraction, y_fraction, spacing, width, height):
    start = np.array([x_fraction * width, y_fraction * height])
    tiles = np.array([start, *generate_tiles(start, (spacing, spacing), (width, height))])
    pixels = np.array(list(itertools.product(np.linspace(0, width, 9), np.linspace(0, height, 9))))
    assert np.abs(pixels[:, None] - tiles).max(2).min(1).max() <= spacing / 2 + 1e-6
    assert len(np.unique(tiles, axis=0)) == len(tiles)
    assert (np.diff(np.abs(tiles - start).max(1)) > -1e-6).all()


def test_tiles_are_generated_lazily_in_huge_frame():
    assert next(generate_tiles((0, 0), (1e-3, 1e-3), (16384, 16384))) in [(1e-3, 0), (0, 1e-3)]
