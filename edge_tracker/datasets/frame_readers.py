"""Reads frames at ascending indices, from image files or from a video."""

import bisect
import logging
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import av
import msgspec
import numpy as np
from numpy.typing import NDArray

from edge_tracker.core.errors import InputError
from edge_tracker.core.files import compute_sha256, get_cache_directory, write_atomically
from edge_tracker.core.images import Image
from edge_tracker.video.conversion import FrameConverter
from edge_tracker.video.decoding import Recording
from edge_tracker.video.images import ImageSequence, is_image
from edge_tracker.video.numbering import SeekPoint
from edge_tracker.video.pairing import get_boundary, get_max_skew

_log = logging.getLogger(__name__)
# Up to this many frames are decoded and discarded rather than skipped by a seek.
_MAX_SKIP_COUNT = 16


class ImageSequenceReader:
    timestamps = None

    def __init__(self, path: Path) -> None:
        self.path, self._images = path, ImageSequence(path)

    def __len__(self) -> int:
        return len(self._images)

    def read(self, indices: Iterable[int]) -> Iterator[Image]:
        return map(self._images.read_frame, indices)


class _VideoIndex(msgspec.Struct):
    frame_indices: list[int]  # Of the frames that can be decoded.
    timestamps: list[float]
    seek_points: list[SeekPoint]


class VideoReader:
    """Numbers frames as `track` does. A frame that damage has destroyed reads as the next one."""

    def __init__(self, path: Path) -> None:
        self.path, self._recording = path, Recording.from_path(path)
        self.fps, index = self._recording.fps, _load_index(path, self._recording)
        self._seek_points, frame_count = index.seek_points, index.frame_indices[-1] + 1
        self.timestamps: NDArray[np.float64] = np.interp(
            np.arange(frame_count), index.frame_indices, index.timestamps
        )
        if missing := np.setdiff1d(np.arange(frame_count), index.frame_indices).tolist():
            message = "%s is damaged: %d of the frames from %d to %d are missing."
            _log.warning(message, path, len(missing), missing[0], missing[-1])

    def __len__(self) -> int:
        return len(self.timestamps)

    def read(self, indices: Iterable[int]) -> Iterator[Image]:
        frames, frame, converter = None, None, None
        for index in indices:
            start_count = bisect.bisect_right(self._seek_points, index, key=lambda x: x.frame_index)
            start = self._seek_points[start_count - 1] if start_count > 1 else None
            if (
                not frames
                or not frame
                or (start and start.frame_index > frame.frame_index + _MAX_SKIP_COUNT)
            ):
                frames = self._recording.decode_frames(start)
            if not frame or frame.frame_index < index:
                decoded = next((x for x in frames if x.frame_index >= index), None)
                if decoded is None:
                    raise InputError(f"frame {index} of {self.path} cannot be decoded")
                converter = converter or FrameConverter(decoded.frame)
                frame = converter.create_frame(*decoded[:3])
            yield frame.get_image()


class PairedReader:
    """Reads a thermal video at a colour video's indices, by the nearest timestamp."""

    def __init__(self, colour: VideoReader, thermal: VideoReader) -> None:
        self.path, self._thermal = thermal.path, thermal
        times = thermal.timestamps
        # A colour frame after the thermal video's end has no pair.
        is_paired = colour.timestamps <= times[-1] + get_max_skew(1 / thermal.fps)
        self.timestamps: NDArray[np.float64] = colour.timestamps[is_paired]
        self._indices = np.searchsorted(get_boundary(times[:-1], times[1:]), self.timestamps)

    def __len__(self) -> int:
        return len(self._indices)

    def read(self, indices: Iterable[int]) -> Iterator[Image]:
        return self._thermal.read(int(self._indices[index]) for index in indices)


FrameReader = ImageSequenceReader | VideoReader | PairedReader


class FrameReference(NamedTuple):
    reader: FrameReader
    frame_index: int


def open_reader(path: Path) -> FrameReader:
    """Open a video, a directory of images or a multi-page TIFF file."""
    return ImageSequenceReader(path) if path.is_dir() or is_image(path) else VideoReader(path)


def open_paired_reader(colour: FrameReader, thermal: FrameReader) -> FrameReader:
    """Return a reader of `thermal` at the indices of `colour`. Only videos have timestamps."""
    if isinstance(colour, VideoReader) and isinstance(thermal, VideoReader):
        return PairedReader(colour, thermal)
    return thermal


def _load_index(path: Path, recording: Recording) -> _VideoIndex:
    """Decode the whole video once, and cache the result."""
    stat = path.stat()
    key = repr((path.resolve(), stat.st_size, stat.st_mtime_ns, av.__version__))
    cache_path = get_cache_directory() / "video-indices" / f"{compute_sha256(key.encode())}.msgpack"
    # A missing, damaged or unwritable cache entry costs only time.
    with suppress(OSError, msgspec.MsgspecError):
        return msgspec.msgpack.decode(cache_path.read_bytes(), type=_VideoIndex)
    index = _VideoIndex([], [], [])
    for _, frame_index, timestamp, seek_point in recording.decode_frames():
        index.frame_indices.append(frame_index)
        index.timestamps.append(timestamp)
        index.seek_points += [seek_point] if seek_point else []
    if not index.frame_indices:
        raise InputError(f"{path} is not a readable video")
    with suppress(OSError), write_atomically(cache_path) as temporary_path:
        temporary_path.write_bytes(msgspec.msgpack.encode(index))
    return index
