"""Motion prediction. It uses plain floats, as numpy would cost more than the arithmetic."""

import copy
import math
from typing import NamedTuple

from edge_tracker.tracking.search import Point

# Variances are in squared target sizes, so they hold at any scale.
_MEASUREMENT_VARIANCE, _INITIAL_VELOCITY_VARIANCE = 0.05**2, 25.0
_AGILE_PROCESS_NOISE, _STEADY_PROCESS_NOISE = 200.0, 0.03
_STEADY_GATE = 0.2
_MIN_STEADY_SECONDS = 0.25
_MAX_DIVERGENCE_SECONDS, _MAX_OCCLUSION_ONSET_SECONDS = 1.0, 0.4
# In sizes a second. An occluder that drags the box does not add this much speed.
_MIN_PAN_SPEED = 8.0
# Without measurements, the velocity is constant for the first duration and then decays.
_CONSTANT_VELOCITY_SECONDS, _VELOCITY_DECAY_SECONDS = 1.5, 1.0
_MAX_COORDINATE = 1e6


class Homography(NamedTuple):
    """The rows of a 3x3 matrix that maps the previous frame's pixels to the current frame's."""

    x_row: tuple[float, ...]
    y_row: tuple[float, ...]
    depth_row: tuple[float, ...] = (0.0, 0.0, 1.0)

    def map_point(self, x: float, y: float) -> Point:
        (a, b, c), (d, e, f), (g, h, i) = self
        depth = g * x + h * y + i or math.ulp(1)
        return _limit((a * x + b * y + c) / depth), _limit((d * x + e * y + f) / depth)

    def map_vector(self, x: float, y: float, dx: float, dy: float) -> Point:
        """Map the vector (dx, dy) at the point (x, y), by the local derivative."""
        (a, b, _), (d, e, _), (g, h, i) = self
        (mapped_x, mapped_y), depth = self.map_point(x, y), g * x + h * y + i or math.ulp(1)
        depth_change = g * dx + h * dy
        return (
            _limit((a * dx + b * dy - mapped_x * depth_change) / depth),
            _limit((d * dx + e * dy - mapped_y * depth_change) / depth),
        )


class KalmanFilter:
    """A constant-velocity filter. The two axes are independent and share one covariance."""

    def __init__(self, x: float, y: float, process_noise: float) -> None:
        self.x, self.y, self.vx, self.vy, self.process_noise = x, y, 0.0, 0.0, process_noise
        self.position_variance, self._covariance = _MEASUREMENT_VARIANCE, 0.0
        self._velocity_variance = _INITIAL_VELOCITY_VARIANCE

    def predict(self, seconds: float) -> None:
        self.x += self.vx * seconds
        self.y += self.vy * seconds
        noise, growth = self.process_noise * seconds, self._velocity_variance * seconds
        self.position_variance += seconds * (2 * self._covariance + growth + noise * seconds / 3)
        self._covariance += growth + noise * seconds / 2
        self._velocity_variance += noise

    def update(self, x: float, y: float, variance: float) -> None:
        total_variance = self.position_variance + variance
        gain = self.position_variance / total_variance
        velocity_gain, dx, dy = self._covariance / total_variance, x - self.x, y - self.y
        self.x += gain * dx
        self.y += gain * dy
        self.vx += velocity_gain * dx
        self.vy += velocity_gain * dy
        self._velocity_variance -= velocity_gain * self._covariance
        self._covariance *= 1 - gain
        self.position_variance *= 1 - gain

    def transform(self, homography: Homography) -> None:
        self.vx, self.vy = homography.map_vector(self.x, self.y, self.vx, self.vy)
        self.x, self.y = homography.map_point(self.x, self.y)

    def clone(self, process_noise: float) -> "KalmanFilter":
        clone = copy.copy(self)
        clone.process_noise = process_noise
        return clone


