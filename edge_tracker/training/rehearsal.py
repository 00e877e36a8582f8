"""Generated scenes that keep a fine-tuned network general, with no data set to download.

On a few similar targets, a network learns to box what they look like and to ignore its template.
In these scenes, only the template identifies the target. Their texture is a dead leaves model:
overlapping shapes whose sizes follow a power law, as in natural images.
"""

import functools

import cv2
import numpy as np
from numpy.random import Generator

from edge_tracker.core.images import Image
from edge_tracker.training.images import AnnotatedImage, create_masked_image
from edge_tracker.training.recipe import DatasetConfig

REHEARSAL_SOURCE = DatasetConfig(images="", parts=0.3, patches=0.15)

_SCENE_COUNT, _SCENE_SIZE = 300, 256
_LEAF_COUNT, _LIMB_COUNT = 500, 6


def sample_scene(rng: Generator) -> AnnotatedImage:
    return _create_scene(int(rng.integers(_SCENE_COUNT)))


@functools.cache
def _create_scene(seed: int) -> AnnotatedImage:
    """Draw a star-shaped object of one texture on a background of another."""
    rng, centre = np.random.default_rng(seed), _SCENE_SIZE // 2
    mask = np.zeros((_SCENE_SIZE, _SCENE_SIZE), np.uint8)
    radii = rng.uniform(10, 22) * np.exp(rng.normal(0, 0.35) * np.array([1, -1]))
    ends = centre + rng.normal(0, 1, (_LIMB_COUNT, 2)).clip(-2, 2) * radii
    for end in ends.astype(int).tolist():
        thickness = int(radii.min() * rng.uniform(0.5, 1.8)) + 1
        cv2.line(mask, (centre, centre), end, (255,), thickness)
    pixels = np.where(mask[..., None] > 0, _draw_texture(rng), _draw_texture(rng))
    pixels = cv2.GaussianBlur(pixels, (0, 0), rng.uniform(0.4, 1.1)).clip(0, 255).astype(np.uint8)
    x, y, width, height = cv2.boundingRect(mask)
    return create_masked_image(pixels, (x, y, width, height), mask)


def _draw_texture(rng: Generator) -> Image:
    size = _SCENE_SIZE
    mean_colour, contrast = rng.uniform(24, 76, 3) + rng.uniform(40, 130), rng.uniform(15, 60)
    image = np.full((size, size, 3), mean_colour, np.float32)
    radii = rng.uniform(2, 5) / np.sqrt(np.sort(rng.uniform(5e-4, 1, _LEAF_COUNT)))
    extents = radii[:, None, None] * rng.lognormal(0, 0.5, (_LEAF_COUNT, 1, 2))
    centres = rng.uniform(0, size, (_LEAF_COUNT, 1, 2))
    leaves = (centres + extents * rng.normal(0, 1, (_LEAF_COUNT, 5, 2))).astype(np.int32)
    shades = rng.normal(0, 1, (_LEAF_COUNT, 1)) + rng.normal(0, 1 / 3, (_LEAF_COUNT, 3))
    for corners, colour in zip(leaves, (mean_colour + contrast * shades).tolist(), strict=True):
        cv2.fillConvexPoly(image, cv2.convexHull(corners), colour)
    for cell_count in (4, 16, 64):
        noise = rng.normal(0, rng.uniform(0, 40) / cell_count**0.4, (cell_count, cell_count))
        image += cv2.resize(noise, (size, size), interpolation=cv2.INTER_CUBIC)[..., None]
    return image
