"""Tracks with two cameras, and continues with one if the other stops.

python examples/colour_and_thermal_rig.py COLOUR THERMAL ALIGNMENT X Y W H
"""

import sys

import cv2

from edge_tracker import Tracker

colour_path, thermal_path, alignment_path, *box = sys.argv[1:]
cameras = cv2.VideoCapture(colour_path), cv2.VideoCapture(thermal_path)
with Tracker("siammff-edge", alignment=alignment_path) as tracker:
    frame, thermal = (camera.read()[1] for camera in cameras)
    tracker.init(frame, [float(value) for value in box], thermal=thermal)
    while True:
        frame, thermal = (camera.read()[1] for camera in cameras)  # None if a camera has stopped.
        if frame is None and thermal is None:
            break
        result = tracker.update(frame, thermal=thermal)
        print(result.state, *(round(value) for value in result.box))
