"""Opens USB cameras, CSI cameras and GStreamer pipelines with OpenCV."""

import queue
import re
import threading
from collections.abc import Callable, Iterator
from fractions import Fraction

import cv2

from edge_tracker.core.errors import InputError
from edge_tracker.core.images import Image
from edge_tracker.video.containers import OPEN_TIMEOUT_SECONDS, READ_TIMEOUT_SECONDS

_READ_TIMEOUT = [cv2.CAP_PROP_READ_TIMEOUT_MSEC, READ_TIMEOUT_SECONDS * 1000]
_CSI_ADDRESS = re.compile(
    r"csi://(?P<sensor>[0-9]{1,2})"
    r"(/(?P<width>[1-9][0-9]{0,4})x(?P<height>[1-9][0-9]{0,4}))?"
    r"(@(?P<fps>[1-9][0-9]{0,2}(\.[0-9]{1,3})?))?",
    re.IGNORECASE,
)
_APP_SINK = "appsink sync=false max-buffers=2"
_BGR_CONVERTER = "videoconvert ! video/x-raw,format=BGR"
_V4L2_GREY_16_FOURCC = int.from_bytes(b"Y16 ", "little")


def check_utf8(name: str) -> None:
    """Reject undecodable bytes (surrogate escapes) in `name`, on which OpenCV crashes."""
    if re.search("[\ud800-\udfff]", name):
        raise InputError("a pipeline or an address must be valid UTF-8")


def open_camera(index: int) -> cv2.VideoCapture:
    """Open a camera in 16-bit grey if it offers that format, and otherwise in its default."""
    # GStreamer, JetPack's default backend, returns 8 bits. V4L2 prefers BGR and YUV to Y16.
    capture = cv2.VideoCapture(index, cv2.CAP_V4L2)
    capture.set(cv2.CAP_PROP_FOURCC, _V4L2_GREY_16_FOURCC)  # Reports success for any format.
    if capture.get(cv2.CAP_PROP_FOURCC) != _V4L2_GREY_16_FOURCC:
        capture.release()
        return cv2.VideoCapture(index)
    height = int(capture.get(cv2.CAP_PROP_FRAME_HEIGHT))
    # Modes with telemetry rows, such as 160x122, have a height that is no multiple of 4. The driver
    # selects its nearest mode, and OpenCV applies a size only once both dimensions are set.
    if height % 4:
        capture.set(cv2.CAP_PROP_FRAME_WIDTH, capture.get(cv2.CAP_PROP_FRAME_WIDTH))
        capture.set(cv2.CAP_PROP_FRAME_HEIGHT, height - height % 4)
    capture.set(cv2.CAP_PROP_CONVERT_RGB, 0)
    return capture


def open_pipeline(pipeline: str) -> cv2.VideoCapture:
    if not cv2.videoio_registry.hasBackend(cv2.CAP_GSTREAMER):
        raise InputError(
            "this OpenCV was built without GStreamer, which CSI cameras and pipelines need; "
            "use JetPack's or the system's OpenCV instead of pip's (see docs/jetson.md)"
        )
    check_utf8(pipeline)
    if not re.search(r"!\s*appsink\b", pipeline):
        # The tracker takes BGRx, and converts only its crops.
        if not re.search(r"format=(\(string\))?BGRx[^!]*$", pipeline):
            pipeline += f" ! {_BGR_CONVERTER}"
        pipeline += f" ! {_APP_SINK}"
    parameters = _READ_TIMEOUT if supports_gstreamer_timeout() else []
    return cv2.VideoCapture(pipeline, cv2.CAP_GSTREAMER, parameters)


def supports_gstreamer_timeout() -> bool:
    """Before 4.7, OpenCV fails to open a pipeline that has a timeout property."""
    return (cv2.getVersionMajor(), cv2.getVersionMinor()) >= (4, 7)


def open_with_timeout(opener: Callable[[], cv2.VideoCapture]) -> cv2.VideoCapture:
    """Return the result of `opener`, or a closed capture after `OPEN_TIMEOUT_SECONDS`.

    OpenCV's GStreamer backend applies its own open timeout only after it has opened the pipeline.
    """
    results: queue.SimpleQueue[cv2.VideoCapture | Exception] = queue.SimpleQueue()

    def run_opener() -> None:
        try:
            results.put(opener())
        except Exception as error:
            results.put(error)

    # Not an executor: the interpreter would join its blocked thread at exit.
    threading.Thread(target=run_opener, daemon=True).start()
    try:
        result = results.get(timeout=OPEN_TIMEOUT_SECONDS)
    except queue.Empty:
        return cv2.VideoCapture()
    if isinstance(result, Exception):
        raise result
    return result


def create_csi_pipeline(address: str) -> str:
    """With no size or rate in `address`, nvarguscamerasrc selects 1920x1080 at 30 FPS."""
    match = _CSI_ADDRESS.fullmatch(address)
    if not match:
        raise InputError(
            "a CSI address must be the scheme followed by INDEX[/WIDTHxHEIGHT][@FPS], "
            "as in 0/1280x720@60"
        )
    caps = "video/x-raw(memory:NVMM)"
    if match["width"]:
        caps += f",width={match['width']},height={match['height']}"
    if match["fps"]:
        fps = Fraction(match["fps"])
        caps += f",framerate={fps.numerator}/{fps.denominator}"
    sensor_id = int(match["sensor"])
    return f"nvarguscamerasrc sensor-id={sensor_id} ! {caps} ! nvvidconv ! video/x-raw,format=BGRx"


def read_frames(capture: cv2.VideoCapture) -> Iterator[Image]:
    """Yield frames until `capture` fails or ends, then release it."""
    try:
        while (frame := capture.read()[1]) is not None:
            yield frame
    finally:
        capture.release()
