"""Finds the engines that a tracker loads on this GPU, and caches any that must be built."""

import logging
import shutil
from pathlib import Path

from edge_tracker.backends.tensorrt import SerializedEngines
from edge_tracker.calib.calibration import CALIBRATION_FILE
from edge_tracker.core.errors import BackendError, InputError
from edge_tracker.core.files import get_cache_directory
from edge_tracker.core.manifest import Precision, get_graph_file_name
from edge_tracker.core.model_directory import ModelDirectory, write_model_directory
from edge_tracker.export import engine_files

_log = logging.getLogger(__name__)


def load_or_build_engines(model: ModelDirectory, precision: Precision) -> SerializedEngines:
    """Return verified engines from `model` or the cache, or else build and cache them."""
    device = engine_files.describe_device()
    if not device:
        raise BackendError("the tensorrt backend needs a GPU, and this machine has none")
    key = engine_files.compute_engine_key(model, precision, device)
    cache_path = get_cache_directory() / "engines" / key
    engines = engine_files.load_stored_engines(model, precision, device)
    if engines := engines or _load_cached_engines(cache_path, precision, device):
        return engines

    # Deferred, because these imports would slow every start-up.
    import filelock

    from edge_tracker.export.build import create_checked_engines

    # One lock covers all models, as concurrent builds would distort each other's timings.
    lock = filelock.FileLock(get_cache_directory() / "engines.lock")
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        _log.warning("Waiting for the engine build that holds %s.", lock.lock_file)
        lock.acquire()
    try:
        if engines := _load_cached_engines(cache_path, precision, device):
            return engines
        if cache_path.exists():
            shutil.rmtree(cache_path)
        engines = create_checked_engines(model, precision, cache_path)
        key_names = {*map(get_graph_file_name, model.manifest.graphs), CALIBRATION_FILE}
        files = {name: model.read(name) for name in key_names & model.manifest.files.keys()}
        files |= engine_files.create_engine_files(model, precision, device, engines)
        write_model_directory(cache_path, model.manifest, files)
        return engines
    finally:
        lock.release()


def _load_cached_engines(path: Path, precision: Precision, device: str) -> SerializedEngines | None:
    """Return None if the cache entry is missing or damaged."""
    try:
        return engine_files.load_stored_engines(ModelDirectory.open(path), precision, device)
    except (InputError, FileNotFoundError):
        return None
