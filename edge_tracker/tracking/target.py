"""What a track knows about its target: its box, its motion and the scores to expect of it."""

import math

from edge_tracker.core import boxes
from edge_tracker.core.boxes import Box
from edge_tracker.core.crops import CropTransform
from edge_tracker.core.manifest import TrackingParameters
from edge_tracker.tracking.motion import Homography, MotionModel
from edge_tracker.tracking.search import Candidate, FrameSize, Point

_MIN_BOX_SIZE = 2.0
# In box sizes.
_EDGE_MARGIN = 0.15
# A longer box is cropped with unequal scales, or it would be thinner than one cell of the network.
_MAX_CROP_ASPECT_RATIO = 4.0
# The similarity at which a distant candidate needs `found_above` times the baseline score.
_REFERENCE_SIMILARITY = 0.65
TYPICAL_SCORE, BACKWARD_REJECTION_SCORE = 0.75, -0.3
# What a forward score has above this is credited to the backward score.
_MIN_CREDITED_SCORE = 0.4


class Target:
    def __init__(
        self, box: Box, frame_size: FrameSize, parameters: TrackingParameters, template_size: int
    ) -> None:
        self.frame_size, self.parameters, self._template_size = (
            frame_size,
            parameters,
            template_size,
        )
        self.x, self.y = boxes.get_centre(box)
        self.motion = MotionModel(self.x, self.y)
        # Some targets always score 0.9 and others 0.6, so thresholds are relative to this average.
        # It is 0 until the first confident frame.
        self.baseline_score = 0.0
        aspect_ratio = max(box[2], _MIN_BOX_SIZE) / max(box[3], _MIN_BOX_SIZE)
        crop_ratio = min(max(aspect_ratio, 1 / _MAX_CROP_ASPECT_RATIO), _MAX_CROP_ASPECT_RATIO)
        self._stretch = math.sqrt(aspect_ratio / crop_ratio)
        self._reference_size = box[2], box[3]
        self.set_size(box[2], box[3])

    @property
    def box(self) -> Box:
        return boxes.create_centred_box(self.x, self.y, self.width, self.height)

    @property
    def is_leaving_frame(self) -> bool:
        """Whether the steady course has reached the frame's edge, which explains a low score."""
        steady, (width, height) = self.motion.steady, self.frame_size
        x_margin, y_margin = _EDGE_MARGIN * self.width, _EDGE_MARGIN * self.height
        is_inside = x_margin <= steady.x <= width - x_margin
        return not (is_inside and y_margin <= steady.y <= height - y_margin)

    def set_size(self, width: float, height: float, tolerance: float = 0.0) -> None:
        """Crops and templates use a reference size, which moves only to stay within `tolerance`.

        Otherwise each template inherits the error of the last box, and the size drifts.
        """
        self.width = width = float(max(min(width, self.frame_size[0]), _MIN_BOX_SIZE))
        self.height = height = float(max(min(height, self.frame_size[1]), _MIN_BOX_SIZE))
        self.size, stretch = math.sqrt(width * height), self._stretch
        limit, (reference_width, reference_height) = 1 + tolerance, self._reference_size
        width = min(max(reference_width, width / limit), width * limit)
        height = min(max(reference_height, height / limit), height * limit)
        self._reference_size = width, height
        scale = boxes.compute_context_size(width / stretch, height * stretch) / self._template_size
        # Frame pixels to a crop pixel.
        self.scale_x, self.scale_y = scale * stretch, scale / stretch
        self.box_size_in_crop = width / self.scale_x, height / self.scale_y

    def create_transform(self, x: float, y: float, zoom: float = 1.0) -> CropTransform:
        return CropTransform(x, y, (zoom * self.scale_x, 0.0), (0.0, zoom * self.scale_y))

    def clamp_to_frame(self, x: float, y: float) -> Point:
        width, height = self.frame_size
        if 0 <= x <= width and 0 <= y <= height:
            return x, y
        return min(max(x, 0.0), float(width)), min(max(y, 0.0), float(height))

    def change_view(self, frame_size: FrameSize, camera_motion: Homography | None) -> None:
        """Map the target into a new frame. Without `camera_motion`, it shows the same view."""
        x_ratio, y_ratio = frame_size[0] / self.frame_size[0], frame_size[1] / self.frame_size[1]
        homography = camera_motion or Homography((x_ratio, 0, 0), (0, y_ratio, 0))
        position = self.motion.last_position
        width = math.hypot(*homography.map_vector(*position, self.width, 0))
        height = math.hypot(*homography.map_vector(*position, 0, self.height))
        if not camera_motion:
            self._stretch *= math.sqrt(x_ratio / y_ratio)
        self.motion.transform(homography)
        self.frame_size = frame_size
        self.x, self.y = self.clamp_to_frame(self.x * x_ratio, self.y * y_ratio)
        self.set_size(width, height)

    def is_confident(self, score: float) -> bool:
        parameters = self.parameters
        return score >= max(parameters.lost_below, parameters.doubt_below * self.baseline_score)

    def is_confirmed_backwards(self, score: float, backward_score: float) -> bool:
        credit = max(score - _MIN_CREDITED_SCORE, 0)
        return backward_score > 0 and backward_score + credit > self.parameters.look_back_above

    def compute_evidence(self, candidate: Candidate, similarity: float) -> float:
        """Combine score and similarity. A candidate anywhere in the frame needs 0 or more."""
        high, low = self.parameters.found_above, self.parameters.found_alone_above
        weight = (similarity - _REFERENCE_SIMILARITY) / (1 - _REFERENCE_SIMILARITY)
        # Clutter scores no lower for a target that itself scores poorly.
        baseline = max(self.baseline_score, TYPICAL_SCORE)
        return candidate.score / baseline - (high - weight * max(high - low, 0))
