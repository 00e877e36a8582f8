"""Writes result files in the benchmark toolkits' formats, with one file for each clip."""

import os
import re
from collections.abc import Mapping, Sequence
from io import BytesIO
from pathlib import Path

import msgspec
import numpy as np

from edge_tracker.core.boxes import get_corners
from edge_tracker.core.files import compute_sha256
from edge_tracker.core.outputs import write_output
from edge_tracker.evaluation.one_pass import TrackingResults

# As the VOT toolkit names the file that accompanies a result file.
CONFIDENCE_SUFFIX = "_confidence.value"

# Path separators, what FAT and Windows forbid, a hidden file's dot, and the escape character.
_UNSAFE_CHARACTER = re.compile(r'[/\\:*?"<>|%\x00-\x1f\x7f]|^\.')
# File systems allow 255 bytes, of which a tracker's name and a suffix need some.
_MAX_NAME_BYTES = 128
_STEM_PATTERNS = {
    **dict.fromkeys(("gtot", "rgbt234"), "{tracker}/{tracker}_{clip}"),
    **dict.fromkeys(("lasher", "lasot"), "{tracker}_tracking_result/{clip}"),
    "got10k": "{tracker}/{clip}/{clip}_001",
}


def get_result_paths(
    directory: Path,
    tracker: str,
    protocol: str,
    clip_names: Sequence[str],
    *,
    matlab: bool = False,
    confidences: bool = False,
) -> dict[Path, str]:
    """Map each path that the toolkit of `protocol` expects under `directory` to its clip name."""
    stem = _STEM_PATTERNS.get(protocol, "{tracker}/{clip}")
    patterns = {
        f"{stem}.txt": True,
        stem + CONFIDENCE_SUFFIX: confidences and protocol != "anti-uav",
        "{tracker}/{clip}/{clip}_time.txt": protocol == "got10k",
        "{clip}_{tracker}.mat": matlab,
    }
    return {
        directory / pattern.format(tracker=tracker, clip=encode_file_name(name)): name
        for pattern in filter(patterns.get, patterns)
        for name in clip_names
    }


def write_results(paths: Mapping[Path, str], results: TrackingResults, protocol: str) -> None:
    for path, clip_name in paths.items():
        (boxes, confidences, seconds), buffer = results.clips[clip_name], BytesIO()
        if path.suffix == ".mat":  # The OTB authors' MATLAB toolkit reads no text files.
            from scipy.io import savemat

            fields = {"res": boxes, "type": "rect", "len": float(len(boxes)), "fps": results.fps}
            savemat(buffer, {"results": np.array([fields], object)})
        elif path.name.endswith(CONFIDENCE_SUFFIX):
            np.savetxt(buffer, confidences, "%.6f")
        elif protocol == "got10k" and path.name.endswith("_time.txt"):
            np.savetxt(buffer, np.zeros(len(boxes)) if seconds is None else seconds, "%.8f")
        elif protocol == "anti-uav":
            rows = zip(boxes.round(4).tolist(), np.isnan(confidences), strict=True)
            buffer.write(msgspec.json.encode({"res": [[0] if lost else x for x, lost in rows]}))
        elif protocol in ("gtot", "rgbt234"):
            np.savetxt(buffer, [get_corners(box).ravel() for box in boxes], "%.4f", " ")
        else:
            np.savetxt(buffer, boxes, "%.4f", ",")
        write_output(path, buffer.getvalue())


def encode_file_name(name: str) -> str:
    """Percent-encode `name` as one path component. Distinct names give distinct results."""
    encoded = os.fsencode(_UNSAFE_CHARACTER.sub(lambda match: f"%{ord(match[0]):02X}", name))
    if len(encoded) <= _MAX_NAME_BYTES:
        return os.fsdecode(encoded)
    checksum = compute_sha256(encoded)[:16]
    return f"{encoded[: _MAX_NAME_BYTES - 18].decode(errors='ignore')}%~{checksum}"
