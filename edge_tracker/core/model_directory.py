"""The model directory, which training writes and tracking reads. Opening one runs no code."""

import itertools
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import msgspec

from edge_tracker.core.errors import InputError
from edge_tracker.core.files import (
    compute_sha256,
    encode_json,
    link_tree,
    read_versioned,
    write_atomically,
)
from edge_tracker.core.manifest import FORMAT, Manifest, get_graph_file_name, migrate_manifest
from edge_tracker.core.outputs import check_outputs

CPU_MODEL = "rnsf-edge"
GPU_MODEL = "rnsf-base"
FUSION_MODEL = "siammff-edge"
MANIFEST_FILE = "model.json"
WEIGHTS_FILE = "weights.safetensors"

_BUNDLED_DIRECTORY = Path(__file__).parents[1] / "weights"


@dataclass(frozen=True)
class ModelDirectory:
    path: Path
    manifest: Manifest

    @classmethod
    def open(cls, model: str | Path) -> "ModelDirectory":
        """Open a bundled model by its name, or a directory. A `Path` is always a directory."""
        bundled_paths, path = find_bundled_models(), Path(model)
        if isinstance(model, str) and model in bundled_paths:
            bundled_model = cls.open(bundled_paths[model])
            if not (path / MANIFEST_FILE).is_file():
                return bundled_model
            if not cls.open(path).has_same_network(bundled_model):
                raise InputError(
                    f"{model} names both a bundled model and another in the current directory; "
                    f"write ./{model} for the local one, or rename it"
                )
        if not (path / MANIFEST_FILE).is_file():
            raise InputError(
                f"{model} is neither a bundled model ({', '.join(bundled_paths)}) "
                f"nor a directory with a {MANIFEST_FILE}"
            )
        return cls(path, read_versioned(path / MANIFEST_FILE, Manifest, FORMAT, migrate_manifest))

    def read(self, name: str) -> bytes:
        """Return a file's content, verified against the manifest's checksum."""
        path = self.path / name
        if name not in self.manifest.files or not path.is_file():
            raise InputError(f"the model directory {self.path} has no {name}")
        content = path.read_bytes()
        if compute_sha256(content) != self.manifest.files[name]:
            raise InputError(f"{path} is damaged: its checksum is not the one in {MANIFEST_FILE}")
        return content

    def has_same_network(self, other: "ModelDirectory") -> bool:
        """Compare the weights, because releases export the same network as different graphs."""
        checksum, other_checksum = (x.manifest.files.get(WEIGHTS_FILE) for x in (self, other))
        if not checksum or not other_checksum:
            return self.get_graph_checksums() == other.get_graph_checksums()
        is_same_architecture = self.manifest.architecture == other.manifest.architecture
        return is_same_architecture and checksum == other_checksum

    def get_graph_checksums(self) -> list[str | None]:
        """Return the FP32 graphs' checksums, which identify a model across all its builds."""
        return [self.manifest.files.get(get_graph_file_name(name)) for name in self.manifest.graphs]

    def read_graphs(self) -> dict[str, bytes]:
        """Return the FP32 graphs, from which every other precision is derived."""
        return {name: self.read(get_graph_file_name(name)) for name in self.manifest.graphs}


def find_bundled_models() -> dict[str, Path]:
    manifest_paths = sorted(_BUNDLED_DIRECTORY.glob(f"*/{MANIFEST_FILE}"))
    return {path.parent.name: path.parent for path in manifest_paths}


def check_model_output(
    command: str,
    path: Path,
    *,
    is_managed: Callable[[ModelDirectory], bool],
    overwrite: bool = False,
) -> None:
    """Apply the overwrite rule to the model directory that `command` will write at `path`.

    `is_managed` says whether the model there is an earlier output of the same job. It is skipped if
    a checksummed file has changed. A user's extra files are ignored, as writing preserves them.
    """

    def is_managed_and_unchanged(_: Path) -> bool:
        model = open_if_model(path)
        if not model:
            return False
        checksums = {path / name: checksum for name, checksum in model.manifest.files.items()}
        files = filter(Path.is_file, checksums)
        return all(compute_sha256(x.read_bytes()) == checksums[x] for x in files) and is_managed(
            model
        )

    check_replaceable(path)
    check_outputs(command, [path], overwrite=overwrite, is_managed=is_managed_and_unchanged)


def open_if_model(path: Path) -> ModelDirectory | None:
    """Return None unless `path` holds a manifest that this release can read."""
    try:
        return ModelDirectory.open(path)
    except InputError:
        return None


def check_replaceable(path: Path) -> None:
    """Raise InputError if a directory cannot be renamed to `path`, even with `overwrite`."""
    if path.exists() and not path.is_dir():
        raise InputError(f"{path} is a file; a model needs a directory")
    if Path.cwd().is_relative_to(path.resolve()):
        raise InputError(f"the model directory {path} would replace the current one; name another")


def write_model_directory(
    path: Path,
    manifest: Manifest,
    files: dict[str, bytes],
    documents: Mapping[str, bytes] | None = None,
) -> ModelDirectory:
    """Replace the model at `path` atomically, and preserve every file that a user added there.

    Call `check_model_output` first if `path` comes from a user.
    """
    check_replaceable(path)
    previous = open_if_model(path)
    with write_atomically(path) as temporary_path:
        if path.exists():
            managed_names = [MANIFEST_FILE, *previous.manifest.files] if previous else []
            link_tree(path, temporary_path, managed_names)
        temporary_path.mkdir(exist_ok=True)
        document_checksums = previous.manifest.documents if previous else {}
        manifest = msgspec.structs.replace(
            manifest,
            format=FORMAT,
            files={name: compute_sha256(content) for name, content in sorted(files.items())},
            documents=_write_documents(temporary_path, documents or {}, document_checksums),
        )
        for name, content in {**files, MANIFEST_FILE: encode_json(manifest)}.items():
            _write_with_backup(temporary_path / name, content)
    return ModelDirectory(path, manifest)


def _write_documents(
    directory: Path, documents: Mapping[str, bytes], old_checksums: dict[str, str]
) -> dict[str, str]:
    """Return the new checksums. If a user wrote or edited NAME, an update goes to NAME.new."""
    checksums = dict(old_checksums)
    for name, content in documents.items():
        checksum = compute_sha256(content)
        for path in (directory / name, directory / f"{name}.new"):
            replaceable_checksums = old_checksums.get(path.name), checksum
            if path.is_file() and compute_sha256(path.read_bytes()) in replaceable_checksums:
                path.unlink()
            if not os.path.lexists(path):
                path.write_bytes(content)
                checksums[path.name] = checksum
            if checksums.get(path.name) == checksum:
                break
    return checksums


def _write_with_backup(path: Path, content: bytes) -> None:
    """A user's file of the same name is renamed to the first free NAME.N.bak."""
    if os.path.lexists(path):
        backup_paths = (Path(f"{path}.{index}.bak") for index in itertools.count(1))
        path.rename(next(itertools.filterfalse(os.path.lexists, backup_paths)))
    path.write_bytes(content)
