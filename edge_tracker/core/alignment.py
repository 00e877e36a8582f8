"""The mapping from colour frame coordinates to thermal frame coordinates."""

import math
from pathlib import Path

import msgspec
import numpy as np
from numpy.typing import NDArray

from edge_tracker.core.crops import CropTransform
from edge_tracker.core.errors import InputError
from edge_tracker.core.files import encode_json, read_versioned
from edge_tracker.core.frames import FrameView
from edge_tracker.core.manifest import PositiveInt
from edge_tracker.core.outputs import write_output

FORMAT = 1

_MatrixRow = tuple[float, float, float]


class Alignment(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A homography from colour to thermal pixels, with the frame sizes that it was fitted at.

    It holds for the same two cameras at any other resolution. Pixel i spans i to i + 1.
    """

    format: int = FORMAT
    homography: tuple[_MatrixRow, _MatrixRow, _MatrixRow]
    colour_size: tuple[PositiveInt, PositiveInt]
    thermal_size: tuple[PositiveInt, PositiveInt]

    def __post_init__(self) -> None:
        matrix, (width, height) = np.array(self.homography), self.colour_size
        if not np.isfinite(matrix).all() or np.linalg.matrix_rank(matrix) < 3:
            raise InputError(f"homography {self.homography} cannot be inverted")
        corners = np.array([[0, 0, 1], [width, 0, 1], [0, height, 1], [width, height, 1]])
        depths = corners @ matrix[2]
        if depths.min() * depths.max() <= 0:
            raise InputError(f"homography {self.homography} folds the colour frame over")

    @classmethod
    def load(cls, path: str | Path) -> "Alignment":
        return read_versioned(Path(path), cls, FORMAT)

    def save(self, path: str | Path) -> None:
        write_output(Path(path), encode_json(self))

    def scale_homography(
        self, colour_size: tuple[int, int], thermal_size: tuple[int, int]
    ) -> NDArray[np.float64]:
        """Return the homography for frames of these sizes, each as width and height."""
        colour_scale = np.diag([*np.divide(self.colour_size, colour_size), 1])
        thermal_scale = np.diag([*np.divide(thermal_size, self.thermal_size), 1])
        return thermal_scale @ np.array(self.homography) @ colour_scale

    def map_transform(
        self, transform: CropTransform, colour: FrameView, thermal: FrameView
    ) -> CropTransform:
        """Return `transform` in thermal pixels. Within one crop, the homography is near affine."""
        (a, b, c), (d, e, f), (g, h, i) = self.homography
        colour_scale_x = self.colour_size[0] / colour.shape[1]
        colour_scale_y = self.colour_size[1] / colour.shape[0]
        thermal_scale_x = thermal.shape[1] / self.thermal_size[0]
        thermal_scale_y = thermal.shape[0] / self.thermal_size[1]

        def map_offset(dx: float, dy: float) -> tuple[float, float]:
            x, y = (transform.x + dx) * colour_scale_x, (transform.y + dy) * colour_scale_y
            depth = g * x + h * y + i or math.ulp(1)
            x, y = a * x + b * y + c, d * x + e * y + f
            return thermal_scale_x * x / depth, thermal_scale_y * y / depth

        x, y = map_offset(0, 0)
        x_end, y_end = map_offset(*transform.x_axis), map_offset(*transform.y_axis)
        return CropTransform(x, y, (x_end[0] - x, x_end[1] - y), (y_end[0] - x, y_end[1] - y))


# Both cameras show the same view, whatever their resolutions.
IDENTITY_ALIGNMENT = Alignment(
    homography=((1, 0, 0), (0, 1, 0), (0, 0, 1)), colour_size=(1, 1), thermal_size=(1, 1)
)
