"""HOTA and IDF1 against ByteTrack, when a detector runs on every tenth frame.

    pip install trackeval trackers
    python tests/benchmarks/mot.py MODEL SEQUENCE... [--interval 10] [--labels]

A SEQUENCE is a MOTChallenge directory with img1, det/det.txt, gt/gt.txt and seqinfo.ini. Every
frame is scored. ByteTrack reports nothing between detections, so it is scored in three ways: as it
is, with its last boxes held, and with its boxes extrapolated at their last velocity.
"""

import argparse
import configparser
from collections import defaultdict
from pathlib import Path

import cv2
import numpy as np
import supervision
from trackers import ByteTrackTracker
from trackeval.metrics import HOTA, Identity

from edge_tracker import MultiTracker
from edge_tracker.core.boxes import compute_iou_matrix

METRICS = HOTA(), Identity({"PRINT_CONFIG": False})
LABEL_NOISE, LABEL_MISS_RATE, MIN_VISIBILITY = 0.05, 0.1, 0.3


def read_rows(path):
    rows = np.loadtxt(path, delimiter=",", ndmin=2)
    rows[:, 2:4] -= 1
    return rows


def read_labels(directory):
    """Return the scored rows. In MOT16, which has nine columns, those are the pedestrians."""
    rows = read_rows(directory / "gt/gt.txt")
    return rows[(rows[:, 6] > 0) & ((rows.shape[1] != 9) | (rows[:, 7] == 1))]


def read_detections(directory, use_labels):
    """Return rows of frame number, id, x, y, width, height and a score from 0 to 1."""
    if not use_labels:
        rows = read_rows(directory / "det/det.txt")[:, :7]
        if not 0 <= rows[:, 6].min() <= rows[:, 6].max() <= 1:
            # Both trackers expect probabilities, so other scores become ranks from 0.4 to 1.
            rows[:, 6] = 0.4 + 0.6 * rows[:, 6].argsort().argsort() / len(rows)
        return rows
    rng, rows = np.random.default_rng(0), read_labels(directory)
    is_visible = (rows.shape[1] != 9) | (rows[:, 8] >= MIN_VISIBILITY)
    rows = rows[is_visible & (rng.random(len(rows)) >= LABEL_MISS_RATE), :7]
    rows[:, 2:6] += rng.normal(0, LABEL_NOISE, (len(rows), 4)) * np.tile(rows[:, 4:6], 2)
    rows[:, 6] = 0.9
    return rows


def run_edge_tracker(model, paths, detections, frame_rate):
    with MultiTracker(model) as tracker:
        for index, (path, rows) in enumerate(zip(paths, detections, strict=True)):
            frame = cv2.imread(str(path))
            results = tracker.update(frame, timestamp=index / frame_rate, detections=rows)
            yield {target: x.box for target, x in results.items() if x.state == "tracking"}


def run_byte_track(detections, frame_rate, interval, gap_filling):
    tracker, boxes, velocities = ByteTrackTracker(frame_rate=frame_rate / interval), {}, {}
    for index, rows in enumerate(detections):
        if rows is None:
            step_count = index % interval * (gap_filling == "extrapolated")
            filled = {x: box + step_count * velocities[x] for x, box in boxes.items()}
            yield filled if gap_filling else {}
            continue
        corners = np.c_[rows[:, :2], rows[:, :2] + rows[:, 2:4]]
        tracked = tracker.update(supervision.Detections(corners, confidence=rows[:, 4]))
        pairs = zip(tracked.tracker_id, tracked.xyxy, strict=True)
        previous = boxes
        boxes = {x: np.r_[box[:2], box[2:] - box[:2]] for x, box in pairs if x >= 0}
        shifts = {x: box - previous.get(x, box) for x, box in boxes.items()}
        velocities = {x: np.r_[d[:2] + d[2:] / 2, 0, 0] / interval for x, d in shifts.items()}
        yield boxes


def score_sequence(labels, frames):
    """Return each metric's result for `frames`, which map ids to boxes."""
    label_ids, track_ids = np.unique(labels[:, 1]), sorted({x for boxes in frames for x in boxes})
    data = {"gt_ids": [], "tracker_ids": [], "similarity_scores": []}
    for number, boxes in enumerate(frames, 1):
        rows = labels[labels[:, 0] == number]
        data["gt_ids"].append(np.searchsorted(label_ids, rows[:, 1]))
        data["tracker_ids"].append(np.searchsorted(track_ids, list(boxes)))
        track_boxes = np.reshape(list(boxes.values()), (-1, 4))
        data["similarity_scores"].append(compute_iou_matrix(rows[:, 2:6], track_boxes))
    data |= {"num_gt_ids": len(label_ids), "num_tracker_ids": len(track_ids)}
    data |= {"num_gt_dets": len(labels), "num_tracker_dets": sum(map(len, frames))}
    return [metric.eval_sequence(data) for metric in METRICS]


def format_scores(hota, identity):
    return f"HOTA {hota['HOTA'].mean():.3f} IDF1 {identity['IDF1']:.3f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("sequences", nargs="+", type=Path)
    parser.add_argument("--interval", type=int, default=10, help="frames between detections")
    parser.add_argument("--labels", action="store_true", help="use noisy labels as detections")
    arguments, scores = parser.parse_args(), defaultdict(dict)
    cv2.setNumThreads(1)
    for directory in arguments.sequences:
        info, interval = configparser.ConfigParser(), arguments.interval
        info.read(directory / "seqinfo.ini")
        frame_rate, paths = info.getfloat("Sequence", "frameRate"), sorted(directory.glob("img1/*"))
        rows, labels = read_detections(directory, arguments.labels), read_labels(directory)
        detections = [
            None if index % interval else rows[rows[:, 0] == index + 1, 2:]
            for index in range(len(paths))
        ]
        runs = {arguments.model: run_edge_tracker(arguments.model, paths, detections, frame_rate)}
        for filling in ("", "held", "extrapolated"):
            runs[f"ByteTrack {filling}"] = run_byte_track(detections, frame_rate, interval, filling)
        for name, frames in runs.items():
            scores[name][directory.name] = result = score_sequence(labels, list(frames))
            print(f"{directory.name}, {name}: {format_scores(*result)}", flush=True)
    for name, results in scores.items():
        combined = [
            metric.combine_sequences({key: result[index] for key, result in results.items()})
            for index, metric in enumerate(METRICS)
        ]
        print(f"all, {name}: {format_scores(*combined)}")


if __name__ == "__main__":
    main()
