"""Cameras and pipelines. The fakes follow OpenCV's V4L2 and GStreamer backends."""

import threading
from functools import partial

import cv2
import numpy as np
import pytest

from edge_tracker.core.errors import InputError
from edge_tracker.video import captures
from edge_tracker.video.sources import open_source

Y16, YUYV = (int.from_bytes(code, "little") for code in (b"Y16 ", b"YUYV"))


class FakeCamera:
    """Opens in an 8-bit format and in the mode that is nearest to 640x480."""

    def __init__(self, formats, sizes, index, backend=cv2.CAP_GSTREAMER):
        self.formats, self.sizes, self.backend = formats, sizes, backend
        self.properties = {cv2.CAP_PROP_FOURCC: YUYV, cv2.CAP_PROP_CONVERT_RGB: 1}
        self.select_size(640, 480)

    def select_size(self, width, height):
        self.size = min(self.sizes, key=lambda size: abs(size[0] - width) + abs(size[1] - height))
        self.requested_size = {}

    def set(self, name, value):
        if name in (cv2.CAP_PROP_FRAME_WIDTH, cv2.CAP_PROP_FRAME_HEIGHT):
            self.requested_size[name] = value
            if len(self.requested_size) == 2:
                self.select_size(*(value for _, value in sorted(self.requested_size.items())))
        elif self.backend == cv2.CAP_V4L2 and (
            name != cv2.CAP_PROP_FOURCC or value in self.formats
        ):
            self.properties[name] = value
        return True

    def get(self, name):
        size = {cv2.CAP_PROP_FRAME_WIDTH: self.size[0], cv2.CAP_PROP_FRAME_HEIGHT: self.size[1]}
        return (self.properties | size).get(name, 0)

    def read(self):
        if self.get(cv2.CAP_PROP_CONVERT_RGB):
            return True, np.zeros((*self.size[::-1], 3), np.uint8)
        is_16_bit = self.get(cv2.CAP_PROP_FOURCC) == Y16
        return True, np.zeros(self.size[::-1], np.uint16 if is_16_bit else np.uint8)

    def release(self):
        pass


@pytest.mark.parametrize(
    ("formats", "sizes", "expected_shape", "expected_dtype"),
    [
        ([YUYV, Y16], [(640, 512), (640, 514)], (512, 640), np.uint16),
        ([YUYV, Y16], [(160, 120), (160, 122)], (120, 160), np.uint16),
        ([YUYV], [(640, 480)], (480, 640, 3), np.uint8),
    ],
    ids=["Boson", "Lepton", "webcam"],
)
def test_camera_opens_in_y16_without_telemetry_rows_when_offered(
    monkeypatch, formats, sizes, expected_shape, expected_dtype
):
    monkeypatch.setattr(cv2, "VideoCapture", partial(FakeCamera, formats, sizes))
    frame = next(captures.read_frames(captures.open_camera(0)))
    assert (frame.shape, frame.dtype) == (expected_shape, expected_dtype)


@pytest.mark.parametrize(("minor_version", "has_timeout"), [(5, False), (6, False), (8, True)])
def test_pipeline_gets_read_timeout_only_where_supported(monkeypatch, minor_version, has_timeout):
    monkeypatch.setattr(cv2.videoio_registry, "hasBackend", lambda _: True)
    monkeypatch.setattr(cv2, "getVersionMajor", lambda: 4)
    monkeypatch.setattr(cv2, "getVersionMinor", lambda: minor_version)
    monkeypatch.setattr(cv2, "VideoCapture", lambda _pipeline, _backend, parameters: parameters)
    expected_properties = [cv2.CAP_PROP_READ_TIMEOUT_MSEC] if has_timeout else []
    assert captures.open_pipeline("videotestsrc")[::2] == expected_properties


def test_pipeline_that_blocks_in_open_times_out(monkeypatch):
    release_event = threading.Event()
    monkeypatch.setattr(captures, "open_pipeline", lambda _: release_event.wait())
    monkeypatch.setattr(captures, "OPEN_TIMEOUT_SECONDS", 0.01)
    with pytest.raises(InputError, match="pipeline cannot be opened"):
        open_source("appsrc ! queue")
    release_event.set()


@pytest.mark.parametrize(
    ("address", "expected_caps"),
    [
        ("csi://1", ""),
        ("csi://1/1280x720", ",width=1280,height=720"),
        ("csi://1/1280x720@60", ",width=1280,height=720,framerate=60/1"),
        ("csi://1@12.5", ",framerate=25/2"),
    ],
)
def test_csi_address_sets_size_and_rate(address, expected_caps):
    source, caps, *_ = captures.create_csi_pipeline(address).split(" ! ")
    assert source == "nvarguscamerasrc sensor-id=1"
    assert caps == f"video/x-raw(memory:NVMM){expected_caps}"


@pytest.mark.parametrize("address", ["csi://", "csi://0/1280", "csi://0/0x720", "csi://0@0"])
def test_malformed_csi_address_is_rejected(address):
    with pytest.raises(InputError, match="WIDTHxHEIGHT"):
        open_source(address)
