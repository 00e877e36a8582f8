"""The latency of `update()` over every frame of a data set, beside `cv2.TrackerNano`'s.

    python tests/benchmarks/frame_latency.py MODEL NANOTRACK_V2_DIRECTORY DATASET

Both trackers track each clip in turn, on one thread. Decoding is not timed.
"""

import sys
from pathlib import Path
from time import thread_time

import cv2
import numpy as np

from edge_tracker import Tracker
from edge_tracker.core.images import convert_to_bgr
from edge_tracker.datasets.clips import Clip
from edge_tracker.datasets.layouts import find_labels
from edge_tracker.evaluation.latency import create_nanotrack


def measure_latencies(trackers, dataset):
    """Return each tracker's CPU seconds for each frame."""
    seconds = {name: [] for name in trackers}
    for clip in map(Clip.open, find_labels(dataset)):
        first, *frames = (convert_to_bgr(x) for x, _ in clip.read_frames(clip.frame_indices))
        for name, tracker in trackers.items():
            tracker.init(first, tuple(map(round, clip.labels.boxes[0])))
            for frame in frames:
                start_time = thread_time()
                tracker.update(frame)
                seconds[name].append(thread_time() - start_time)
    return seconds


if __name__ == "__main__":
    model, nanotrack_directory, dataset = sys.argv[1:]
    cv2.setNumThreads(1)
    trackers = {
        model: Tracker(model),
        "cv2.TrackerNano": create_nanotrack(Path(nanotrack_directory)),
    }
    for name, seconds in measure_latencies(trackers, Path(dataset)).items():
        median, p99 = 1000 * np.percentile(seconds, (50, 99))
        print(f"{name}: median {median:.2f} ms, mean {1000 * np.mean(seconds):.2f}, p99 {p99:.2f}")
