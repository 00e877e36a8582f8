"""The schema of `calibration.json`, which holds a model's INT8 ranges and sensitive layers."""

from typing import Literal

import msgspec

from edge_tracker.core.errors import InputError
from edge_tracker.core.files import encode_json
from edge_tracker.core.model_directory import ModelDirectory

CALIBRATION_FILE = "calibration.json"

CalibrationMethod = Literal["minmax", "percentile", "entropy"]
DEFAULT_METHOD: CalibrationMethod = "percentile"


class GraphCalibration(msgspec.Struct, frozen=True):
    # The largest magnitude to represent, for each convolution's input tensor.
    ranges: dict[str, float]
    # The convolutions whose quantisation error is too large. They stay in FP16.
    sensitive_layers: list[str] = msgspec.field(name="harmed")


class Calibration(msgspec.Struct, frozen=True):
    method: CalibrationMethod
    sample_count: int = msgspec.field(name="samples")
    # The template graph is absent: it runs so rarely that INT8 would add error and save no time.
    graphs: dict[str, GraphCalibration]

    @classmethod
    def load(cls, model: ModelDirectory) -> "Calibration":
        if CALIBRATION_FILE not in model.manifest.files:
            raise InputError(f"{model.path} holds no INT8 ranges; run build_engine with --calib")
        try:
            return msgspec.json.decode(model.read(CALIBRATION_FILE), type=cls)
        except (msgspec.MsgspecError, UnicodeDecodeError) as error:
            raise InputError(f"{model.path / CALIBRATION_FILE} is damaged: {error}") from None

    def serialize(self) -> dict[str, bytes]:
        return {CALIBRATION_FILE: encode_json(self)}