class MotionModel:
    """Two filters: `agile` follows manoeuvres, and `steady` ignores measurements off its course.

    An occluder or a look-alike drags the box before the score falls. The steady filter then still
    holds the course that the target had.
    """

    def __init__(self, x: float, y: float) -> None:
        self.agile = KalmanFilter(x, y, _AGILE_PROCESS_NOISE)
        self.steady = KalmanFilter(x, y, _STEADY_PROCESS_NOISE)
        self.last_position = x, y
        # How long the measurements have been off the steady course, or 0 if they are on it.
        self.divergence_seconds = 0.0
        self._steady_seconds = self._unmeasured_seconds = 0.0
        self._last_error = 0.0

    @property
    def velocity(self) -> Point:
        source = self.agile if self.divergence_seconds else self.steady
        return source.vx, source.vy

    @property
    def uncertainty(self) -> float:
        """The expected error of the prediction, in target sizes."""
        return max(math.sqrt(self.agile.position_variance), self._last_error)

    def predict(self, seconds: float) -> None:
        self._unmeasured_seconds += seconds
        excess = self._unmeasured_seconds - _CONSTANT_VELOCITY_SECONDS
        if excess <= 0:
            self.agile.predict(seconds)
            self.steady.predict(seconds)
            return
        decay = math.exp(-min(excess, seconds) / _VELOCITY_DECAY_SECONDS)
        for kalman_filter in (self.agile, self.steady):
            kalman_filter.predict(max(seconds - excess, 0) + _VELOCITY_DECAY_SECONDS * (1 - decay))
            kalman_filter.vx *= decay
            kalman_filter.vy *= decay

    def update(self, x: float, y: float, size: float, quality: float) -> None:
        """Take a measurement of a target of `size` pixels. `quality` is from 0 to 1."""
        agile, steady, seconds = self.agile, self.steady, self._unmeasured_seconds
        variance = _MEASUREMENT_VARIANCE / max(quality, 0.1) ** 4
        self._last_error = math.hypot(x - agile.x, y - agile.y) / size
        self.last_position, self._unmeasured_seconds = (x, y), 0.0
        agile.update(x, y, variance)
        gate = _STEADY_GATE
        if not self.divergence_seconds:
            gate += math.sqrt(steady.position_variance)
        if math.hypot(x - steady.x, y - steady.y) <= gate * size:
            steady.update(x, y, variance)
            self._steady_seconds += seconds
            self.divergence_seconds = 0.0
            return
        self.divergence_seconds += seconds
        is_established = self._steady_seconds >= _MIN_STEADY_SECONDS
        if not is_established or self.divergence_seconds > _MAX_DIVERGENCE_SECONDS:
            self.accept_manoeuvre()

    def accept_manoeuvre(self) -> None:
        """Abandon the steady course for the measured one."""
        self.steady = self.agile.clone(_STEADY_PROCESS_NOISE)
        self._steady_seconds = self.divergence_seconds = 0.0

    def resume_steady_course(self) -> None:
        """Discard the measurements that were off the steady course."""
        self.agile = self.steady.clone(_AGILE_PROCESS_NOISE)
        self.divergence_seconds = 0.0

    def start_coasting(self, size: float) -> None:
        """Select the course on which a target that has just been lost is extrapolated."""
        agile, steady = self.agile, self.steady
        speed_gain = math.hypot(agile.vx, agile.vy) - math.hypot(steady.vx, steady.vy)
        is_pan = self.divergence_seconds > 0 and speed_gain > _MIN_PAN_SPEED * size
        if is_pan or self.divergence_seconds > _MAX_OCCLUSION_ONSET_SECONDS:
            self.accept_manoeuvre()
        else:
            self.resume_steady_course()

    def move_to(self, x: float, y: float) -> None:
        """Set the position, and keep the velocity."""
        if self.divergence_seconds:
            self.accept_manoeuvre()
        self.agile.x, self.agile.y = self.steady.x, self.steady.y = self.last_position = x, y
        self._unmeasured_seconds = 0.0

    def transform(self, homography: Homography) -> None:
        self.agile.transform(homography)
        self.steady.transform(homography)
        self.last_position = homography.map_point(*self.last_position)


def _limit(value: float) -> float:
    """Keep a point near a homography's horizon finite."""
    return min(max(value, -_MAX_COORDINATE), _MAX_COORDINATE)
