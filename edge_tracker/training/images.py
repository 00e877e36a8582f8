"""Decodes annotated images, and samples the target that a training pair is cropped around."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from edge_tracker.core.alignment import IDENTITY_ALIGNMENT, Alignment
from edge_tracker.core.boxes import Box, compute_context_size, create_centred_box, get_centre
from edge_tracker.core.crops import PADDING_VALUE
from edge_tracker.core.errors import InputError
from edge_tracker.core.images import Image, convert_to_bgr, convert_to_grey, convert_to_uint8
from edge_tracker.datasets.annotations import Annotation
from edge_tracker.datasets.frame_readers import FrameReader, FrameReference
from edge_tracker.datasets.masks import read_mask
from edge_tracker.training.recipe import DatasetConfig
from edge_tracker.video.images import read_image

_ANGLES = np.linspace(0, 2 * np.pi, 16, endpoint=False)
# The outline of a target with no mask. With a rectangle, any rotation would enlarge the box.
ELLIPSE: NDArray[np.float64] = np.stack([np.cos(_ANGLES), np.sin(_ANGLES)], 1) / 2

# A pool of whole video frames would fill memory, so only a region around the target is stored.
_REGION_RADIUS_CONTEXTS, _MIN_REGION_RADIUS_PX, _MAX_REGION_SIZE_PX = 3.5, 128, 720
_MIN_PART_SIZE_PX, _MIN_PATCH_CONTRAST, _MAX_ATTEMPTS = 12.0, 14.0, 8


class AnnotatedImage(NamedTuple):
    """A BGR image, with thermal as a fourth channel where the data has it, and one target."""

    pixels: Image
    box: Box
    mask: Image | None = None
    # A polygon around the target, in box sizes from its centre. It gives the box after a rotation.
    outline: NDArray[np.float64] = ELLIPSE


def load_annotated_images(
    annotations: Iterable[Annotation], alignment: Alignment = IDENTITY_ALIGNMENT
) -> dict[Annotation, AnnotatedImage]:
    """Decode each annotation's image, with one pass over each clip."""
    images: dict[Annotation, AnnotatedImage] = {}
    clips: dict[FrameReader, dict[int, list[Annotation]]] = defaultdict(lambda: defaultdict(list))
    for annotation in dict.fromkeys(annotations):
        if isinstance(annotation.image, FrameReference):
            clips[annotation.image.reader][annotation.image.frame_index].append(annotation)
        else:
            images[annotation] = _load_still(annotation, annotation.image, alignment)
    for reader, annotations_by_frame in clips.items():
        images.update(_load_frames(reader, annotations_by_frame, alignment))
    return images


def _load_still(annotation: Annotation, path: Path, alignment: Alignment) -> AnnotatedImage:
    image, box = convert_to_bgr(convert_to_uint8(read_image(path))), annotation.box
    if isinstance(annotation.thermal, Path):
        image = _merge_thermal(image, read_image(annotation.thermal), alignment)
    if annotation.mask is None:
        return AnnotatedImage(image, box)
    mask, shape = read_mask(annotation.mask), image.shape[:2]
    if mask.shape != shape:
        raise InputError(f"{annotation.mask} and {path} differ in size: {mask.shape} and {shape}")
    return create_masked_image(image, box, mask)


def create_masked_image(image: Image, box: Box, mask: Image) -> AnnotatedImage:
    """Use the convex hull of `mask` as the target's outline."""
    contours, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    hull = cv2.convexHull(np.concatenate(contours)).reshape(-1, 2) + 0.5
    return AnnotatedImage(image, box, mask, (hull - get_centre(box)) / box[2:])


def _load_frames(
    reader: FrameReader, annotations_by_frame: dict[int, list[Annotation]], alignment: Alignment
) -> Iterator[tuple[Annotation, AnnotatedImage]]:
    indices = sorted(annotations_by_frame)
    thermal = annotations_by_frame[indices[0]][0].thermal
    thermal_frames = thermal.reader.read(indices) if isinstance(thermal, FrameReference) else None
    for index, frame in zip(indices, reader.read(indices), strict=True):
        image = convert_to_bgr(convert_to_uint8(frame))
        image = _merge_thermal(image, next(thermal_frames), alignment) if thermal_frames else image
        for annotation in annotations_by_frame[index]:
            yield annotation, _crop_region(image, annotation.box)


