"""File helpers: versioned JSON, atomic writes, checksums and the cache directory."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from edge_tracker.core.errors import InputError

_Schema = TypeVar("_Schema")
_Version: Any = msgspec.defstruct("Version", [("format", int, 1)])


def read_versioned(
    path: Path,
    schema: type[_Schema],
    current_format: int,
    migrate: Callable[[dict[str, Any]], dict[str, Any]] = dict,
) -> _Schema:
    """Read a JSON object, and `migrate` it if its `format` is older than `current_format`."""
    try:
        fields = msgspec.json.decode(path.read_text(encoding="utf-8-sig"), type=dict[str, Any])
        version = msgspec.convert(fields, _Version).format
        if version > current_format:
            raise InputError(f"{path} has the newer format {version}; upgrade edge-tracker")
        return msgspec.convert(migrate(fields) if version < current_format else fields, schema)
    except (msgspec.MsgspecError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is damaged: {error}") from None


def encode_json(value: Any) -> bytes:
    return msgspec.json.format(msgspec.json.encode(value)) + b"\n"


def compute_sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path for a file or directory, which replaces `path` on success."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{path.name}.", dir=path.parent) as directory:
        temporary_path = Path(directory, path.name)
        yield temporary_path
        # A rename cannot replace a directory, so the old one is moved away first.
        backup_path = Path(directory, f"{path.name}.old")
        try:
            if temporary_path.is_dir() and path.is_dir():
                path.rename(backup_path)
            temporary_path.replace(path)
        finally:
            if backup_path.exists() and not path.exists():
                backup_path.rename(path)


def link_tree(source: Path, destination: Path, excluded_names: Collection[str]) -> None:
    """Recreate `source`, less its top-level `excluded_names`, with hard links where possible."""

    def link_or_copy(source_path: str, destination_path: str) -> None:
        try:
            os.link(source_path, destination_path)
        except OSError:
            shutil.copy2(source_path, destination_path)

    shutil.copytree(
        source,
        destination,
        symlinks=True,
        ignore=lambda directory, _: excluded_names if Path(directory) == source else (),
        copy_function=link_or_copy,
    )


def get_cache_directory() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "edge_tracker")
