"""Measures what success scores do not: re-detection, jitter, camera faults and mask quality.

    python tests/benchmarks/robustness.py losing MODEL DATASET
    python tests/benchmarks/robustness.py jitter MODEL DATASET
    python tests/benchmarks/robustness.py cameras MODEL DATASET
    python tests/benchmarks/robustness.py masks MODEL DAVIS

docs/benchmarks.md describes each.
"""

import itertools
import sys
from pathlib import Path

import cv2
import numpy as np

from edge_tracker import Tracker
from edge_tracker.core.boxes import compute_box_iou, get_centre
from edge_tracker.core.model_directory import ModelDirectory
from edge_tracker.datasets.clips import Clip
from edge_tracker.datasets.layouts import find_labels
from edge_tracker.datasets.masks import read_mask, read_masked_videos
from edge_tracker.evaluation.protocols import PROTOCOLS, summarise_curves
from edge_tracker.video.images import read_image

# The frames of a trial in which the target is absent, and the length of the trial.
ABSENCE_START, ABSENCE_END, TRIAL_FRAME_COUNT = 10, 30, 45
TRIALS_PER_CLIP = 4
HELD_OUT_VIDEOS = ("blackswan", "camel", "car-shadow", "dog", "parkour")


def open_clips(dataset):
    return map(Clip.open, find_labels(Path(dataset)))


def read_frame_pairs(model, clip, rows):
    uses_thermal = ModelDirectory.open(model).manifest.thermal
    frame_pairs = clip.read_frames(clip.frame_indices[rows])
    return [(frame, thermal if uses_thermal else None) for frame, thermal in frame_pairs]


def transform_pair(function, frame_pair, *arguments):
    return [None if frame is None else function(frame, *arguments) for frame in frame_pair]


def inpaint_box(frame, box):
    """Inpaint `box` and a margin, at a reduced resolution for speed."""
    x, y, width, height = box
    scale, margin = min(24 / max(width, height), 1), 0.15 * max(width, height)
    mask = np.zeros(frame.shape[:2], np.uint8)
    corners = np.array([[x - margin, y - margin], [x + width + margin, y + height + margin]])
    cv2.rectangle(mask, *corners.astype(int).tolist(), 255, -1)
    downscaled = (
        cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        for image in (frame, mask)
    )
    inpainted = cv2.resize(cv2.inpaint(*downscaled, 3, cv2.INPAINT_TELEA), mask.shape[::-1])
    return cv2.copyTo(inpainted, mask, frame.copy())


def add_noise(frame, rng, sigma):
    return cv2.add(frame, rng.normal(0, sigma, frame.shape).astype(np.float32), dtype=cv2.CV_8U)


def generate_absence_trials(model, dataset):
    """Yield short sequences in which the target is inpainted, and returns at a random position."""
    rng = np.random.default_rng(0)
    for clip in open_clips(dataset):
        last_start = len(clip.frame_indices) - TRIAL_FRAME_COUNT
        for start in np.linspace(0, last_start, TRIALS_PER_CLIP).astype(int):
            rows = slice(start, start + TRIAL_FRAME_COUNT)
            frames, labels = read_frame_pairs(model, clip, rows), clip.labels.boxes[rows].copy()
            frame_size, box = np.array(frames[0][0].shape[1::-1]), labels[ABSENCE_END]
            shift = (rng.random(2) * np.maximum(frame_size - box[2:], 0) - box[:2]).astype(int)
            for index in range(ABSENCE_START, ABSENCE_END):
                frames[index] = transform_pair(inpaint_box, frames[index], labels[index])
            for index in range(ABSENCE_END, TRIAL_FRAME_COUNT):
                frames[index] = transform_pair(np.roll, frames[index], shift, (1, 0))
                labels[index, :2] += shift
            yield frames, labels


def score_absence_trials(tracker, trials):
    is_lost, is_redetected = [], []
    for frames, labels in trials:
        tracker.init(frames[0][0], labels[0], frames[0][1])
        results = [None, *itertools.starmap(tracker.update, frames[1:])]
        is_lost += [result.state == "lost" for result in results[ABSENCE_START + 4 : ABSENCE_END]]
        pairs = zip(results[ABSENCE_END:], labels[ABSENCE_END:], strict=True)
        is_redetected.append(
            any(x.state == "tracking" and compute_box_iou(x.box, label) > 0.3 for x, label in pairs)
        )
    return {
        "lost while absent": np.mean(is_lost),
        "re-detected": np.mean(is_redetected),
        "trials": len(is_redetected),
    }