def _merge_thermal(image: Image, thermal: Image, alignment: Alignment) -> Image:
    plane, size = convert_to_grey(convert_to_uint8(thermal)), (image.shape[1], image.shape[0])
    if alignment == IDENTITY_ALIGNMENT:
        return cv2.merge([image, cv2.resize(plane, size)])
    # Integer coordinates are pixel centres in OpenCV, and pixel corners in an alignment.
    to_corner = np.array([[1, 0, 0.5], [0, 1, 0.5], [0, 0, 1]])
    homography = alignment.scale_homography(size, (plane.shape[1], plane.shape[0]))
    matrix = np.linalg.inv(to_corner) @ homography @ to_corner
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    plane = cv2.warpPerspective(plane, matrix, size, flags=flags, borderValue=(PADDING_VALUE,))
    return cv2.merge([image, plane])


def _crop_region(image: Image, box: Box) -> AnnotatedImage:
    context_size = compute_context_size(*box[2:])
    radius = math.ceil(max(_REGION_RADIUS_CONTEXTS * context_size, _MIN_REGION_RADIUS_PX))
    x, y = np.clip(get_centre(box), 0, image.shape[1::-1]).astype(int).tolist()
    left, top = max(x - radius, 0), max(y - radius, 0)
    region = image[top : y + radius, left : x + radius]
    scale = math.ceil(max(region.shape) / _MAX_REGION_SIZE_PX)
    region = cv2.resize(region, None, fx=1 / scale, fy=1 / scale, interpolation=cv2.INTER_AREA)
    box = (box[0] - left) / scale, (box[1] - top) / scale, box[2] / scale, box[3] / scale
    return AnnotatedImage(region, box)


def sample_target(
    source: DatasetConfig, images: list[AnnotatedImage], rng: np.random.Generator
) -> list[AnnotatedImage]:
    """Return `images`, the template's first, with the same target selected in each.

    A network that is trained only on whole objects learns objectness: a box on a face expands to
    the whole person. So object parts, arbitrary patches and jittered boxes are targets too.
    """
    random_value, template = rng.random(), images[0]
    if random_value < source.parts:
        return [template._replace(box=_sample_part(template, rng), outline=ELLIPSE)] * len(images)
    if random_value < source.parts + source.patches:
        return [AnnotatedImage(template.pixels, _sample_patch(template, rng))] * len(images)
    if not source.box_jitter:
        return images
    shift, scale = rng.normal(0, 0.04, 2), np.exp(rng.normal(-0.04, 0.1) + rng.normal(0, 0.08, 2))

    def jitter_box(box: Box) -> Box:
        return create_centred_box(*(get_centre(box) + shift * box[2:]), *scale * box[2:])

    return [image._replace(box=jitter_box(image.box)) for image in images]


def _sample_part(image: AnnotatedImage, rng: np.random.Generator) -> Box:
    x, y, width, height = image.box
    part_width, part_height = _sample_size(math.sqrt(width * height) * rng.uniform(0.2, 0.7), rng)
    if image.mask is not None and rng.random() < 0.35:
        # The top of an upright object is usually its head, which is a common target.
        part_height = max(part_height * 0.7, _MIN_PART_SIZE_PX)
        row = int(min(y + part_height * rng.uniform(0.5, 0.8), y + height - 1))
        if len(columns := np.flatnonzero(image.mask[row])):
            run = max(np.split(columns, np.flatnonzero(np.diff(columns) > 1) + 1), key=len)
            part_width = len(run) * rng.uniform(0.65, 1)
            part_width = min(max(part_width, 0.6 * part_height), 1.4 * part_height)
            return create_centred_box(float(run.mean()), row, part_width, part_height)
    for _ in range(_MAX_ATTEMPTS):
        centre_x, centre_y = x + width * rng.uniform(0.1, 0.9), y + height * rng.uniform(0.1, 0.9)
        if image.mask is None or image.mask[int(centre_y), int(centre_x)]:
            return create_centred_box(centre_x, centre_y, part_width, part_height)
    return image.box


def _sample_patch(image: AnnotatedImage, rng: np.random.Generator) -> Box:
    image_height, image_width = image.pixels.shape[:2]
    for _ in range(_MAX_ATTEMPTS):
        width, height = _sample_size(min(image_height, image_width) * rng.uniform(0.05, 0.25), rng)
        x, y = rng.random(2) * (max(image_width - width, 0), max(image_height - height, 0))
        patch = image.pixels[int(y) : int(y + height), int(x) : int(x + width)]
        if cv2.meanStdDev(patch)[1].max() > _MIN_PATCH_CONTRAST:
            return x, y, width, height
    return image.box


def _sample_size(mean_size: float, rng: np.random.Generator) -> tuple[float, float]:
    size, stretch = max(mean_size, _MIN_PART_SIZE_PX), math.exp(rng.normal(0.05, 0.22))
    return size / stretch, size * stretch
