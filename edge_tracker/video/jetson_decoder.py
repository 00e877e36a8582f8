"""Decodes with a Jetson's hardware, which only GStreamer can reach. It has not run on a board."""

import heapq
import os
import shutil
import socket
import subprocess
from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.parse import quote

import av
import numpy as np

from edge_tracker.video import containers
from edge_tracker.video.numbering import DecodedFrame, SeekPoint
from edge_tracker.video.packets import PacketReader
from edge_tracker.video.yuv_frames import is_planar_420, view_plane

_RELEASE_PATH = Path("/etc/nv_tegra_release")
_DECODER_ELEMENTS = "nvv4l2decoder ! nvvidconv"
_CODECS, _PIXEL_FORMATS = ("h264", "hevc"), ("yuv420p", "yuvj420p")
_MAX_REORDER_DEPTH = 16
_MAX_TIME_ERROR_SECONDS = 0.002  # Matroska rounds timestamps to milliseconds.
_MAX_MEAN_LUMA_ERROR = 0.5
_READ_BUFFER_BYTES = 1 << 18


class HardwareDecodingError(Exception):
    """The hardware's frames are missing or differ from the file's, so FFmpeg must take over."""


def is_available() -> bool:
    is_enabled = _RELEASE_PATH.exists() and os.environ.get("EDGE_TRACKER_DECODER") != "cpu"
    return is_enabled and shutil.which("gst-launch-1.0") is not None


def can_decode(stream: av.VideoStream) -> bool:
    decoder = stream.codec_context
    # AVI and raw streams have no display timestamps with which to verify the frames.
    has_timestamps = stream.container.format.name not in ("avi", *_CODECS)
    is_supported = decoder.name in _CODECS and decoder.pix_fmt in _PIXEL_FORMATS
    return is_supported and has_timestamps and is_available()


def create_rtsp_pipeline(url: str) -> str:
    # Quotes, backslashes and spaces are percent-encoded, so that `url` stays one property value.
    scheme, remainder = quote(url, safe="%:/?#[]@!$&'()*+,;=").split("://", 1)
    return (
        f'rtspsrc location="{scheme.lower()}://{remainder}" latency=0 protocols=tcp '
        f"! application/x-rtp,media=video ! parsebin ! {_DECODER_ELEMENTS} "
        "! video/x-raw,format=BGRx ! appsink sync=false max-buffers=2"
    )


def decode_file(path: Path, first: DecodedFrame) -> Generator[DecodedFrame, None, None]:
    """Yield the frames after `first`, which FFmpeg decoded.

    Raises HardwareDecodingError unless the hardware reproduces `first`, and then delivers exactly
    one frame for each packet's timestamp.
    """
    reference = first.frame
    if first.frame_index or reference.pts is None or not is_planar_420(reference):
        raise HardwareDecodingError("the first frame is missing, interlaced or of odd size")
    with containers.open_file(path) as container, _run_pipeline(path) as frames:
        reader, start_time = PacketReader(container, str(path)), 0.0
        for frame_index, pts in enumerate(_sort_timestamps(reader)):
            timestamp, frame = (pts - reference.pts) * reader.time_base, next(frames, None)
            if frame is None or frame.time is None or reader.loss_times:
                raise HardwareDecodingError(f"frame {frame_index} is missing or near damage")
            if not frame_index:
                _check_pixels(frame, reference)
                start_time = frame.time
            if abs(frame.time - start_time - timestamp) > _MAX_TIME_ERROR_SECONDS:
                raise HardwareDecodingError(f"frame {frame_index} has another timestamp")
            frame.pts, frame.colorspace, frame.color_range = (
                pts,
                reference.colorspace,
                reference.color_range,
            )
            location = reader.key_frame_locations.pop(pts, None)
            if frame_index:
                seek_point = SeekPoint(frame_index, timestamp, location) if location else None
                yield DecodedFrame(frame, frame_index, timestamp, seek_point)


def _sort_timestamps(reader: PacketReader) -> Iterator[int]:
    heap: list[int] = []
    for packet in reader.read_packets():
        if packet.pts is None:
            raise HardwareDecodingError("a packet has no timestamp")
        if not packet.is_discard:
            heapq.heappush(heap, packet.pts)
        if len(heap) > _MAX_REORDER_DEPTH:
            yield heapq.heappop(heap)
    yield from sorted(heap)


def _check_pixels(frame: av.VideoFrame, reference: av.VideoFrame) -> None:
    luma, expected = view_plane(frame.planes[0]), view_plane(reference.planes[0])
    if (
        luma.shape != expected.shape
        or np.abs(luma.astype(np.int16) - expected).mean() > _MAX_MEAN_LUMA_ERROR
    ):
        raise HardwareDecodingError("the first frame differs from FFmpeg's")


class _SocketReader:
    """A file that ends when its writer stalls."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        connection.settimeout(containers.READ_TIMEOUT_SECONDS)

    def read(self, byte_count: int) -> bytes:
        try:
            return self._connection.recv(byte_count)
        except TimeoutError:
            self._connection.shutdown(socket.SHUT_RD)
            return b""


@contextmanager
def _run_pipeline(path: Path) -> Iterator[Iterator[av.VideoFrame]]:
    """Provide the hardware's frames, which Matroska carries here with their timestamps."""
    with ExitStack() as stack:
        receiver, sender = map(stack.enter_context, socket.socketpair())
        # Descriptors keep `path` out of the pipeline. NVIDIA's plugins print on standard output.
        pipeline = (
            f"fdsrc fd=0 ! parsebin ! {_DECODER_ELEMENTS} ! video/x-raw,format=I420 "
            f"! matroskamux streamable=true ! fdsink sync=false fd={sender.fileno()}"
        )
        with sender, path.open("rb") as file:
            process = subprocess.Popen(
                ["gst-launch-1.0", "--quiet", *pipeline.split()],
                stdin=file,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[sender.fileno()],
                start_new_session=True,  # Ctrl-C stops `track` on a complete frame instead.
            )
        stack.callback(process.wait)
        stack.callback(process.kill)
        try:
            source = _SocketReader(receiver)
            container = av.open(source, "r", format="matroska", buffer_size=_READ_BUFFER_BYTES)
            yield stack.enter_context(container).decode(video=0)
        except (av.FFmpegError, IndexError) as error:
            raise HardwareDecodingError("the GStreamer pipeline failed") from error
