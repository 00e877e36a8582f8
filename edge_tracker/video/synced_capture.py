"""Reads one camera, or a colour camera and a thermal camera in sync."""

import math
import os
import re
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from threading import Event
from urllib.parse import unquote

from edge_tracker.core.errors import InputError
from edge_tracker.core.images import FramePair
from edge_tracker.video.frames import DEFAULT_FPS
from edge_tracker.video.live import read_live_sources
from edge_tracker.video.pairing import SyncedFrames, pair_recordings
from edge_tracker.video.prefetch import prefetch_frames
from edge_tracker.video.sources import VideoSource, open_source

# A header's frame count can be slightly wrong.
_FRAME_COUNT_TOLERANCE = 0.05
# One live camera's frames are held in memory for this long.
_MAX_LIVE_OFFSET_SECONDS = 2


class SyncedCapture:
    """Pairs two sources by time. A recording's frames are never dropped; stale live ones are."""

    def __init__(
        self,
        source: str,
        thermal: str | None = None,
        *,
        thermal_offset: float = 0.0,
        fps: float | None = None,
    ) -> None:
        """`thermal_offset` is added to the thermal timestamps. `fps` is the rate of images."""
        first = last = open_source(source, fps=fps or DEFAULT_FPS)
        if thermal is not None:
            last = open_source(thermal, title_prefix="the thermal", fps=first.fps)
        if fps and not first.is_images:
            raise InputError(f"--fps applies to images, but {first.title} has its own timestamps")
        self.is_live, self.frame_count = first.reconnect is not None, first.frame_count
        if self.is_live != (last.reconnect is not None):
            raise InputError(f"{first.title} and {last.title} must both be live or both recorded")
        if thermal_offset and thermal is None:
            raise InputError("--thermal-offset needs a thermal source")
        if self.is_live and abs(thermal_offset) > _MAX_LIVE_OFFSET_SECONDS:
            raise InputError(
                f"--thermal-offset must be within {_MAX_LIVE_OFFSET_SECONDS} s for live sources; "
                f"got {thermal_offset}"
            )
        self.fps = max(first.fps, last.fps) if self.is_live else first.fps
        self._sources, self._thermal_offset = [first], thermal_offset
        if thermal is not None:
            has_images = first.is_images or last.is_images
            self._sources.append(_match_indices(first, last) if has_images else last)
        # The first source's files, if it has one for each frame.
        self.images = (
            first.files if first.is_images and len(first.files) == first.frame_count else ()
        )
        self.files = [path for source in self._sources for path in source.files]
        self.files += _find_referenced_files(f"{source} {thermal or ''}")

    @contextmanager
    def open_synced_frames(
        self,
        stop_event: Event | None = None,
        reconnect_timeout: float = math.inf,
        *,
        start_index: int = 0,
        end_index: float = math.inf,
        needs_every_source: bool = False,
    ) -> Iterator[Iterator[SyncedFrames]]:
        """Provide the frames from `start_index` to `end_index`, inclusive. Call it only once.

        They end early if `stop_event` is set. A live source that disconnects is retried for
        `reconnect_timeout` seconds.
        """
        stop_event = stop_event or Event()
        if self.is_live:
            all_frames = read_live_sources(
                self._sources,
                stop_event,
                reconnect_timeout=reconnect_timeout,
                thermal_offset=self._thermal_offset,
                needs_every_source=needs_every_source,
            )
        else:
            all_frames = self._read_recordings()
        with closing(all_frames), ExitStack() as stack:
            frames = _select_range(all_frames, start_index, end_index, stop_event)
            if not self.is_live:  # Each camera's images are loaded in a thread of their own.
                frames = stack.enter_context(prefetch_frames(map(_load_primary, frames)))
                if len(self._sources) > 1:
                    frames = stack.enter_context(prefetch_frames(map(_load_thermal, frames)))
            yield frames

    @contextmanager
    def open_frames(self, reconnect_timeout: float = math.inf) -> Iterator[Iterator[FramePair]]:
        """Provide the images of those frames that every source has. Call it only once."""
        with self.open_synced_frames(None, reconnect_timeout, needs_every_source=True) as frames:
            yield (
                (primary.get_image(), thermal.get_image() if thermal else None)
                for _, _, primary, thermal in frames
                if primary and (thermal or len(self._sources) == 1)
            )

    def _read_recordings(self) -> Generator[SyncedFrames, None, None]:
        first, last = self._sources[0], self._sources[-1]
        if len(self._sources) == 1:
            yield from (SyncedFrames(x.frame_index, x.timestamp, x, None) for x in first.frames)
        else:
            yield from pair_recordings(
                first.frames,
                last.frames,
                thermal_title=last.title,
                thermal_fps=last.fps,
                thermal_offset=self._thermal_offset,
                # Images have no timestamps, so a source's own would not be comparable.
                index_interval=1 / first.fps if first.is_images or last.is_images else None,
            )


def _match_indices(first: VideoSource, thermal: VideoSource) -> VideoSource:
    """Return `thermal`, with the index of the matching frame of `first` on each of its frames."""
    counts, thermal = (first.frame_count, thermal.frame_count), thermal._replace(fps=first.fps)
    tolerance = 0 if first.is_images and thermal.is_images else _FRAME_COUNT_TOLERANCE
    if not all(counts) or abs(counts[1] / counts[0] - 1) <= tolerance:
        return thermal
    indices = {path.stem: index for index, path in enumerate(first.files)}
    matches = [indices.get(path.stem) for path in thermal.files]
    if len(set(matches) - {None}) != min(counts):
        raise InputError(
            f"{first.title} has {counts[0]} frames and {thermal.title} has {counts[1]}; images "
            "have no timestamps, so they must be equal in number or have matching names"
        )
    pairs = zip(thermal.frames, matches, strict=True)
    frames = (replace(frame, frame_index=index) for frame, index in pairs if index is not None)
    return thermal._replace(frames=frames)


def _select_range(
    frames: Iterator[SyncedFrames], start_index: int, end_index: float, stop_event: Event
) -> Iterator[SyncedFrames]:
    for item in frames:
        if start_index <= item.frame_index <= end_index:
            yield item
        if item.frame_index >= end_index or stop_event.is_set():
            return


def _load_primary(frames: SyncedFrames) -> SyncedFrames:
    if frames.primary:
        frames.primary.get_view()
    return frames


def _load_thermal(frames: SyncedFrames) -> SyncedFrames:
    frames.get_views()
    return frames


def _find_referenced_files(text: str) -> list[Path]:
    """Return the local files that the GStreamer pipelines or file:// addresses in `text` name."""
    locations = re.findall(r'location=(?:"([^"]+)"|([^\s!]+))', text)
    addresses = re.findall(r'file://([^\s"!]+)', text)
    names = [*map("".join, locations), *map(unquote, addresses)]
    return [Path(name) for name in names if os.path.isfile(name)]  # noqa: PTH113 (any length)
