"""Engine files. Each name holds a compatibility key, so a stale engine is never loaded."""

from pathlib import Path

import msgspec

from edge_tracker.backends import gpu, plugins
from edge_tracker.backends.tensorrt import SerializedEngines, get_multiprocessor_count
from edge_tracker.calib.calibration import CALIBRATION_FILE
from edge_tracker.core.files import compute_sha256
from edge_tracker.core.manifest import Precision
from edge_tracker.core.model_directory import ModelDirectory

_BOARD_MODEL_PATH = Path("/proc/device-tree/model")


def describe_device() -> str | None:
    """Return the GPU's name, SM count and board, because every Orin module names its GPU "Orin"."""
    name = gpu.get_gpu_name()
    if not name:
        return None
    board = _BOARD_MODEL_PATH.read_text(errors="replace") if _BOARD_MODEL_PATH.is_file() else ""
    details = filter(None, [f"{get_multiprocessor_count()} SMs", board.strip("\0\n ")])
    return f"{name} ({', '.join(details)})"


def compute_engine_key(model: ModelDirectory, precision: Precision, device: str | None) -> str:
    """Hash everything that an engine depends on: model, precision, TensorRT release and GPU."""
    parts = [model.get_graph_checksums(), precision, gpu.get_tensorrt_release(), device]
    ranges = [model.manifest.files.get(CALIBRATION_FILE)] if precision == "int8" else []
    return compute_sha256(msgspec.json.encode(parts + ranges))[:16]


def create_engine_files(
    model: ModelDirectory, precision: Precision, device: str | None, engines: SerializedEngines
) -> dict[str, bytes]:
    names = _get_file_names(model, precision, device, engines.use_plugins)
    return {name: engines.plans[graph] for graph, name in names.items()}


def load_stored_engines(
    model: ModelDirectory, precision: Precision, device: str | None
) -> SerializedEngines | None:
    for use_plugins in (False, True) if plugins.is_supported(gpu.import_tensorrt()) else (False,):
        names = _get_file_names(model, precision, device, use_plugins)
        if all(x in model.manifest.files and (model.path / x).exists() for x in names.values()):
            plans = {graph: model.read(name) for graph, name in names.items()}
            return SerializedEngines(plans, use_plugins)
    return None


def _get_file_names(
    model: ModelDirectory, precision: Precision, device: str | None, use_plugins: bool
) -> dict[str, str]:
    flags = ".plugins" * use_plugins + ".unchecked" * (not device)
    suffix = f"{compute_engine_key(model, precision, device)}{flags}.engine"
    return {graph: f"{graph}.{precision}.{suffix}" for graph in model.manifest.graphs}
