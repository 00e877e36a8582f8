"""The crop, sample and blend kernels against the host's code, under sanitizers and on a GPU."""

import cv2
import numpy as np
import pytest

from edge_tracker import Frame, kernels
from edge_tracker.backends.crop_windows import (
    DeviceArray,
    FrameLayout,
    pack_constant_window,
    pack_crop,
)
from edge_tracker.core.crops import CropTransform
from edge_tracker.core.host_frames import open_host_frame
from edge_tracker.core.network_crops import UNIT_GAIN, CameraWindow, Gain, render_crop
from support.frames import PIXEL_FORMATS, encode_frame

SIZE = 49
CASES = [
    *((name, dtype) for name in PIXEL_FORMATS for dtype in ("u1", "u2")),
    *(("grey", dtype) for dtype in ("u1", "u2", "i2", "f2", "f4", "f8")),
    ("planar", "u1"),
    ("bgr", "f4"),
]
each_case = pytest.mark.parametrize(("layout_name", "dtype"), CASES)


class CpuKernels:
    def __init__(self, run_on_cpu):
        self._run_on_cpu = run_on_cpu

    def load(self, memory):
        self._payload = np.uint64(memory.nbytes).tobytes() + memory.tobytes()
        return 0

    def crop(self, records, shape):
        payload = b"".join(pack_crop(*record) for record in records) + self._payload
        return self._run("u1", payload, "crop", shape[0], *shape[2:]).reshape(2, *shape)

    def sample(self, record, rows, columns, element_count):
        grid = columns.start, rows.start, columns.step, rows.step, len(columns), len(rows)
        return self._run("f4", record + self._payload, "sample", *grid)

    def blend(self, arrays, percent):
        return self._run("f4", arrays.tobytes(), "blend", arrays.shape[1], percent)

    def _run(self, dtype, *arguments):
        return np.frombuffer(self._run_on_cpu("frames.cpp", "address,undefined", *arguments), dtype)


class GpuKernels:
    def __init__(self):
        self._torch, self._tensors = pytest.importorskip("torch"), []

    def load(self, memory):
        self._tensors.append(self._torch.from_numpy(memory.view("u1").copy()).cuda())
        return self._tensors[-1].data_ptr()

    def crop(self, records, shape):
        out = self._torch.zeros(2, *shape, dtype=self._torch.uint8, device="cuda")
        windows = b"".join(pack_crop(*x, out[1, i].data_ptr()) for i, x in enumerate(records))
        kernels.crop(self.load(np.frombuffer(windows, "u1")), out.data_ptr(), shape, stream=0)
        return out.cpu().numpy()

    def sample(self, record, rows, columns, element_count):
        out = self._torch.zeros(element_count, device="cuda")
        kernels.sample(record, rows, columns, out.data_ptr(), stream=0)
        return out.cpu().numpy()

    def blend(self, arrays, percent):
        out = self._torch.zeros(arrays.shape[1], device="cuda")
        kernels.blend(*map(self.load, arrays), out.data_ptr(), len(out), percent / 100, stream=0)
        return out.cpu().numpy()


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def runner(request):
    if request.param == "gpu":
        return GpuKernels()
    return CpuKernels(request.getfixturevalue("run_on_cpu"))


