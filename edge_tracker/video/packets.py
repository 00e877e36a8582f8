"""Reads a recording's video packets, repairs their timestamps and detects missing data."""

from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple

import av
from av.container import InputContainer

from edge_tracker.core.errors import InputError
from edge_tracker.video.containers import get_fps, get_video_stream

Packet = Any  # av.Packet, which is generic in its type stubs only.

_AVI_CHUNK_HEADER_BYTES = 8
# The container's own bytes between two packets. MPEG-TS pads packets and repeats its tables.
_MAX_OVERHEAD_BYTES, _MAX_TS_OVERHEAD_BYTES, _MAX_TS_OVERHEAD_FRACTION = 64, 1024, 0.05
_MAX_TIMESTAMP_JUMP_SECONDS = 10
_MAX_CONSECUTIVE_ERRORS = 100


class PacketLocation(NamedTuple):
    byte_offset: int
    seek_timestamp: int  # In the stream's time base.


class PacketReader:
    def __init__(self, container: InputContainer, title: str) -> None:
        self._container, self._title = container, title
        self.stream = get_video_stream(container)
        self.time_base, self.interval = float(self.stream.time_base or 1), 1 / get_fps(self.stream)
        # AVI stores timestamps in decoding order, which B-frames make differ from display order.
        self.is_avi = container.format.name == "avi"
        # The times, in seconds, of the latest packets next to which data is missing.
        self.loss_times: deque[float] = deque(maxlen=64)
        # Each key frame's location, by its repaired timestamp.
        self.key_frame_locations: dict[int, PacketLocation] = {}
        self._is_ts = container.format.name == "mpegts"
        # After damage, FFmpeg counts AVI packets on without a gap, but the index keeps their times.
        self._avi_timestamps = {
            entry.pos + _AVI_CHUNK_HEADER_BYTES: entry.timestamp
            for entry in (self.stream.index_entries if self.is_avi else ())
        }

    def read_packets(self, start_offset: int = 0) -> Iterator[Packet]:
        """Yield the video packets from the one at byte `start_offset`."""
        previous, other_byte_count, timestamp_offset = None, 0, 0
        for packet in self._demux_packets():
            if packet.stream_index != self.stream.index:
                other_byte_count += packet.size
                continue
            if previous is None and start_offset and packet.pos != start_offset:
                continue
            if self.is_avi:
                packet.pts = packet.dts = self._avi_timestamps.get(packet.pos, packet.dts)
            seek_timestamp = packet.dts if self._is_ts else packet.pts
            skipped_count = self._count_skipped_bytes(previous, packet, other_byte_count)
            if self._is_ts and packet.dts is not None and packet.pts is not None:
                timestamp_offset += self._measure_jump(
                    previous, packet.dts + timestamp_offset, skipped_count
                )
                packet.pts, packet.dts = (
                    packet.pts + timestamp_offset,
                    packet.dts + timestamp_offset,
                )
            if skipped_count or packet.is_corrupt:
                neighbours = (x for x in (previous, packet) if x is not None and x.pts is not None)
                self.loss_times.extend(x.pts * self.time_base for x in neighbours)
            if packet.is_keyframe and None not in (packet.pos, packet.pts, seek_timestamp):
                self.key_frame_locations[packet.pts] = PacketLocation(packet.pos, seek_timestamp)
            previous, other_byte_count = packet, 0
            yield packet

    def _demux_packets(self) -> Iterator[Packet]:
        error_count = 0
        while error_count < _MAX_CONSECUTIVE_ERRORS:
            try:
                # PyAV ends with an empty packet for each stream.
                for packet in filter(lambda x: x.size, self._container.demux()):
                    error_count = 0
                    yield packet
                return
            except av.InvalidDataError:
                error_count += 1
            except av.FFmpegError as error:
                raise InputError(f"{self._title} cannot be read: {error.strerror}") from None

    def _count_skipped_bytes(self, previous: Packet, packet: Packet, other_byte_count: int) -> int:
        """Return the bytes between two packets that the demuxer skipped to resynchronise."""
        # MP4 locates every packet by its index, so its demuxer skips none.
        if (
            previous is None
            or None in (previous.pos, packet.pos)
            or "mp4" in self._container.format.name
        ):
            return 0
        used_count = previous.size + other_byte_count
        if not self._is_ts and packet.pos < previous.pos + previous.size - _MAX_OVERHEAD_BYTES:
            return previous.size  # The demuxer found the next packet inside a truncated one.
        overhead = _MAX_OVERHEAD_BYTES + other_byte_count // 8
        if self.is_avi:  # A variable rate is stored as an empty chunk for each unused timestamp.
            overhead += _AVI_CHUNK_HEADER_BYTES * max(packet.dts - previous.dts - 1, 0)
        if self._is_ts:
            overhead += _MAX_TS_OVERHEAD_BYTES + round(_MAX_TS_OVERHEAD_FRACTION * used_count)
        return max(packet.pos - previous.pos - used_count - overhead, 0)

    def _measure_jump(self, previous: Packet, dts: int, skipped_count: int) -> int:
        """Return the correction for a clock that restarts, as where two recordings are joined."""
        if previous is None or previous.dts is None:
            return 0
        # Skipped data explains a jump, at a bit rate that may be far below the file's mean.
        byte_rate = (self._container.bit_rate or 8) / 8
        max_seconds = _MAX_TIMESTAMP_JUMP_SECONDS + 4 * skipped_count / byte_rate
        if 0 <= (dts - previous.dts) * self.time_base <= max_seconds:
            return 0
        return previous.dts + round(self.interval / self.time_base) - dts
