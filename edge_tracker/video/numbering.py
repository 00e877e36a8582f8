"""Orders and numbers decoded frames, so that a frame after damage keeps its index.

An undamaged file's frames are numbered consecutively, as in labelling tools, however uneven their
timestamps are. Only a gap next to evidence of damage counts as missing frames.
"""

import bisect
import heapq
import itertools
import statistics
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import av
from av.video.frame import PictureType

from edge_tracker.video.packets import Packet, PacketLocation, PacketReader

# Evidence of damage can precede its gap by the decoder's threads and reordering, in frames.
_DAMAGE_WINDOW = 48
# After damage, a decoder can output frames this far out of order.
_REORDER_DEPTH = 8
# B-frames spread the missing timestamps this many frames around the missing data.
_LOSS_RADIUS = 6
_FPS_TOLERANCE = 0.05


class SeekPoint(NamedTuple):
    """A key frame from which decoding can resume."""

    frame_index: int
    timestamp: float
    location: PacketLocation


class DecodedFrame(NamedTuple):
    frame: av.VideoFrame
    frame_index: int
    timestamp: float
    seek_point: SeekPoint | None


class FrameSequencer:
    """Takes a decoder's packets, errors and frames, and yields the frames numbered and in order."""

    def __init__(self, reader: PacketReader, start: SeekPoint | None) -> None:
        self._reader, self._start = reader, start
        self._pending_times: list[float] = []  # Sorted, of the packets that have no frame yet.
        self._heap: list[tuple[float, int, av.VideoFrame]] = []
        self._tie_breakers = itertools.count()
        self._intervals = deque([reader.interval], maxlen=31)
        self._starts_with_key_frame: bool | None = None
        self._damage_countdown, self._last_loss_time = 0, 0.0
        # The last frame's index, and its time before and after ordering.
        self._index, self._decoded_time, self._time = -1, -reader.interval, 0.0
        self._timestamp = 0.0

    def add_packet(self, packet: Packet) -> None:
        if self._starts_with_key_frame is None:
            # FFmpeg clears the flag of a damaged key frame, but the index keeps it.
            entries = self._reader.stream.index_entries[:1]
            is_indexed = any(x.is_keyframe and x.timestamp == packet.dts for x in entries)
            self._starts_with_key_frame = packet.is_keyframe or is_indexed
        if packet.pts is not None and not packet.is_discard:
            bisect.insort(self._pending_times, packet.pts * self._reader.time_base)
        if (loss_times := self._reader.loss_times) and loss_times[-1] != self._last_loss_time:
            self._last_loss_time = loss_times[-1]
            self.add_error()

    def count_pending_packets(self) -> int:
        return len(self._pending_times) - len(self._heap)

    def add_error(self) -> None:
        self._damage_countdown = _DAMAGE_WINDOW

    def add_frame(self, frame: av.VideoFrame) -> Iterator[DecodedFrame]:
        if self._start and self._index < 0 and not self._heap and not frame.key_frame:
            return  # An open GOP's leading frames belong before the seek point.
        if frame.is_corrupt:
            self.add_error()
        next_time = self._decoded_time + self._reader.interval
        if frame.pts is None or (self._reader.is_avi and frame.pict_type == PictureType.B):
            time = next_time
        else:
            time = frame.pts * self._reader.time_base
            if self._reader.is_avi and time < self._decoded_time + self._reader.interval / 2:
                time = next_time
        self._decoded_time = time
        heapq.heappush(self._heap, (time, next(self._tie_breakers), frame))
        yield from self.pop_frames(_REORDER_DEPTH if self._damage_countdown else 0)

    def pop_frames(self, keep_count: int = 0) -> Iterator[DecodedFrame]:
        while len(self._heap) > keep_count:
            time, _, frame = heapq.heappop(self._heap)
            is_damaged, self._damage_countdown = (
                self._damage_countdown > 0,
                max(self._damage_countdown - 1, 0),
            )
            lost_count = bisect.bisect_left(self._pending_times, time - 1e-6)
            if self._index < 0 and lost_count and self._reader.loss_times:  # Packets are missing.
                elapsed = time - self._pending_times[0]
                lost_count = max(lost_count, round(elapsed / self._reader.interval))
            del self._pending_times[: bisect.bisect_right(self._pending_times, time + 1e-6)]
            if self._index < 0:
                self._number_first_frame(lost_count if is_damaged else 0)
            elif time > self._time:
                self._advance_index(time, lost_count, is_damaged=is_damaged)
                self._timestamp += time - self._time
            elif is_damaged and time > self._time - _DAMAGE_WINDOW * self._reader.interval:
                continue  # Its index has already been counted as missing.
            else:  # The timestamps repeat or restart.
                self._index, self._timestamp = (
                    self._index + 1,
                    self._timestamp + self._reader.interval,
                )
            self._time = time
            location = (
                self._reader.key_frame_locations.pop(frame.pts, None)
                if frame.pts is not None
                else None
            )
            is_seekable = location and frame.key_frame and (not is_damaged or self._start)
            seek_point = (
                SeekPoint(self._index, self._timestamp, location)
                if location and is_seekable
                else None
            )
            yield DecodedFrame(frame, self._index, self._timestamp, seek_point)

    def _number_first_frame(self, lost_count: int) -> None:
        if self._start:
            self._index, self._timestamp = self._start.frame_index, self._start.timestamp
        else:
            # A recording that was cut between key frames starts at its first decodable frame.
            self._index = lost_count if self._starts_with_key_frame else 0
            self._timestamp = self._index * self._reader.interval

    def _advance_index(self, time: float, lost_count: int, *, is_damaged: bool) -> None:
        gap, step = time - self._time, 1
        if is_damaged:
            interval = statistics.median(self._intervals)
            # Timestamps are often rounded to milliseconds, so the header's rate is more exact.
            if abs(interval / self._reader.interval - 1) < _FPS_TOLERANCE:
                interval = self._reader.interval
            start, end = self._time - _LOSS_RADIUS * interval, time + _LOSS_RADIUS * interval
            step = 1 + lost_count
            # At a variable rate, a gap is normal unless data is missing just there.
            is_constant_rate = max(self._intervals) < 1.5 * min(self._intervals)
            is_near_loss = any(start <= x <= end for x in self._reader.loss_times)
            if self._reader.is_avi or is_constant_rate or is_near_loss:
                step = max(round(gap / interval), 1 if self._reader.is_avi else step)
        self._intervals.append(gap / step)
        self._index += step
