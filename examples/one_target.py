"""Tracks one target in a video: python examples/one_target.py VIDEO X Y W H"""

import sys

import cv2

from edge_tracker import Tracker

video = cv2.VideoCapture(sys.argv[1])
with Tracker() as tracker:
    tracker.init(video.read()[1], [float(value) for value in sys.argv[2:6]])
    while (frame := video.read()[1]) is not None:
        result = tracker.update(frame)
        print(result.state, *(round(value) for value in result.box))
