"""The CUDA kernels in `csrc/`.

`correlate` and `gate` take C-contiguous arrays with a `__cuda_array_interface__`, all FP32 or all
FP16. The others take unchecked device addresses, and the records of `backends/crop_windows.py`.
`stream` is a raw `cudaStream_t`. A call only queues its work, so keep the memory alive until the
stream has run it.
"""

import importlib
import importlib.util
from collections.abc import Sequence
from functools import cache
from typing import Any

_EXTENSION = "edge_tracker._kernels"


@cache
def is_available() -> bool:
    """Return whether the extension was built, which requires nvcc at install time."""
    return importlib.util.find_spec(_EXTENSION) is not None


def correlate(search: Any, kernel: Any, out: Any, *, padding: int = 0, stream: int = 0) -> None:
    """Slide each (batch, channels, KH, KW) kernel plane over its (batch, channels, H, W) plane.

    `out` has the shape (batch, channels, H + 2 * padding - KH + 1, W + 2 * padding - KW + 1).
    """
    _import_extension().correlate(search, kernel, out, padding, stream)


def gate(guided: Any, logits: Any, blend: Any, out: Any, *, stream: int = 0) -> None:
    """Compute SiamMFF's gate, `out = guided * sigmoid(logits) * blend`. `out` may be an input."""
    _import_extension().gate(guided, logits, blend, out, stream)


def crop(windows: int, out: int, shape: Sequence[int], *, stream: int) -> None:
    """Render uint8 crops of `shape` (rows, size, size, 3 or 4), from one window record each."""
    _import_extension().crop(windows, out, shape[0], shape[1], shape[3], stream)


def sample(frame: bytes, rows: range, columns: range, out: int, *, stream: int) -> None:
    """Write some pixels of the frame that the record `frame` describes, as FP32 grey or BGR."""
    grid = columns.start, rows.start, columns.step, rows.step, len(columns), len(rows)
    _import_extension().sample(frame, grid, out, stream)


def blend(
    start: int, end: int, out: int, element_count: int, weight: float, *, stream: int
) -> None:
    """Compute `out = start + (end - start) * weight` in FP32."""
    _import_extension().blend(start, end, out, element_count, weight, stream)


def load_extension() -> None:
    """Import the extension now, so that any import error is raised."""
    _import_extension()


@cache
def _import_extension() -> Any:
    if not is_available():
        raise ImportError("the CUDA kernels were not built; reinstall with nvcc on the PATH")
    return importlib.import_module(_EXTENSION)
