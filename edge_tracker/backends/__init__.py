"""Runners for TensorRT, ONNX Runtime and torch. They load graphs and engines, but never build."""

import os
from typing import Literal, get_args

from edge_tracker.backends import gpu
from edge_tracker.core.errors import InputError
from edge_tracker.core.manifest import Precision
from edge_tracker.core.model_directory import CPU_MODEL, FUSION_MODEL, GPU_MODEL, ModelDirectory

# ONNX Runtime reads this at import, so it is set as soon as any part of this package is imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

BuildBackend = Literal["auto", "tensorrt", "onnxruntime"]
Backend = Literal[BuildBackend, "torch"]


def resolve_backend(backend: Backend) -> Backend:
    _validate_choice("backend", backend, get_args(Backend))
    if backend != "auto":
        return backend
    if not gpu.get_gpu_name():
        return "onnxruntime"
    return "torch" if not gpu.find_tensorrt_module() and gpu.is_torch_usable() else "tensorrt"


def get_default_model(backend: Backend, *, has_thermal: bool = False) -> str:
    """A GPU gets the most accurate bundled model, and a CPU gets the fastest."""
    if has_thermal:
        return FUSION_MODEL
    backend = resolve_backend(backend)
    uses_gpu = backend == "tensorrt" or (backend == "torch" and gpu.is_torch_usable())
    return GPU_MODEL if uses_gpu else CPU_MODEL


def resolve_precision(
    model: ModelDirectory, backend: Backend, precision: Precision | None
) -> Precision:
    """Default to the model's precision on TensorRT, to FP16 for torch on a GPU, or to FP32."""
    if precision is None and backend == "tensorrt":
        return model.manifest.precision
    if precision is None:
        is_fp16 = (
            backend == "torch" and model.manifest.precision != "fp32" and gpu.is_torch_usable()
        )
        return "fp16" if is_fp16 else "fp32"
    _validate_choice("precision", precision, get_args(Precision))
    return precision


def _validate_choice(name: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise InputError(f"{name} must be one of {', '.join(choices)}; got {value!r}")
