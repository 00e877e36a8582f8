"""Label Studio's JSON and JSON-MIN exports of video object tracking."""

import logging
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import Annotated, Any
from urllib.parse import unquote

import msgspec
import numpy as np

from edge_tracker.core.errors import InputError
from edge_tracker.datasets.box_files import TargetBoxes
from edge_tracker.datasets.frame_readers import VideoReader
from edge_tracker.datasets.frame_sources import FrameSource
from edge_tracker.datasets.text_tables import read_json

_log = logging.getLogger(__name__)

_FORMAT_NAME = "a Label Studio export of video rectangles"
# The browser's frame count comes from a rounded duration.
_FRAME_COUNT_TOLERANCE = 2
_RATE_TOLERANCE = 0.02

_Tasks = list[dict[str, Any]]
_Coordinate = Annotated[float, msgspec.Meta(ge=-1e6, le=1e6)]


class _Keyframe(msgspec.Struct):
    frame: Annotated[int, msgspec.Meta(ge=0, le=2**31)]
    # Percentages of the frame's size. The box rotates about x and y, clockwise in degrees.
    x: _Coordinate
    y: _Coordinate
    width: _Coordinate
    height: _Coordinate
    # Whether the target stays visible after this frame.
    enabled: bool
    rotation: _Coordinate = 0
    # `frame` divided by the project's frame rate.
    time: float | None = None


class _Region(msgspec.Struct, rename="camel"):
    sequence: list[_Keyframe]
    labels: list[str] = []
    frames_count: Annotated[float, msgspec.Meta(ge=0, le=2**31)] = 0


class _Annotation(msgspec.Struct):
    result: list[dict[str, Any]]
    was_cancelled: bool = False


def is_export(path: Path) -> bool:
    content = path.read_bytes().replace(b"\0", b"")  # NUL: UTF-16
    return b'"sequence"' in content and b'"enabled"' in content


def read_export(path: Path) -> list[tuple[str, Callable[[FrameSource], dict[str, TargetBoxes]]]]:
    """Return the name of each task's video, and a reader of its targets."""
    content = read_json(path, object, _FORMAT_NAME)
    try:
        tasks = msgspec.convert([content] if isinstance(content, dict) else content, _Tasks)
        return [
            (_get_video_name(task), partial(_read_targets, path, _list_regions(path, task)))
            for task in tasks
        ]
    except msgspec.ValidationError as error:
        raise InputError(f"{path} is not {_FORMAT_NAME}: {error}") from None


def _get_video_name(task: dict[str, Any]) -> str:
    data = msgspec.convert(task.get("data", task), dict[str, Any])
    urls = (data[key] for key in sorted(data) if "video" in key.lower() or key == "$undefined$")
    url = next((url for url in urls if isinstance(url, str)), "")
    # Local storage has the form /data/local-files/?d=PATH.
    return PureWindowsPath(unquote(url.rpartition("?d=")[2].partition("?")[0])).name


def _list_regions(path: Path, task: dict[str, Any]) -> list[_Region]:
    if "annotations" in task:
        annotations = msgspec.convert(task["annotations"], list[_Annotation], strict=False)
        results = [x.result for x in annotations if not x.was_cancelled]
        if len(results) > 1:
            message = "%s has %d annotations of %s; only the last is read"
            _log.warning(message, path, len(results), _get_video_name(task))
        items = results[-1] if results else []
        values = [x.get("value") for x in items if str(x.get("type")).lower() == "videorectangle"]
    else:  # JSON-MIN has a list of regions under the name of each control.
        items = [item for value in task.values() if isinstance(value, list) for item in value]
        values = [item for item in items if isinstance(item, dict) and "sequence" in item]
    return msgspec.convert(values, list[_Region], strict=False)


def _read_targets(
    path: Path, regions: list[_Region], source: FrameSource
) -> dict[str, TargetBoxes]:
    targets, label_counts = {}, Counter[str]()
    for region in (region for region in regions if region.sequence):
        label = "-".join(region.labels) or "target"
        targets[f"{label}-{label_counts[label]}"] = _interpolate_region(path, region, source)
        label_counts[label] += 1
    return targets


def _estimate_frame_count(keyframes: list[_Keyframe], source: FrameSource) -> float:
    """Return the video's length at the project's frame rate, or 0 if the times do not give it."""
    rates = [x.frame / x.time for x in keyframes if x.time and x.time > 0]
    if len(rates) < 2 or not isinstance(reader := source.reader, VideoReader):
        return 0
    is_constant = all(abs((x.time or 0) * rates[-1] - x.frame) < 0.5 for x in keyframes)
    is_different = abs(rates[-1] / reader.fps - 1) > _RATE_TOLERANCE
    return len(reader) * rates[-1] / reader.fps if is_constant and is_different else 0


def _interpolate_region(path: Path, region: _Region, source: FrameSource) -> TargetBoxes:
    keyframes, frame_count = sorted(region.sequence, key=lambda x: x.frame), len(source.reader)
    key_indices = np.array([max(keyframe.frame - 1, 0) for keyframe in keyframes])
    # Label Studio counts frames at its configured rate, 24 FPS by default, and not the video's.
    stated_count = region.frames_count or _estimate_frame_count(keyframes, source)
    if stated_count and abs(stated_count - frame_count) > _FRAME_COUNT_TOLERANCE:
        key_indices = np.round(key_indices * frame_count / stated_count).astype(np.int64)
    if key_indices[-1] >= frame_count + _FRAME_COUNT_TOLERANCE:
        raise InputError(
            f"{path} has a box for frame {keyframes[-1].frame}, "
            f"but {source.path} has only {frame_count} frames"
        )
    end = frame_count if keyframes[-1].enabled else min(int(key_indices[-1]) + 1, frame_count)
    indices = np.arange(key_indices[0], end)
    values = np.array([(k.x, k.y, k.width, k.height, k.rotation) for k in keyframes])
    values[:, :4] *= np.tile(source.frame_size, 2) / 100
    values[:, 4] = np.unwrap(np.radians(values[:, 4]))
    x, y, width, height, angle = (np.interp(indices, key_indices, column) for column in values.T)
    cos, sin = np.cos(angle), np.sin(angle)
    edges = np.array([[width * cos, width * sin], [-height * sin, height * cos]])
    boxes = np.vstack([np.array([x, y]) + np.minimum(edges, 0).sum(0), np.abs(edges).sum(0)]).T
    previous = np.searchsorted(key_indices, indices, "right") - 1
    is_enabled = np.array([keyframe.enabled for keyframe in keyframes])[previous]
    is_visible = is_enabled | (key_indices[previous] == indices)
    return TargetBoxes(indices, np.where(is_visible[:, None], boxes, np.nan))
