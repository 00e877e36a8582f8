"""Steers a simulated gimbal after a car, and through an occlusion. It takes no arguments."""

import numpy as np

from edge_tracker import Tracker
from edge_tracker.video.scene import FPS, demo_scene

FOCAL_LENGTH = 600.0  # In pixels.
VIEW_SIZE = np.array([128, 96])
GAIN = 6.0  # The fraction of the pointing error that is corrected in a second.
MAX_RATE = 0.5  # In radians a second.
LOST_TIMEOUT = 1.0  # In seconds.
OCCLUDED_FRAMES = range(25, 37)


def compute_rates(result):
    """Return the pan and tilt rates in radians a second. Positive is right and down."""
    if result.lost_seconds > LOST_TIMEOUT:
        return np.zeros(2)
    x, y, width, height = result.predicted_box
    error = np.array([x + width / 2, y + height / 2]) - VIEW_SIZE / 2
    # Without the velocity term, the view would lag behind a moving target.
    rates = GAIN * np.arctan(error / FOCAL_LENGTH) + np.array(result.velocity) / FOCAL_LENGTH
    return rates.clip(-MAX_RATE, MAX_RATE)


def compute_camera_motion(angle_change):
    """Return the 2x3 matrix of a small pan and tilt. The image moves the opposite way."""
    return np.column_stack([np.eye(2), -FOCAL_LENGTH * angle_change])


class SimulatedGimbal:
    """A camera that sees a part of the demo scene. Replace it with your camera and gimbal."""

    def __init__(self, centre):
        self._origin, self.rates = np.array(centre) - VIEW_SIZE / 2, np.zeros(2)

    def read_angles(self):
        return self._origin.round() / FOCAL_LENGTH

    def capture_frame(self, scene):
        self._origin += self.rates * FOCAL_LENGTH / FPS
        self._origin = self._origin.clip(0, scene.shape[1::-1] - VIEW_SIZE)
        left, top = self._origin.round().astype(int)
        return scene[top : top + VIEW_SIZE[1], left : left + VIEW_SIZE[0]]


scenes = demo_scene(60)
scene, (x, y, width, height) = next(scenes)
gimbal = SimulatedGimbal((x + width / 2, y + height / 2))
with Tracker() as tracker:
    frame, angles = gimbal.capture_frame(scene), gimbal.read_angles()
    tracker.init(frame, (*((x, y) - angles * FOCAL_LENGTH), width, height), timestamp=0.0)
    for index, (scene, (x, y, width, height)) in enumerate(scenes, 1):
        if index in OCCLUDED_FRAMES:
            scene[:] = 128
        frame, last_angles, angles = gimbal.capture_frame(scene), angles, gimbal.read_angles()
        motion = compute_camera_motion(angles - last_angles)
        result = tracker.update(frame, timestamp=index / FPS, camera_motion=motion)
        gimbal.rates = compute_rates(result)
        error = (x + width / 2, y + height / 2) - angles * FOCAL_LENGTH - VIEW_SIZE / 2
        print(result.state, f"{np.hypot(*error):.1f} px from the centre")
