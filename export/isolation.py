"""Runs a function in a subprocess, so that a crash fails only that call.

TensorRT can abort on an unsupported graph. Some releases of ONNX Runtime crash on an Orin at
import or exit, so a process that tracks on TensorRT never imports it.
"""

import ctypes
import os
import pickle
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import ParamSpec, TypeVar

from edge_tracker.core.errors import USER_ERRORS, BackendError, InputError

_Arguments = ParamSpec("_Arguments")
_Value = TypeVar("_Value")

_TIMEOUT_VARIABLE = "EDGE_TRACKER_BUILD_TIMEOUT"
_DEFAULT_TIMEOUT_SECONDS = 3600
_PR_SET_PDEATHSIG = 1
# The child takes the parent's `sys.path`, so no file in the current directory can shadow a module.
_CHILD_PROGRAM = f"import sys; sys.path[:] = sys.argv[3:]; import {__name__} as m; m._serve_call()"


def run_in_subprocess(
    function: Callable[_Arguments, _Value],
    *arguments: _Arguments.args,
    **options: _Arguments.kwargs,
) -> _Value:
    """Return the result of `function`, or raise its user error. A crash is a `BackendError`."""
    timeout_seconds = _get_timeout_seconds()
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "call").write_bytes(pickle.dumps((function, arguments, options)))
        try:
            process = subprocess.run(
                [sys.executable, "-c", _CHILD_PROGRAM, directory, str(os.getpid()), *sys.path],
                capture_output=True,
                text=True,
                errors="replace",
                timeout=timeout_seconds,
                # A killed child cannot delete its own temporary files.
                env={**os.environ, "TMPDIR": directory},
            )
        except subprocess.TimeoutExpired:
            raise BackendError(
                f"{function.__name__} timed out after {timeout_seconds} seconds; "
                f"set {_TIMEOUT_VARIABLE} to a larger value"
            ) from None
        stderr_lines = process.stderr.strip().splitlines()[-1:]
        if status := process.returncode:
            cause = signal.strsignal(-status) if status < 0 else f"status {status}"
            raise BackendError(": ".join([f"{function.__name__} crashed ({cause})", *stderr_lines]))
        result = pickle.loads(Path(directory, "result").read_bytes())
    if isinstance(result, BackendError) and stderr_lines:
        raise BackendError(f"{result} ({stderr_lines[0]})")
    if isinstance(result, Exception):
        raise result
    return result


def _get_timeout_seconds() -> int:
    text = os.environ.get(_TIMEOUT_VARIABLE) or str(_DEFAULT_TIMEOUT_SECONDS)
    # poll() takes its timeout as milliseconds in 32 bits.
    if not re.fullmatch(r"\d{1,16}", text) or not 1 <= int(text) <= 2_000_000:
        raise InputError(f"{_TIMEOUT_VARIABLE} must be 1 to 2000000 seconds; got {text!r}")
    return int(text)


def _exit_with_parent(parent_pid: int) -> None:
    """Have the kernel kill this process when its parent exits, even inside a native call."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
        if os.getppid() != parent_pid:
            os._exit(1)


def _serve_call() -> None:
    _exit_with_parent(int(sys.argv[2]))
    function, arguments, options = pickle.loads(Path(sys.argv[1], "call").read_bytes())
    try:
        result = function(*arguments, **options)
    except USER_ERRORS as error:
        result = error
    Path(sys.argv[1], "result").write_bytes(pickle.dumps(result))
    os._exit(0)  # Skip the exit handlers, in which ONNX Runtime can crash.
