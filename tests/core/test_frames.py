import numpy as np
import pytest

from edge_tracker import Frame, InputError, Tracker
from edge_tracker.core.crops import CropTransform
from edge_tracker.core.host_frames import open_host_frame
from edge_tracker.core.network_crops import CameraWindow, Gain, render_crop
from support.frames import PIXEL_FORMATS, add_row_padding, decode_frame, encode_frame
from support.helpers import track_clip

each_format = pytest.mark.parametrize("pixel_format", PIXEL_FORMATS[1:])


class DlpackArray:
    def __init__(self, array):
        self._array = array

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()


@each_format
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_slices_match_whole_frame_conversion(pixel_format, dtype):
    rng = np.random.default_rng(0)
    buffer = encode_frame(rng.integers(0, 256, (22, 30, 3), np.uint8), pixel_format)
    unit, expected = 1 if dtype == np.uint8 else 256, decode_frame(buffer, pixel_format)
    view = open_host_frame(Frame(add_row_padding(buffer.astype(dtype) * unit, 3), pixel_format))
    assert (view.shape, view.dtype) == (expected.shape, dtype)
    for _ in range(200):
        index = tuple(slice(*rng.integers((0, 0, 1), (25, 40, 4))) for _ in range(2))
        assert view[index].shape == expected[index].shape
        np.testing.assert_allclose(view[index] / unit, expected[index], atol=1)


@each_format
def test_tracker_matches_whole_frame_conversion(clip, pixel_format):
    buffers = [(encode_frame(frame, pixel_format), box) for frame, box in clip[:12]]
    np.testing.assert_allclose(
        track_clip([(Frame(add_row_padding(x, 5), pixel_format), box) for x, box in buffers]),
        track_clip([(decode_frame(x, pixel_format), box) for x, box in buffers]),
        atol=0.05,
    )


@pytest.mark.parametrize("centre", [(320, 180), (3, 350), (-900, 40)])
def test_large_nv12_crop_is_close_to_whole_frame_conversion(clip, centre):
    buffer = encode_frame(clip[0][0], "nv12")
    transform = CropTransform.snap_to_pixels(*centre, 4.3, 64)
    actual, expected = (
        render_crop(64, CameraWindow(frame, transform)).astype(int)
        for frame in (open_host_frame(Frame(buffer, "nv12")), decode_frame(buffer, "nv12"))
    )
    assert np.abs(actual - expected).mean() < 3  # The chroma is sampled, and not averaged.


def test_negative_gain_inverts_uint8_frame_and_keeps_padding(clip):
    window = CameraWindow(clip[0][0], CropTransform.from_scale(0, 100, 1))
    inverted, crop = render_crop(32, window._replace(gain=Gain(255, -255))), render_crop(32, window)
    np.testing.assert_array_equal(inverted[:, :, 16:], 255 - crop[:, :, 16:])
    np.testing.assert_array_equal(inverted[:, :, :16], crop[:, :, :16])


def test_tracker_reads_host_array_through_dlpack(clip):
    wrapped_clip = [(DlpackArray(frame), box) for frame, box in clip[:3]]
    np.testing.assert_array_equal(track_clip(wrapped_clip), track_clip(clip[:3]))


@pytest.mark.parametrize(
    ("shape", "dtype", "pixel_format", "expected_message"),
    [
        ((100, 64), "u1", "nv12", r"height \* 3 / 2.*got shape \(100, 64\)"),
        ((96, 63), "u1", "nv12", "even height and width"),
        ((96, 64, 3), "u1", "nv12", "must have the shape"),
        ((96, 64), "f4", "nv12", "uint8 or uint16; got float32"),
        ((0, 64), "u1", "nv12", "must have the shape"),
        ((64, 128), "u1", "yuyv", r"\(height, width, 2\)"),
        ((3, 64, 64), "u1", "rgb", r"\(height, width, 3\)"),
        ((64, 64, 3), "u1", "rgba", r"\(height, width, 4\)"),
        ((64, 64, 3), "i4", "rgb", "got int32"),
        ((2, 20000, 2), "u1", "yuyv", "at most 16384"),
        ((64, 64, 3), "u1", "i420", "format must be one of bgr, rgb, rgba, nv12, yuyv"),
    ],
)
def test_invalid_frame_is_rejected(shape, dtype, pixel_format, expected_message):
    with pytest.raises(InputError, match=expected_message):
        open_host_frame(Frame(np.zeros(shape, dtype), pixel_format))


def test_cpu_backend_rejects_device_frame():
    array = type("DeviceArray", (), {"__cuda_array_interface__": {}})()
    with pytest.raises(InputError, match="frame is on the GPU, which needs the tensorrt backend"):
        Tracker(backend="onnxruntime").init(array, (1, 1, 9, 9))