def measure_redetection(model, dataset):
    tracker, false_alarms = Tracker(model), []
    for clip in open_clips(dataset):
        (frame, thermal), *later_pairs = read_frame_pairs(model, clip, slice(None))
        tracker.init(frame, clip.labels.boxes[0], thermal)
        for frame_pair, label in zip(later_pairs, clip.labels.boxes[1:], strict=True):
            result = tracker.update(*frame_pair)
            if compute_box_iou(result.box, label) > 0.5:
                false_alarms.append(result.state == "lost")
    metrics = score_absence_trials(tracker, generate_absence_trials(model, dataset))
    return {**metrics, "lost while well tracked": np.mean(false_alarms)}


def measure_jitter(model, dataset):
    """Repeat each first frame 60 times with new sensor noise. Steps are RMS, in pixels."""
    tracker, rng, steps, final_ious = Tracker(model), np.random.default_rng(0), [], []
    for clip in open_clips(dataset):
        (first_pair,), box = read_frame_pairs(model, clip, slice(1)), clip.labels.boxes[0]
        tracker.init(first_pair[0], box, first_pair[1])
        frame_pairs = (transform_pair(add_noise, first_pair, rng, 3) for _ in range(60))
        boxes = [tracker.update(*frame_pair).box for frame_pair in frame_pairs][10:]
        steps.append(np.sqrt(np.mean(np.diff(list(map(get_centre, boxes)), axis=0) ** 2) * 2))
        final_ious.append(compute_box_iou(boxes[-1], box))
    return {
        "median step": np.median(steps),
        "max step": max(steps),
        "final IoU": np.mean(final_ious),
    }


def measure_camera_faults(model, dataset):
    """Return RGBT234 success, and the fraction retained if a camera fails for the middle third."""
    tracker, rng, protocol = Tracker(model), np.random.default_rng(0), PROTOCOLS["rgbt234"]
    faults = {
        "dark": lambda frame: frame // 20,
        "flat": lambda frame: np.full_like(frame, frame.mean()),
        "noisy": lambda frame: add_noise(frame, rng, 60),
    }

    def compute_success(clip, frames):
        first_box = clip.labels.boxes[0]
        tracker.init(frames[0][0], first_box, frames[0][1])
        boxes = np.array([first_box, *(tracker.update(*pair).box for pair in frames[1:])])
        curves = protocol.compute_curves(boxes, clip.labels)
        return summarise_curves([curves], protocol).scores["success"]

    metrics = {}
    for clip in open_clips(dataset):
        frames, name = read_frame_pairs(model, clip, slice(None)), clip.labels.name
        metrics[name] = compute_success(clip, frames)
        for (index, camera), fault in itertools.product(enumerate(("colour", "thermal")), faults):
            degraded = list(map(list, frames))
            for frame_pair in degraded[len(frames) // 3 : 2 * len(frames) // 3]:
                frame_pair[index] = faults[fault](frame_pair[index])
            metrics[f"{name}, {camera} {fault}"] = compute_success(clip, degraded) / metrics[name]
    return metrics


def measure_masks(model, davis):
    """Return mean mask IoU. DAVIS has no thermal frames, so the colour frame is both inputs."""
    tracker, metrics = Tracker(model, masks=True), {}
    directories = Path(davis, "JPEGImages/480p"), Path(davis, "Annotations/480p")
    for track in read_masked_videos(*directories):
        if track.name in HELD_OUT_VIDEOS:
            first_annotation, *annotations = map(track.get_annotation, track.row_indices)
            tracker.init(frame := read_image(first_annotation.image), first_annotation.box, frame)
            ious = []
            for annotation in annotations:
                frame, label = read_image(annotation.image), read_mask(annotation.mask) > 0
                mask = tracker.update(frame, frame).mask
                ious.append((mask & label).sum() / (mask | label).sum())
            metrics[track.name] = np.mean(ious)
    return {**metrics, "mean": np.mean(list(metrics.values()))}


MEASURES = {
    "losing": measure_redetection,
    "jitter": measure_jitter,
    "cameras": measure_camera_faults,
    "masks": measure_masks,
}

if __name__ == "__main__":
    for name, value in MEASURES[sys.argv[1]](*sys.argv[2:]).items():
        print(f"{name}: {value:.4g}")
