"""Directories of images and masks: still images (DUTS), or one subdirectory per video (DAVIS)."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from edge_tracker.core.errors import InputError
from edge_tracker.core.images import Image
from edge_tracker.datasets.annotations import AnnotatedTrack, Annotation, create_track
from edge_tracker.video.images import list_images, read_image


def read_mask(path: Path) -> Image:
    """Return 255 on the object and 0 elsewhere, whichever foreground value the file uses."""
    mask = read_image(path, cv2.IMREAD_GRAYSCALE)
    return cv2.threshold(mask, int(np.max(mask)) // 2, 255, cv2.THRESH_BINARY)[1]


def read_masked_images(image_root: Path, mask_root: Path) -> list[AnnotatedTrack]:
    return [create_track([annotation]) for _, annotation in _pair_masks(image_root, mask_root)]


def read_masked_videos(image_root: Path, mask_root: Path) -> list[AnnotatedTrack]:
    videos: dict[Path, list[Annotation]] = defaultdict(list)
    for image_path, annotation in _pair_masks(image_root, mask_root):
        videos[image_path.parent].append(annotation)
    return list(map(create_track, videos.values()))


def _pair_masks(image_root: Path, mask_root: Path) -> Iterator[tuple[Path, Annotation]]:
    """Match each mask to an image by relative path or, directly under `mask_root`, by stem."""
    by_path: dict[Path, Path] = {}
    by_stem: dict[str, list[Path]] = defaultdict(list)
    for image in list_images(image_root, recursive=True):
        by_path[image.relative_to(image_root).with_suffix("")] = image
        by_stem[image.stem].append(image)
    for mask in list_images(mask_root, recursive=True):
        match = by_path.get(mask.relative_to(mask_root).with_suffix(""))
        candidates = [match] if match else by_stem[mask.stem] if mask.parent == mask_root else []
        if len(candidates) != 1:
            raise InputError(f"{len(candidates)} images in {image_root} match the mask {mask}")
        x, y, width, height = cv2.boundingRect(read_mask(mask))
        if width:
            yield candidates[0], Annotation(candidates[0], (x, y, width, height), mask)
