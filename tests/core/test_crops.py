import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_tracker.core.crops import PADDING_VALUE, CropTransform, crop_image

# Each pixel holds its own column and row.
RAMP = np.dstack([*np.meshgrid(np.arange(256), np.arange(256)), np.zeros((256, 256))]).astype("u1")
INTERIOR_COORDINATE = st.floats(100, 156)


def test_crop_equals_slice_at_unit_scale():
    np.testing.assert_array_equal(
        crop_image(RAMP, CropTransform.from_scale(50, 70, 1), 16), RAMP[62:78, 42:58]
    )


@given(INTERIOR_COORDINATE, INTERIOR_COORDINATE, st.floats(0.1, 4), st.floats(-3.2, 3.2))
def test_crop_samples_positions_of_transform(x, y, scale, angle):
    x_axis, y_axis = scale * np.array(
        [[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]
    )
    offsets = np.arange(32) - 15.5
    positions = (x, y) + offsets[None, :, None] * x_axis + offsets[:, None, None] * y_axis
    actual = crop_image(RAMP, CropTransform(x, y, tuple(x_axis), tuple(y_axis)), 32)
    np.testing.assert_allclose(actual[..., :2], positions - 0.5, atol=1.05)


@given(st.floats(-300, 300), st.floats(-300, 300), st.sampled_from([0.5, 1, 3]))
def test_crop_pads_outside_frame(x, y, scale):
    padded = np.pad(RAMP, [(400, 400), (400, 400), (0, 0)], constant_values=PADDING_VALUE)
    expected = crop_image(padded, CropTransform.from_scale(x + 400, y + 400, scale), 32).astype(int)
    assert np.abs(crop_image(RAMP, CropTransform.from_scale(x, y, scale), 32) - expected).max() <= 5


@pytest.mark.parametrize("scale", [2, 4])
def test_crop_does_not_alias_when_downsampling(scale):
    stripes = np.tile(np.array([0, 200], np.uint8), (256, 128))
    np.testing.assert_allclose(
        crop_image(stripes, CropTransform.from_scale(128, 128, scale), 32), 100, atol=2
    )


@given(st.floats(0, 256), st.floats(0, 256), st.floats(1.5, 6))
def test_snapped_crop_matches_affine_warp(x, y, scale):
    transform, noise = (
        CropTransform.snap_to_pixels(x, y, scale, 32),
        np.random.default_rng(0).integers(0, 99, RAMP.shape, "u1"),
    )
    assert (transform.x, transform.y, transform.scale * 8) == pytest.approx(
        (x, y, scale * 8), abs=0.5
    )
    warped = crop_image(noise, transform._replace(x=transform.x + 1e-6), 32)
    assert np.abs(crop_image(noise, transform, 32).astype(int) - warped)[1:-1, 1:-1].max() <= 3
