"""Decodes recordings and live streams with FFmpeg."""

import itertools
import logging
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

import av
from av.container import InputContainer

from edge_tracker.core.errors import InputError
from edge_tracker.video import containers, jetson_decoder
from edge_tracker.video.conversion import FrameConverter
from edge_tracker.video.frames import TimedFrame
from edge_tracker.video.numbering import DecodedFrame, FrameSequencer, SeekPoint
from edge_tracker.video.packets import PacketReader

_log = logging.getLogger(__name__)
_MAX_REPORTED_GAPS = 10
# B-frames delay an AVI file's first timestamp by up to this many frames.
_MAX_REORDER_DELAY = 3
# How far a live frame's timestamp may precede its arrival, which a network delays unevenly.
_MAX_JITTER_SECONDS = 0.1

_DecodedFrames = Generator[DecodedFrame, None, None]


class _DrainError(Exception):
    """A threaded decoder failed on one of the last packets, and PyAV discarded its other frames."""


class Recording:
    """A video of finite length. `open_container` is called for each pass over it."""

    def __init__(
        self, title: str, open_container: Callable[[], InputContainer], path: Path | None = None
    ) -> None:
        self.title, self._open_container = title, open_container
        with open_container() as container:
            stream = containers.get_video_stream(container)
            self.fps, format_name = containers.get_fps(stream), container.format.name
            self._hardware_path = path if jetson_decoder.can_decode(stream) else None
            self._time_base = float(stream.time_base or 0)
            self._start_ticks = stream.start_time
            duration = (container.duration or 0) / av.time_base
            # An estimate, or 0 if there is none.
            self.frame_count = stream.frames or round(duration * self.fps)
            # What the header promises, as a count or as the last frame's end in seconds.
            self._exact_count, self._end_time = 0, 0.0
            if "mp4" in format_name and stream.frames:  # An edit list can hide frames.
                entries = stream.index_entries
                self.frame_count = self._exact_count = sum(not x.is_discard for x in entries)
            elif format_name == "avi":
                self._end_time = stream.frames * self._time_base
            elif (
                "matroska" in format_name and len(container.streams) == 1
            ):  # Audio may last longer.
                self._end_time = duration

    @classmethod
    def from_path(cls, path: Path) -> "Recording":
        return cls(str(path), partial(containers.open_file, path), path)

    def read_frames(self) -> Iterator[TimedFrame]:
        """Yield every decodable frame, and log a warning for those that are missing."""
        converter = None
        for frame, frame_index, timestamp, _ in self._report_gaps(
            self._decode_preferring_hardware()
        ):
            converter = converter or FrameConverter(frame)
            yield converter.create_frame(frame, frame_index, timestamp)

    def decode_frames(self, start: SeekPoint | None = None) -> _DecodedFrames:
        """Yield the frames from `start`, or from an earlier frame if seeking fails."""
        last_index = -1
        try:
            for decoded in self._decode_from(start, is_threaded=True):
                start, last_index = decoded.seek_point or start, decoded.frame_index
                yield decoded
        except _DrainError:
            frames = self._decode_from(start, is_threaded=False)
            yield from (decoded for decoded in frames if decoded.frame_index > last_index)

    def _decode_preferring_hardware(self) -> _DecodedFrames:
        start, last_index = None, -1
        if self._hardware_path:
            with closing(self.decode_frames()) as frames:
                first = next(frames, None)
            if first:
                try:
                    hardware_frames = jetson_decoder.decode_file(self._hardware_path, first)
                    for decoded in itertools.chain([first], hardware_frames):
                        start, last_index = decoded.seek_point or start, decoded.frame_index
                        yield decoded
                    return
                except jetson_decoder.HardwareDecodingError as error:
                    message = "Decoding %s on the CPU from frame %d: %s."
                    _log.warning(message, self.title, last_index + 1, error)
        yield from (x for x in self.decode_frames(start) if x.frame_index > last_index)

    def _report_gaps(self, frames: Iterator[DecodedFrame]) -> Iterator[DecodedFrame]:
        next_index, gap_count, missing_count, end_time = 0, 0, 0, 0.0
        for decoded in frames:
            if decoded.frame_index == 0:
                self._report_skipped_start(decoded.frame)
            if decoded.frame_index > next_index:
                gap_count += 1
                missing_count += decoded.frame_index - next_index
                if gap_count <= _MAX_REPORTED_GAPS:
                    first, last = next_index, decoded.frame_index - 1
                    gap = f"frame {first} is" if first == last else f"frames {first} to {last} are"
                    _log.warning("%s is damaged: %s missing.", self.title, gap)
            next_index, frame = decoded.frame_index + 1, decoded.frame
            end_ticks = (frame.pts or 0) + (frame.duration or 0)
            end_time = max(end_time, end_ticks * self._time_base)
            yield decoded
        if not next_index:
            raise InputError(f"{self.title} has no frame that can be decoded")
        if gap_count > _MAX_REPORTED_GAPS:
            _log.warning(
                "%s is missing %d frames in %d gaps.", self.title, missing_count, gap_count
            )
        # An AVI file of variable rate states the rate of its timestamps, not of its frames.
        interval = max(1 / self.fps, end_time / next_index)
        if next_index < self._exact_count or end_time < self._end_time - 2 * interval:
            message = "%s ended after %d of the %d frames in its header."
            _log.warning(message, self.title, next_index, self.frame_count)

    def _report_skipped_start(self, first_frame: av.VideoFrame) -> None:
        if first_frame.pts is None or self._start_ticks is None:
            return
        seconds = (first_frame.pts - self._start_ticks) * self._time_base
        if seconds * self.fps > _MAX_REORDER_DELAY and first_frame.key_frame:
            message = "%s does not start with a key frame, so frame 0 is %.2f s into it."
            _log.warning(message, self.title, seconds)

    def _decode_from(self, start: SeekPoint | None, *, is_threaded: bool) -> _DecodedFrames:
        if start:
            with closing(self._run_decoder(start, is_threaded=is_threaded)) as frames:
                if (first := next(frames, None)) and first.seek_point == start:
                    yield first
                    yield from frames
                    return
        yield from self._run_decoder(None, is_threaded=is_threaded)

    def _run_decoder(self, start: SeekPoint | None, *, is_threaded: bool) -> _DecodedFrames:
        with self._open_container() as container:
            reader = PacketReader(container, self.title)
            decoder, sequencer = reader.stream.codec_context, FrameSequencer(reader, start)
            decoder.thread_type = "AUTO" if is_threaded else "NONE"
            if start:
                with suppress(av.FFmpegError):  # The packets before `start` are then skipped.
                    container.seek(start.location.seek_timestamp, stream=reader.stream)
            for packet in reader.read_packets(start.location.byte_offset if start else 0):
                sequencer.add_packet(packet)
                try:
                    frames = decoder.decode(packet)
                except av.FFmpegError:
                    sequencer.add_error()
                    continue
                for frame in frames:
                    yield from sequencer.add_frame(frame)
            drained = None
            with suppress(av.FFmpegError):
                drained = decoder.decode(None)
            if is_threaded and (
                drained is None or len(drained) < sequencer.count_pending_packets()
            ):
                raise _DrainError
            for frame in drained or ():
                yield from sequencer.add_frame(frame)
            yield from sequencer.pop_frames()


def read_live_frames(container: InputContainer) -> Iterator[TimedFrame]:
    """Yield frames, stamped by `time.monotonic`, until the stream fails or ends."""
    stream, converter = containers.get_video_stream(container), None
    stream.codec_context.thread_type = "SLICE"  # Frame threads would each add a frame of latency.
    frame_index, timestamp, stream_time = 0, 0.0, None
    with container, suppress(av.FFmpegError):
        for packet in container.demux(stream):
            with suppress(av.InvalidDataError):
                for frame in stream.codec_context.decode(packet):
                    arrival_time = time.monotonic()
                    if (
                        frame.time is not None
                        and stream_time is not None
                        and frame.time > stream_time
                    ):
                        timestamp += frame.time - stream_time
                        timestamp = min(
                            max(timestamp, arrival_time - _MAX_JITTER_SECONDS), arrival_time
                        )
                    else:
                        timestamp = arrival_time
                    converter, stream_time = converter or FrameConverter(frame), frame.time
                    yield converter.create_frame(frame, frame_index, timestamp)
                    frame_index += 1
