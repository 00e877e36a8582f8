"""Keeps an id on each car of the demo scene, with a detector that runs on every fifth frame."""

import cv2
import numpy as np

from edge_tracker import MultiTracker
from edge_tracker.video.scene import FPS, demo_scene

DETECTION_INTERVAL = 5
MIN_AREA = 80


def detect_cars(frame):
    """Return an x, y, w, h row for each brightly coloured car. Replace it with your detector."""
    mask = cv2.inRange(cv2.cvtColor(frame, cv2.COLOR_BGR2HSV), (0, 150, 170), (180, 255, 255))
    mask = cv2.morphologyEx(mask, cv2.MORPH_CLOSE, np.ones((5, 5), np.uint8))
    components = cv2.connectedComponentsWithStats(mask)[2][1:]
    return components[components[:, cv2.CC_STAT_AREA] >= MIN_AREA, :4]


with MultiTracker() as tracker:
    for index, (frame, _) in enumerate(demo_scene(30)):
        detections = detect_cars(frame) if index % DETECTION_INTERVAL == 0 else None
        results = tracker.update(frame, detections=detections, timestamp=index / FPS)
        for target, result in results.items():
            print(index, target, result.state, *(round(value) for value in result.box))