def open_frames(runner, image, layout_name, dtype):
    """Return a host view and a device layout of one buffer with an odd pitch, and its gain."""
    pixel_format = layout_name if layout_name in PIXEL_FORMATS else "bgr"
    buffer = image[..., 1] if layout_name == "grey" else encode_frame(image, pixel_format)
    gain = UNIT_GAIN
    if dtype != "u1":
        unit, offset = {"u2": (256, 0), "i2": (40, -5000)}.get(dtype, (0.01, -1))
        buffer, gain = (
            (buffer.astype(float) * unit + offset).astype(dtype),
            Gain(offset, 255 * unit),
        )
    if buffer.dtype.kind == "f":
        buffer[40, 50] = np.nan
    height, width, channel_count = np.atleast_3d(buffer).shape
    pitch = width * channel_count + 7
    strides = (
        (width + 7, 1, height * (width + 7))
        if layout_name == "planar"
        else (pitch, channel_count, 1)
    )
    strides = tuple(x * buffer.itemsize for x in strides[: buffer.ndim])
    # The last row has no padding, so the sanitizer detects a read past its end.
    memory = np.zeros(np.dot(np.subtract(buffer.shape, 1), strides) + buffer.itemsize, "u1")
    view = np.ndarray(buffer.shape, dtype, memory, 0, strides)
    view[:] = buffer
    array = DeviceArray(runner.load(memory), buffer.shape, strides, buffer.dtype)
    return open_host_frame(Frame(view, pixel_format)), FrameLayout(array, pixel_format), gain


def list_transforms(height, width):
    rng = np.random.default_rng(0)
    centres = [(width / 2 + 0.3, height / 2), (2.6, 3.1), (width - 5.2, height + 4.7), (50, 40)]
    for x, y in centres:
        for scale in (0.37, 1.0, 1.7, 2.6, 5.1):
            yield CropTransform.snap_to_pixels(x, y, scale, SIZE)
        yield CropTransform(x, y, (3.4, 0), (0, 4.3))
        yield CropTransform(x, y, *map(tuple, rng.uniform(-2, 2, (2, 2)).tolist()))
    yield CropTransform.from_scale(-4e9, 3e9, 1)


@each_case
def test_crop_matches_host_within_one_level(runner, clip, layout_name, dtype):
    frame, layout, gain = open_frames(runner, clip[0][0], layout_name, dtype)
    inverse_gain = Gain(gain.black_level + 0.9 * gain.extent, -0.8 * gain.extent)
    transforms = list(list_transforms(*frame.shape[:2]))
    pairs = list(zip(transforms, transforms[::-1], strict=True))
    expected = np.concatenate(
        [
            render_crop(SIZE, CameraWindow(frame, a, gain), CameraWindow(frame, b, inverse_gain))
            for a, b in pairs
        ]
    )
    records = [
        (layout.pack_window(a, gain, SIZE), layout.pack_window(b, inverse_gain, SIZE))
        for a, b in pairs
    ]
    crops, copies = runner.crop(records, expected.shape)
    np.testing.assert_array_equal(crops, copies)
    # OpenCV 4 rounds each position to 1/32 of a pixel, and the kernel does not.
    tolerance = 1 if int(cv2.__version__[0]) >= 5 else 4
    is_close = np.abs(crops.astype(int) - expected).max(3) <= tolerance
    assert is_close.mean() >= 0.999
    assert is_close.mean((1, 2)).min() >= 0.99


@pytest.mark.parametrize("channel_count", [3, 4])
def test_crop_fills_absent_camera_and_keeps_unchanged_one(runner, channel_count):
    runner.load(np.zeros(1, "u1"))
    records = [(pack_constant_window(9), b""), (b"", pack_constant_window(114))]
    crops, _ = runner.crop(records, (2, 5, 5, channel_count))
    expected = np.array([[9, 9, 9, 0], [0, 0, 0, 114]])[:, None, None, :channel_count]
    assert (crops == expected).all()


@each_case
def test_samples_match_host_slice(runner, clip, layout_name, dtype):
    frame, layout, _ = open_frames(runner, clip[0][0][:60, :90], layout_name, dtype)
    expected = frame[3:60:7, 2:90:3]
    actual = runner.sample(layout.record, range(3, 60, 7), range(2, 90, 3), expected.size)
    tolerance = 1 if layout_name in ("nv12", "yuyv") else 1e-6
    np.testing.assert_allclose(actual, expected.ravel().astype("f4"), atol=tolerance)


def test_blend_matches_linear_interpolation(runner):
    arrays = np.random.default_rng(0).normal(size=(2, 1003)).astype("f4")
    np.testing.assert_allclose(runner.blend(arrays, 30), np.dot((0.7, 0.3), arrays), atol=1e-6)
