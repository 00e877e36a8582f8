"""The schema of `model.json`, and the migration of its earlier formats."""

from typing import Annotated, Any, Literal

import msgspec

from edge_tracker.core.errors import InputError
from edge_tracker.core.signature import GraphSignature, create_signatures

FORMAT = 4

Precision = Literal["fp32", "fp16", "int8"]
Fraction = Annotated[float, msgspec.Meta(ge=0, le=1)]
PositiveInt = Annotated[int, msgspec.Meta(ge=1)]
_FileName = Annotated[str, msgspec.Meta(pattern=r"^\w[\w.-]*$")]
_CropSize = Annotated[int, msgspec.Meta(ge=16, le=1024)]

# Where the defaults of formats 1 to 3 differ from today's.
FORMAT_3_TRACKING_DEFAULTS: dict[str, Any] = {
    "size_tolerance": 0.0,
    "recent_share": 0.3,
    "doubt_below": 0.0,
    "look_back_above": 1.0,
    "found_above": 0.85,
    "found_alone_above": 1.0,
    "sweep_after": 3,
}


class Architecture(msgspec.Struct, forbid_unknown_fields=True, frozen=True):
    """A network's name in the registry, and its constructor's arguments."""

    name: str
    options: dict[str, PositiveInt | bool | str] = {}


class TemplatePolicy(msgspec.Struct, forbid_unknown_fields=True, frozen=True):
    """How a track's first and recent templates are maintained and fed to the search graph."""

    # With 1, the graph takes a blend of the two templates. With 2, it takes each.
    count: Literal[1, 2] = 1
    # Whether the recent template is a moving average, or the latest one.
    update: Literal["average", "replace"] = "average"


class TrackingParameters(msgspec.Struct, forbid_unknown_fields=True, frozen=True):
    """The defaults are tuned for the edge networks. docs/architecture.md describes each one."""

    window: Fraction = 0.5
    size_penalty: Fraction = 0.5
    size_rate: Fraction = 0.4
    size_tolerance: Fraction = 0.1
    lost_below: Fraction = 0.2
    refresh_every: PositiveInt = 10
    refresh_above: Fraction = 0.45
    refresh_rate: Fraction = 0.3
    recent_share: Fraction = 0.4
    doubt_below: Fraction = 0.75
    look_back_above: Fraction = 0.6
    found_above: Fraction = 0.92
    found_alone_above: Fraction = 0.45
    sweep_after: PositiveInt = 1
    mask_threshold: Fraction = 0.5
    scales: Literal[1, 3, 5, 7] = 1
    scale_step: Annotated[float, msgspec.Meta(ge=1, le=2)] = 1.0375
    scale_penalty: Fraction = 0.9745


# Also the defaults of a network whose score does not estimate IoU, as it has no useful baseline.
FORMAT_3_TRACKING = TrackingParameters(**FORMAT_3_TRACKING_DEFAULTS)


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    architecture: Architecture
    graphs: dict[str, GraphSignature]
    templates: TemplatePolicy
    template_side: _CropSize
    search_side: _CropSize
    tracking: TrackingParameters
    # Whether crops have a fourth channel, from a thermal camera.
    thermal: bool
    # Crop pixels to a mask cell, or 0 if there is no mask head.
    mask_step: Annotated[int, msgspec.Meta(ge=0, le=16)]
    # The precision of the directory's engines, and of any that must be built.
    precision: Precision = "fp16"
    # A built directory can be rebuilt from its source. A trained one may be the only copy.
    built: bool = False
    provenance: dict[str, Any] = {}
    # The SHA-256 of each file that this project wrote into the directory.
    files: dict[_FileName, str] = {}
    # The SHA-256 of the card, licence and data terms as written. They may be edited or deleted.
    documents: dict[_FileName, str] = {}
    # A build's `tracking` as copied from its source, from which a user's edits are detected.
    source_tracking: TrackingParameters | None = None

    def __post_init__(self) -> None:
        expected = create_signatures(self.templates.count, has_masks=self.mask_step > 0)
        if self.graphs != expected:
            raise InputError(
                f"with templates.count={self.templates.count} and mask_step={self.mask_step}, "
                f"graphs must be {msgspec.json.encode(expected).decode()}"
            )
        # A model's identity lists its graphs in this order, which a JSON editor may have changed.
        msgspec.structs.force_setattr(self, "graphs", expected)


def get_graph_file_name(graph_name: str, precision: Precision = "fp32") -> str:
    return f"{graph_name}.onnx" if precision == "fp32" else f"{graph_name}.{precision}.onnx"


def migrate_manifest(fields: dict[str, Any]) -> dict[str, Any]:
    """Add to a manifest of formats 1 to 3 the values that those formats implied."""
    fields = {"thermal": False, "mask_step": 0, "templates": TemplatePolicy(), **fields}
    fields["graphs"] = create_signatures(1, has_masks=bool(fields["mask_step"]))
    if isinstance(fields.get("tracking"), dict):
        fields["tracking"] = FORMAT_3_TRACKING_DEFAULTS | fields["tracking"]
    return fields
