"""The training formats other than clips, by the name that a recipe gives them."""

from collections.abc import Callable
from pathlib import Path

from edge_tracker.datasets.annotations import AnnotatedTrack
from edge_tracker.datasets.detection_formats import read_coco, read_mot, read_yolo
from edge_tracker.datasets.masks import read_masked_images, read_masked_videos

# Each takes the path of the images, and that of the labels.
TRACK_READERS: dict[str, Callable[[Path, Path], list[AnnotatedTrack]]] = {
    "coco": read_coco,
    "masks": read_masked_images,
    "mot": lambda images, _: read_mot(images),
    "video-masks": read_masked_videos,
    "yolo": read_yolo,
}
