"""Opens files and network streams with FFmpeg. An address may hold a password, so no message
includes one."""

from pathlib import Path
from typing import Any

import av
from av.container import InputContainer

from edge_tracker.core.errors import InputError
from edge_tracker.core.images import MAX_FRAME_SIZE
from edge_tracker.video.frames import validate_fps

OPEN_TIMEOUT_SECONDS, READ_TIMEOUT_SECONDS = 10, 5

_STREAM_SCHEMES = ("rtsp", "rtsps", "rtmp", "rtmps", "http", "https", "srt", "tcp", "udp")
# Older PyAV releases, which have this option, otherwise fail on tags that are not UTF-8.
_METADATA_OPTIONS: dict[str, Any] = (
    {"metadata_errors": "replace"} if hasattr(av.container.Container, "metadata_errors") else {}
)


def get_file_url(path: Path) -> str:
    """With the protocol spelled out, FFmpeg reads no part of `path` as a protocol or an option."""
    return f"file:{path.absolute()}"


def open_file(path: Path) -> InputContainer:
    return _open_container(get_file_url(path), f"{path} is not a readable video")


def open_stream(url: str, title: str) -> InputContainer:
    scheme, remainder = url.split("://", 1)
    if scheme.lower() not in _STREAM_SCHEMES:
        raise InputError(f"a stream's scheme must be one of csi, {', '.join(_STREAM_SCHEMES)}")
    return _open_container(
        f"{scheme.lower()}://{remainder}",
        f"{title} cannot be opened",
        container_options={"rtsp_flags": "prefer_tcp"} if scheme.lower() == "rtsp" else {},
        timeout=(OPEN_TIMEOUT_SECONDS, READ_TIMEOUT_SECONDS),
    )


def get_video_stream(container: InputContainer) -> av.VideoStream:
    """Return the main video stream, not a thumbnail or a preview."""
    stream = container.streams.best("video")
    assert isinstance(stream, av.VideoStream)
    return stream


def get_fps(stream: av.VideoStream) -> float:
    # A raw H.264 stream's average rate is a constant 25.
    is_raw = stream.container.format.flags & av.format.Flags.no_timestamps.value
    return validate_fps(float((not is_raw and stream.average_rate) or stream.guessed_rate or 0))


def _open_container(url: str, failure_message: str, **options: Any) -> InputContainer:
    try:
        container = av.open(url, "r", **options, **_METADATA_OPTIONS)
    except av.FFmpegError as error:
        is_timeout = isinstance(error, av.error.ExitError)
        # The exception's own text includes `url`.
        raise InputError(
            f"{failure_message}: {'timeout' if is_timeout else error.strerror}"
        ) from None
    if cause := _find_stream_error(container):
        container.close()
        raise InputError(f"{failure_message}: {cause}")
    return container


def _find_stream_error(container: InputContainer) -> str | None:
    # FFmpeg renders a text file as a video of a terminal.
    if container.streams.best("video") is None or container.format.name == "tty":
        return "it has no video stream"
    decoder = get_video_stream(container).codec_context
    if decoder is None:
        return "FFmpeg has no decoder for its codec"
    if max(decoder.width, decoder.height) > MAX_FRAME_SIZE:
        size = f"{decoder.width}x{decoder.height}"
        return f"its frames are {size}, and the limit is {MAX_FRAME_SIZE} pixels wide and high"
    return None
