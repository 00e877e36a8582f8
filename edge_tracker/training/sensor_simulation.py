"""Simulates colour and thermal cameras: exposure, resolution, noise, failures and artefacts."""

import math
from collections.abc import Callable, Collection
from typing import Literal

import cv2
import numpy as np
from numpy.random import Generator

from edge_tracker.core.crops import CropTransform, crop_image
from edge_tracker.core.images import Image, convert_to_bgr, convert_to_grey
from edge_tracker.datasets.annotations import Attribute
from edge_tracker.training import photometric

Artefact = Literal["reticle", "palette_switch", "frozen_thermal"]
# The template and the search crop. A recent template follows the one whose camera state it has.
CropGroups = tuple[list[Image], list[Image]]

_MIN_SINGLE_CAMERA_CONTRAST = 0.2
# In template sizes. On GTOT and RGBT234, the two cameras' box centres differ by about this much.
_MISALIGNMENT = 0.035
_RETICLE_COLOURS = ((255, 255, 255), (0, 0, 0), (0, 255, 0), (0, 0, 255))
_PALETTES = (cv2.COLORMAP_INFERNO, cv2.COLORMAP_HOT, cv2.COLORMAP_JET)
_POLARITY_SWITCH_PROBABILITY = 0.6


def simulate_sensors(
    groups: CropGroups,
    attribute: Attribute | None,
    rng: Generator,
    is_rgbt: bool,
    is_plain: bool,
    is_upsampled: bool,
) -> CropGroups:
    """Return four channels if `is_rgbt`. Otherwise return BGR, from the thermal channel if any."""
    has_thermal = groups[0][0].shape[2] == 4
    if is_rgbt or not has_thermal:
        colour = _map_crops(convert_to_bgr, groups)
        colour = colour if is_plain else augment_colour(colour, rng, is_upsampled)
        if attribute == "illumination" or (attribute == "crossover" and not is_rgbt):
            colour = _degrade_modality(colour, rng, is_rgbt, is_dark=attribute == "illumination")
        if not has_thermal:
            return colour
    thermal = _map_crops(lambda crop: cv2.extractChannel(crop, 3), groups)
    thermal = thermal if is_plain else _augment_thermal(thermal, rng, is_upsampled)
    if attribute == "crossover" or (attribute == "illumination" and not is_rgbt):
        thermal = _degrade_modality(thermal, rng, is_rgbt, is_dark=False)
    if not is_rgbt:
        return _map_crops(convert_to_bgr, thermal)
    sigma = _MISALIGNMENT * len(groups[0][0])
    shift, drift = rng.normal(0, sigma, 2) * (rng.random() < 0.7), rng.normal(0, sigma / 3, 2)
    templates, searches = (
        [cv2.merge([bgr, _shift_image(plane, offset)]) for bgr, plane in zip(*crops, strict=True)]
        for *crops, offset in zip(colour, thermal, (shift, shift + drift), strict=True)
    )
    return templates, searches


def augment_colour(groups: CropGroups, rng: Generator, is_upsampled: bool) -> CropGroups:
    """Apply one random camera, with another exposure for each group."""
    templates, searches = groups
    is_grey = rng.random() < 0.25
    sigma = 0.25 if rng.random() < 0.4 else 0.05
    # A thermal camera has one channel, with either polarity.
    is_inverted = is_grey and rng.random() < 0.25
    curve = photometric.jitter_tone_curve(photometric.IDENTITY_CURVE, rng, sigma)
    search_curve = photometric.jitter_tone_curve(curve, rng, 0.35 if rng.random() < 0.25 else 0.1)
    scale = rng.uniform(0.3, 0.95) if rng.random() < 0.5 and not is_upsampled else 1.0
    search_scale = scale * math.exp(rng.normal(0, 0.4)) if rng.random() < 0.4 else scale
    jpeg_quality = int(rng.integers(25, 90)) if rng.random() < 0.35 else None
    if rng.random() < 0.15:
        searches = [photometric.apply_shading(crop, rng) for crop in searches]
    if rng.random() < 0.2:
        searches = [photometric.apply_motion_blur(crop, rng) for crop in searches]
    if rng.random() < 0.03:
        templates = [photometric.apply_motion_blur(crop, rng) for crop in templates]

    def augment_crop(crop: Image, curve: Image, scale: float) -> Image:
        crop = photometric.apply_tone_curve(crop, curve)
        crop = convert_to_grey(crop) if is_grey else crop
        crop = 255 - crop if is_inverted else crop
        return convert_to_bgr(photometric.reduce_quality(crop, max(scale, 0.2), jpeg_quality))

    templates = [augment_crop(crop, curve, scale) for crop in templates]
    return templates, [augment_crop(crop, search_curve, search_scale) for crop in searches]


