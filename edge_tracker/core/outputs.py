"""The overwrite rule that every command follows.

A command replaces only what the same command wrote and nobody has changed since, unless
`overwrite` is set. It never replaces an input. Empty files, empty directories, devices and pipes
hold no data to lose, so they are always accepted.

    # Raises InputError on entry. The block may write each path any number of times.
    with claim_outputs("train", [checkpoint, curves], inputs=[recipe], overwrite=overwrite):
        ...

    # An output that identifies its writer needs no record: check it first, then write it.
    check_outputs("build_engine", [output], overwrite=overwrite, is_managed=is_unchanged_build)

`claim_outputs` keeps a record of each output in a hidden directory next to it, so the output's
format is unaffected and no home directory is needed.
"""

import hashlib
import os
import re
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

import msgspec

from edge_tracker.core.errors import InputError
from edge_tracker.core.files import write_atomically

RECORD_DIRECTORY = ".edge-tracker"

# A killed command cannot record its outputs' final state, so a running one renews a lease.
_HEARTBEAT_SECONDS, _LEASE_SECONDS = 0.1, 0.5
_DESCRIPTOR_PATH = re.compile(r"/dev/std(out|err)|/(dev|proc/\w+)/fd/\d+")


class _Record(msgspec.Struct):
    command: str
    # The output's state when the command ended; None while it runs, or if it was killed.
    fingerprint: str | None = None
    # The state of a file that the command did not write, but `overwrite` let it replace.
    foreign_fingerprint: str | None = None


def check_outputs(
    command: str,
    outputs: Iterable[Path | None],
    *,
    inputs: Iterable[Path | None] = (),
    overwrite: bool = False,
    is_managed: Callable[[Path], bool] | None = None,
) -> None:
    """Raise InputError unless `command` may replace every file or directory in `outputs`.

    `is_managed` replaces the records: it says whether `command` wrote an existing, non-empty output
    that has not changed since. It may raise a more specific InputError. None entries are skipped.
    """
    paths = [path for path in outputs if path and not _is_device_or_pipe(path)]
    resolved_paths: set[Path] = set()
    for path in paths:
        if path.resolve() in resolved_paths:
            raise InputError(f"two outputs name the same file, {path}")
        resolved_paths.add(path.resolve())
    for parent in {path.parent for path in resolved_paths}:
        ancestor = next(filter(Path.exists, (parent, *parent.parents)))
        if not ancestor.is_dir():
            raise InputError(f"{ancestor} is a file, so it cannot contain an output")
    existing_paths = [path for path in paths if path.exists()]
    if existing_paths:
        _check_not_inputs(existing_paths, [path for path in inputs if path and path.exists()])
    for path in existing_paths:
        if overwrite or is_stream(path) or _is_empty(path):
            continue
        if not (is_managed(path) if is_managed else _is_recorded(command, path)):
            raise InputError(
                f"{path} exists, and {command} did not write it or it has changed since; "
                "choose another path, or pass --overwrite to replace it"
            )


@contextmanager
def claim_outputs(
    command: str,
    outputs: Iterable[Path | None],
    *,
    inputs: Iterable[Path | None] = (),
    overwrite: bool = False,
) -> Iterator[None]:
    """Run `check_outputs`, then record what the block writes, even if it fails or is killed."""
    paths = [path for path in outputs if path]
    check_outputs(command, paths, inputs=inputs, overwrite=overwrite)
    foreign_fingerprints = {
        path.resolve(): None if _is_recorded(command, path) else _compute_fingerprint(path)
        for path in paths
        if not is_stream(path)
    }
    for path, fingerprint in foreign_fingerprints.items():
        _write_record(path, _Record(command, foreign_fingerprint=fingerprint))
    record_paths, stop_event = list(map(_get_record_path, foreign_fingerprints)), threading.Event()
    heartbeat = threading.Thread(target=_renew_leases, args=(record_paths, stop_event), daemon=True)
    heartbeat.start()
    try:
        yield
    finally:
        stop_event.set()
        heartbeat.join()
        for path, foreign_fingerprint in foreign_fingerprints.items():
            fingerprint = _compute_fingerprint(path)
            if fingerprint in (None, foreign_fingerprint):
                _delete_record(path)
            else:
                _write_record(path, _Record(command, fingerprint))


def is_stream(path: Path) -> bool:
    """Whether `path` is a device, a pipe or an inherited descriptor such as /dev/stdout."""
    return _is_device_or_pipe(path) or bool(_DESCRIPTOR_PATH.fullmatch(str(path)))


def write_output(path: Path, content: bytes) -> None:
    """Replace the file at `path` atomically, or append to it if it is a stream."""
    open_path = nullcontext if is_stream(path) else write_atomically
    try:
        with open_path(path) as writable_path, writable_path.open("ab") as file:
            file.write(content)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None


def _check_not_inputs(outputs: list[Path], inputs: list[Path]) -> None:
    input_ids = set(map(_get_file_id, inputs))
    parents = {parent for path in inputs for parent in path.resolve().parents}
    for path in outputs:
        if _get_file_id(path) in input_ids:
            raise InputError(f"{path} is an input, and would be overwritten")
        if path.resolve() in parents:
            raise InputError(f"{path} contains an input, and would be overwritten")


def _is_recorded(command: str, path: Path) -> bool:
    record_path = _get_record_path(path)
    try:
        record = msgspec.json.decode(record_path.read_bytes(), type=_Record)
        lease_end = record_path.stat().st_mtime + _LEASE_SECONDS
    except (OSError, msgspec.MsgspecError):
        return False
    fingerprint = _compute_fingerprint(path)
    if record.command != command or fingerprint in (None, record.foreign_fingerprint):
        return False
    if record.fingerprint:
        return fingerprint == record.fingerprint
    return all(file.stat().st_ctime <= lease_end for file in _list_files(path))


def _compute_fingerprint(path: Path) -> str | None:
    """Hash sizes and modification times, as reading a long video would take too long."""
    statuses = [(str(file.relative_to(path)), file.stat()) for file in _list_files(path)]
    states = [(name, status.st_size, status.st_mtime_ns) for name, status in statuses]
    return hashlib.sha256(ascii(states).encode()).hexdigest() if states else None


def _list_files(path: Path) -> list[Path]:
    paths = sorted(path.rglob("*")) if path.is_dir() else [path]
    return [file for file in paths if file.is_file() and file.parent.name != RECORD_DIRECTORY]


def _is_empty(path: Path) -> bool:
    return not _list_files(path) if path.is_dir() else path.is_file() and not path.stat().st_size


def _is_device_or_pipe(path: Path) -> bool:
    return path.is_char_device() or path.is_fifo() or path.is_socket()


def _get_file_id(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino


def _get_record_path(path: Path) -> Path:
    path = path.resolve()
    return path.parent / RECORD_DIRECTORY / hashlib.sha256(os.fsencode(path.name)).hexdigest()[:32]


def _write_record(path: Path, record: _Record) -> None:
    record_path = _get_record_path(path)
    # A missing record only makes the next run ask for --overwrite, so it must not stop this one.
    with suppress(OSError):
        record_path.parent.mkdir(parents=True, exist_ok=True)
        record_path.write_bytes(msgspec.json.encode(record))


def _delete_record(path: Path) -> None:
    record_path = _get_record_path(path)
    with suppress(OSError):
        record_path.unlink()
        record_path.parent.rmdir()


def _renew_leases(record_paths: list[Path], stop_event: threading.Event) -> None:
    while record_paths and not stop_event.wait(_HEARTBEAT_SECONDS):
        for record_path in record_paths:
            with suppress(OSError):
                os.utime(record_path)
