"""Formats results as text rows."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from edge_tracker.core.result import Result

ResultFormat = Literal["csv", "jsonl", "mot"]


def format_header(result_format: ResultFormat, *, has_class: bool) -> str:
    # Columns are only ever appended, so that a reader of the first eight keeps working.
    header = f"frame,target,x,y,w,h,score,state,timestamp{',class' * has_class}\n"
    return header if result_format == "csv" else ""


def find_mot_indices(images: Sequence[Path]) -> list[int] | None:
    """Return each image's frame index in a MOT sequence, whose file names are its frame numbers."""
    if not images or not all(x.parent.name == "img1" and x.stem.isdecimal() for x in images):
        return None
    numbers = [int(image.stem) for image in images]
    start = min(numbers[0], 1)  # CVAT numbers images from 0.
    return [number - start for number in numbers]


def format_row(
    result_format: ResultFormat, frame_index: int, target: int, result: Result, *, has_class: bool
) -> str:
    x, y, width, height = result.box
    if result_format == "jsonl":
        box = dict(zip("xywh", (round(value, 2) for value in result.box), strict=True))
        row: dict[str, Any] = {"frame": frame_index, "target": target, **box}
        row |= {"score": round(result.score, 4), "state": result.state}
        if result.polygon is not None:
            row["polygon"] = result.polygon.astype(float).round(2).tolist()
        row["timestamp"] = round(result.timestamp, 6)
        return json.dumps(row | {"class": result.class_id} if has_class else row) + "\n"
    size_and_score = f"{width:.2f},{height:.2f},{result.score:.4f}"
    if result_format == "csv":
        line = f"{frame_index},{target},{x:.2f},{y:.2f},{size_and_score},{result.state}"
        class_field = f",{'' if result.class_id is None else result.class_id}"
        return f"{line},{result.timestamp:.6f}{class_field * has_class}\n"
    # MOTChallenge counts frames, targets and pixels from 1, and has no row for a lost target.
    if result.state == "lost":
        return ""
    return f"{frame_index + 1},{target + 1},{x + 1:.2f},{y + 1:.2f},{size_and_score},-1,-1,-1\n"
