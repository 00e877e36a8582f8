"""Builds a model directory for this machine, with verified engines if it has a GPU."""

import logging
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import msgspec
from msgspec.structs import asdict, replace

from edge_tracker.backends import BuildBackend, gpu
from edge_tracker.backends.tensorrt import SerializedEngines
from edge_tracker.calib.calibration import DEFAULT_METHOD, CalibrationMethod
from edge_tracker.calib.dataset import CalibrationData
from edge_tracker.core.files import compute_sha256
from edge_tracker.core.manifest import Manifest, Precision
from edge_tracker.core.model_directory import (
    MANIFEST_FILE,
    ModelDirectory,
    check_model_output,
    open_if_model,
    write_model_directory,
)
from edge_tracker.export import engine_files, engine_selection, isolation
from edge_tracker.export.graph_variants import compute_criteria, measure_cpu_fps, prepare_build
from edge_tracker.export.model_documents import collect_documents

_log = logging.getLogger(__name__)

# The manifest keys in which a build may differ from its source.
_BUILD_KEYS = {"format", "precision", "built", "files", "documents", "tracking", "source_tracking"}


@dataclass(frozen=True)
class BuildResult:
    model: ModelDirectory
    summary: str


def build_model(
    source: ModelDirectory,
    output: Path,
    *,
    precision: Precision = "fp16",
    backend: BuildBackend = "auto",
    data: CalibrationData | None = None,
    method: CalibrationMethod = DEFAULT_METHOD,
    overwrite: bool = False,
) -> BuildResult:
    """Write `source` to `output` with engines for this machine, if it has TensorRT or a GPU.

    INT8 is calibrated on `data` by `method`, or else uses the model's stored ranges.
    Without `overwrite`, `output` must be new, empty, `source` itself or an earlier build of it,
    whose edited tracking parameters are preserved.
    """
    in_place = output.resolve() == source.path.resolve()
    is_managed = _has_only_known_keys if in_place else partial(_is_build_of, source)
    check_output = partial(check_model_output, "build_engine", output, is_managed=is_managed)
    check_output(overwrite=overwrite)
    device = None if backend == "onnxruntime" else engine_files.describe_device()
    can_build = device or gpu.find_tensorrt_module() == "tensorrt_rtx"
    should_build_engines = backend == "tensorrt" or (backend == "auto" and can_build)
    if should_build_engines:  # Fail now, not after minutes of work.
        gpu.import_tensorrt()
    inputs = isolation.run_in_subprocess(prepare_build, source, precision, data, method)
    files = {name: source.read(name) for name in source.manifest.files if ".engine" not in name}
    files |= inputs.files
    checksums = {name: compute_sha256(content) for name, content in files.items()}
    manifest = replace(source.manifest, precision=precision, files=checksums)

    if not should_build_engines:
        reason = "No GPU, and no TensorRT that builds without one. " * (backend == "auto")
        lines = [
            f"{reason}Wrote a model for ONNX Runtime. It runs in FP32 on the CPU, "
            f"the network at {measure_cpu_fps(source):.0f} FPS."
        ]
    else:
        standard = inputs.variants[0]
        heading = f"Built {precision.upper()} engines with {gpu.get_tensorrt_release()}"
        if device:
            criteria = isolation.run_in_subprocess(compute_criteria, source, precision, standard)
            engines, report = engine_selection.select_fastest_engines(inputs, criteria)
            lines = [f"{heading} for {device}:", *(f"  {line}" for line in report)]
        else:
            engines = isolation.run_in_subprocess(engine_selection.build_engines, standard)
            note = "they will be checked when first loaded"
            lines = [f"{heading}, unchecked, as there is no GPU here; {note}."]
        target = ModelDirectory(output, manifest)
        files |= engine_files.create_engine_files(target, precision, device, engines)

    # A build takes minutes, in which the output may have changed.
    check_output(overwrite=overwrite)
    documents, previous = collect_documents(source), open_if_model(output)
    if in_place:
        documents = {name: documents[name] for name in documents if not (output / name).exists()}
    else:
        manifest = replace(manifest, built=True, source_tracking=source.manifest.tracking)
        if previous and not overwrite and (edits := _find_tracking_edits(previous, source)):
            manifest = replace(manifest, tracking=replace(manifest.tracking, **edits))
            lines.append(f"Kept the edited {', '.join(edits)} in {output / MANIFEST_FILE}.")
    model = write_model_directory(output, manifest, files, documents)
    return BuildResult(model, "\n".join(lines + inputs.notes))


def _is_build_of(source: ModelDirectory, output: ModelDirectory) -> bool:
    """Return whether `output` is a build of `source` with no edits that a rebuild would lose."""
    is_same_model = output.has_same_network(source) and all(
        getattr(output.manifest, field) == getattr(source.manifest, field)
        for field in set(Manifest.__struct_fields__) - _BUILD_KEYS
    )
    return output.manifest.built and is_same_model and _has_only_known_keys(output)


def _has_only_known_keys(model: ModelDirectory) -> bool:
    keys = msgspec.json.decode((model.path / MANIFEST_FILE).read_text(encoding="utf-8-sig"))
    return set(keys) <= set(Manifest.__struct_fields__)


def _find_tracking_edits(output: ModelDirectory, source: ModelDirectory) -> dict[str, float]:
    baseline = asdict(output.manifest.source_tracking or source.manifest.tracking)
    current = asdict(output.manifest.tracking)
    return {name: value for name, value in current.items() if value != baseline[name]}


def create_checked_engines(
    model: ModelDirectory, precision: Precision, cache_path: Path
) -> SerializedEngines:
    """Verify the engines in `model` that were built without a GPU, or else build new ones."""
    engines = engine_files.load_stored_engines(model, precision, None)
    if engines:
        _log.warning("Checking the engines in %s, which were built without a GPU.", model.path)
    else:
        _log.warning(
            "%s has no engines for %s on %s. Building them once, into %s; this can take minutes.",
            *(model.path, gpu.get_tensorrt_release(), engine_files.describe_device(), cache_path),
        )
    inputs = isolation.run_in_subprocess(prepare_build, model, precision)
    criteria = isolation.run_in_subprocess(compute_criteria, model, precision, inputs.variants[0])
    if engines:
        report = [
            str(isolation.run_in_subprocess(engine_selection.check_engines, engines, criteria))
        ]
    else:
        engines, report = engine_selection.select_fastest_engines(inputs, criteria)
    _log.warning("The engines agree with the FP32 reference: %s.", "; ".join(report))
    return engines