def add_artefacts(
    groups: CropGroups, artefacts: Collection[Artefact], rng: Generator
) -> CropGroups:
    """Apply `artefacts` to BGR or BGR-thermal crops."""
    templates, searches = groups
    if "palette_switch" in artefacts:
        is_polarity_switch = rng.random() < _POLARITY_SWITCH_PROBABILITY
        palette = None if is_polarity_switch else int(rng.choice(_PALETTES))
        searches = [_switch_palette(crop, palette) for crop in searches]
    if "frozen_thermal" in artefacts and searches[0].shape[2] == 4:
        searches = [_freeze_thermal(searches[0], rng), *searches[1:]]
    if "reticle" in artefacts:
        size = len(templates[0])
        colour = _RETICLE_COLOURS[rng.integers(len(_RETICLE_COLOURS))]
        radius, thickness = int(size * rng.uniform(0.1, 1)), int(rng.integers(1, size // 20 + 2))
        # A reticle is fixed to the frame, so it moves relative to the target.
        templates, searches = (
            [_draw_reticle(x, rng.normal(0, sigma, 2), radius, colour, thickness) for x in crops]
            for crops, sigma in ((templates, 0.06 * size), (searches, 0.3 * size))
        )
    return templates, searches


def _augment_thermal(groups: CropGroups, rng: Generator, is_upsampled: bool) -> CropGroups:
    """Apply one random thermal camera, whose automatic gain differs between the groups."""
    curve = photometric.IDENTITY_CURVE[::-1] if rng.random() < 0.2 else photometric.IDENTITY_CURVE
    curve = photometric.jitter_tone_curve(curve, rng, 0.15)[..., :1]
    search_curve = photometric.jitter_tone_curve(curve, rng, 0.25 if rng.random() < 0.25 else 0.06)[
        ..., :1
    ]
    scale = 1.0 if is_upsampled else rng.uniform(0.3, 1)
    jpeg_quality = int(rng.integers(30, 90)) if rng.random() < 0.35 else None
    sigma = np.float32(rng.uniform(0, 4))

    def augment_crop(crop: Image, curve: Image) -> Image:
        noise = rng.standard_normal(crop.shape, np.float32) * sigma
        crop = cv2.add(photometric.apply_tone_curve(crop, curve), noise, dtype=cv2.CV_8U)
        return photometric.reduce_quality(crop, scale, jpeg_quality)

    templates = [augment_crop(crop, curve) for crop in groups[0]]
    return templates, [augment_crop(crop, search_curve) for crop in groups[1]]


def _degrade_modality(
    groups: CropGroups, rng: Generator, is_rgbt: bool, is_dark: bool
) -> CropGroups:
    """Reduce one camera's contrast and add Gaussian noise. Only one of two may fail completely."""
    min_contrast = 0 if is_rgbt else _MIN_SINGLE_CAMERA_CONTRAST
    contrast, sigma = min_contrast + (0.4 - min_contrast) * rng.random() ** 2, rng.uniform(0, 8)
    if rng.random() < 0.2:
        contrast = max(rng.random(), min_contrast)
        sigma = rng.uniform(15, 70) * (1 - 4 * min_contrast)
    if is_rgbt and rng.random() < 0.25:
        contrast, sigma = 0, sigma * (rng.random() < 0.5)
    is_black = rng.random() < (0.7 if is_dark else 0.15)
    offset = (rng.uniform(0, 15) if is_black else rng.uniform(60, 220)) * (1 - contrast)

    def degrade_crop(crop: Image) -> Image:
        noise = rng.standard_normal(crop.shape, np.float32) * np.float32(sigma)
        return cv2.addWeighted(crop, contrast, noise, 1, offset, dtype=cv2.CV_8U)

    if not is_rgbt:
        return _map_crops(degrade_crop, groups)
    # One of two cameras may fail or recover between the template and the search.
    random_value = rng.random()
    templates = list(map(degrade_crop, groups[0])) if random_value > 0.55 else groups[0]
    return templates, list(map(degrade_crop, groups[1])) if random_value < 0.9 else groups[1]


def _map_crops(function: Callable[[Image], Image], groups: CropGroups) -> CropGroups:
    return list(map(function, groups[0])), list(map(function, groups[1]))


def _shift_image(image: Image, shift: Image) -> Image:
    matrix = np.column_stack([np.eye(2), shift])
    return cv2.warpAffine(image, matrix, image.shape[:2], borderMode=cv2.BORDER_REPLICATE)


def _switch_palette(crop: Image, palette: int | None) -> Image:
    """Recolour the thermal content with `palette`, or invert it if `palette` is None."""
    if crop.shape[2] == 4:
        return np.dstack([crop[..., :3], convert_to_grey(_switch_palette(crop[..., 3:], palette))])
    return 255 - crop if palette is None else cv2.applyColorMap(convert_to_grey(crop), palette)


def _freeze_thermal(search: Image, rng: Generator) -> Image:
    """Shift the thermal channel, as a frozen camera shows the target at a past position."""
    size = len(search)
    x, y = size / 2 + rng.normal(0, 0.15 * size, 2)
    thermal = crop_image(cv2.extractChannel(search, 3), CropTransform.from_scale(x, y, 1), size)
    return np.dstack([search[..., :3], thermal])


def _draw_reticle(
    crop: Image, offset: Image, radius: int, colour: tuple[int, ...], thickness: int
) -> Image:
    x, y = (len(crop) / 2 + offset).astype(int).tolist()
    lines = np.array([[(x - radius, y), (x + radius, y)], [(x, y - radius), (x, y + radius)]])
    # The fourth value is for a thermal channel.
    return cv2.polylines(crop.copy(), list(lines), False, (*colour, colour[1]), thickness)
