"""Success from four starts per target: each end of its clip, and the middle in both directions.

    python tests/benchmarks/four_starts.py MODEL DATASET... [--also MODEL]... [--thermal]

MODEL is a bundled name, a model directory, or the directory of NanoTrack v2's or v3's ONNX files.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
from nanotrack_v3 import NanoTrackV3

from edge_tracker import Tracker
from edge_tracker.core.images import convert_to_bgr
from edge_tracker.core.model_directory import ModelDirectory
from edge_tracker.datasets.clips import Clip
from edge_tracker.datasets.layouts import find_labels
from edge_tracker.evaluation.latency import create_nanotrack
from edge_tracker.evaluation.protocols import PROTOCOLS


def create_track_function(model, precision=None):
    """Return a function from frame pairs and a first box to the later boxes."""
    if any(Path(model).glob("nanotrack_*")):
        is_v2 = any(Path(model).glob("*_sim.onnx"))
        nanotrack = (create_nanotrack if is_v2 else NanoTrackV3)(Path(model))

        def run_nanotrack(frame_pairs, box):
            nanotrack.init(convert_to_bgr(frame_pairs[0][0]), tuple(map(round, box)))
            return [nanotrack.update(convert_to_bgr(frame))[1] for frame, _ in frame_pairs[1:]]

        return run_nanotrack
    tracker = Tracker(model, precision=precision)
    camera_count = 1 + ModelDirectory.open(model).manifest.thermal

    def run_tracker(frame_pairs, box):
        first_frames, *later_frames = (pair[:camera_count] for pair in frame_pairs)
        tracker.init(first_frames[0], box, *first_frames[1:])
        return [tracker.update(*frames).box for frames in later_frames]

    return run_tracker


def score_clip(track_functions, clip, use_thermal):
    """Return each tracker's mean success. With a label per camera, use RGBT234's protocol."""
    labels, indices = clip.labels, np.arange(len(clip.frame_indices))
    protocol = PROTOCOLS["otb" if labels.camera_boxes is None else "rgbt234"]
    use_thermal = use_thermal and clip.thermal_reader is not None
    frame_pairs = [
        (frame, frame) if thermal is None else (thermal if use_thermal else frame, thermal)
        for frame, thermal in clip.read_frames(clip.frame_indices)
    ]
    middle, scores = len(indices) // 2, []
    for rows in (indices, indices[::-1], indices[middle:], indices[middle::-1]):
        camera_boxes = labels.camera_boxes and tuple(boxes[rows] for boxes in labels.camera_boxes)
        run_labels = replace(labels, boxes=labels.boxes[rows], camera_boxes=camera_boxes)
        first_box = (camera_boxes[1] if use_thermal else run_labels.boxes)[0]
        for track in track_functions:
            boxes = np.array([first_box, *track([frame_pairs[x] for x in rows], first_box)], float)
            scores.append(protocol.compute_curves(boxes, run_labels).curves["success"].mean())
    return np.reshape(scores, (-1, len(track_functions))).mean(0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("datasets", nargs="+", type=Path)
    parser.add_argument("--also", action="append", default=[], help="another model to score")
    parser.add_argument("--precision", choices=["fp32", "fp16", "int8"])
    parser.add_argument("--thermal", action="store_true", help="use the thermal camera alone")
    arguments = parser.parse_args()
    cv2.setNumThreads(1)
    models, clip_scores = [arguments.model, *arguments.also], []
    track_functions = [create_track_function(model, arguments.precision) for model in models]
    print("clip:", *models)
    for labels in (x for dataset in arguments.datasets for x in find_labels(dataset)):
        clip_scores.append(score_clip(track_functions, Clip.open(labels), arguments.thermal))
        print(f"{labels.name}:", *(f"{score:.3f}" for score in clip_scores[-1]), flush=True)
    print("mean:", *(f"{score:.3f}" for score in np.mean(clip_scores, 0)))


if __name__ == "__main__":
    main()
