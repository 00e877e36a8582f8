"""A cv2.Tracker loop with one line changed: python examples/in_place_of_opencv.py VIDEO X Y W H"""

import sys

import cv2

import edge_tracker

video = cv2.VideoCapture(sys.argv[1])
tracker = edge_tracker.CvTracker()  # In place of cv2.TrackerCSRT_create().
tracker.init(video.read()[1], tuple(int(value) for value in sys.argv[2:6]))
while (frame := video.read()[1]) is not None:
    is_tracking, box = tracker.update(frame)
    print("tracking" if is_tracking else "lost", *box)
