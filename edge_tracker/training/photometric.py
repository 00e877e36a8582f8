"""Photometric operations on one crop, and a synthetic thermal channel for colour images."""

import math
from typing import Literal, get_args

import cv2
import numpy as np
from numpy.random import Generator

from edge_tracker.core.images import Image, convert_to_bgr, convert_to_grey

# RNSF fuses these with clean features in training.
NoiseType = Literal["gaussian", "salt_and_pepper", "poisson", "speckle", "blur", "sharpen"]
NOISE_TYPES: tuple[NoiseType, ...] = get_args(NoiseType)
IDENTITY_CURVE = np.linspace(0, 1, 256, dtype=np.float32).reshape(256, 1, 1)
_LUT_KNOTS = np.linspace(0, 255, 6)
_OBJECT_LUT_PROBABILITY = 0.75


class SyntheticThermal:
    """A random mapping from colour to temperature, since few labelled images have thermal data."""

    def __init__(self, rng: Generator, *, is_grey: bool) -> None:
        """With `is_grey`, thermal is the greyscale image, so masks cannot rely on temperature."""
        self._rng, self._is_grey = rng, is_grey
        weights = rng.normal(0.33, 0.6, 3)
        weights /= max(abs(weights.sum()), 0.7)
        self._projection = np.array([[*weights, 128 * (1 - weights.sum())]])
        self._mean = rng.uniform(50, 150)
        self._background_lut = self._sample_lut(self._mean, rng.uniform(20, 65))
        self._blur_sigma = rng.uniform(0.5, 1.5)

    def sample_object_lut(self) -> Image | None:
        """Return a lookup table that is usually warmer than the background's, or None for that."""
        if self._rng.random() > _OBJECT_LUT_PROBABILITY:
            return None
        return self._sample_lut(self._mean + self._rng.normal(55, 50), self._rng.uniform(10, 40))

    def add_channel(self, image: Image, alpha: Image | None, object_lut: Image | None) -> Image:
        """Append a thermal channel to a BGR image. `object_lut` applies under `alpha`."""
        if self._is_grey:
            return cv2.merge([image, convert_to_grey(image)])
        levels = cv2.transform(image, self._projection)
        thermal = cv2.LUT(levels, self._background_lut)
        if alpha is not None and object_lut is not None:
            thermal = alpha_blend(thermal, cv2.LUT(levels, object_lut), alpha)
        return cv2.merge([image, cv2.GaussianBlur(thermal, (5, 5), self._blur_sigma)])

    def _sample_lut(self, mean: float, sigma: float) -> Image:
        values = np.cumsum(self._rng.normal(0, sigma, len(_LUT_KNOTS)))
        lut = np.interp(np.arange(256), _LUT_KNOTS, values - values.mean() + mean)
        return lut.clip(0, 255).astype(np.uint8)


def alpha_blend(background: Image, foreground: Image, alpha: Image) -> Image:
    alpha = cv2.merge([alpha] * background.shape[2]) if background.ndim == 3 else alpha
    foreground = cv2.multiply(foreground, alpha, scale=1 / 255)
    return cv2.add(foreground, cv2.multiply(background, 255 - alpha, scale=1 / 255))


def shift_colours(image: Image, rng: Generator) -> Image:
    """Permute the colour channels, and apply a strong random gamma to each."""
    gamma = np.exp(rng.choice([-1, 1]) * rng.uniform(0.3, 0.8) + rng.normal(0, 0.2, 3))
    colours = np.ascontiguousarray(image[..., rng.permutation(3)])
    return np.dstack([apply_tone_curve(colours, IDENTITY_CURVE**gamma), image[..., 3:]])


def jitter_tone_curve(curve: Image, rng: Generator, sigma: float) -> Image:
    gamma = math.exp(rng.normal(0, sigma))
    gain = np.exp(rng.normal(-0.3 * sigma, sigma) + rng.normal(0, 0.2 * sigma, 3))
    return curve.clip(0, 1) ** gamma * gain + rng.normal(0, 0.15 * sigma)


def apply_tone_curve(image: Image, curve: Image) -> Image:
    return cv2.LUT(image, (curve.clip(0, 1) * 255).astype(np.uint8))


def apply_shading(image: Image, rng: Generator) -> Image:
    gain = np.clip(128 * np.exp(rng.normal(0, 0.4, (5, 5))), 0, 255).astype(np.uint8)
    return cv2.multiply(image, convert_to_bgr(cv2.resize(gain, image.shape[:2])), scale=1 / 128)


def apply_motion_blur(image: Image, rng: Generator, max_radius: int = 5) -> Image:
    radius, angle = int(rng.integers(1, max_radius + 1)), rng.uniform(0, math.pi)
    x, y = round(radius * math.cos(angle)), round(radius * math.sin(angle))
    kernel = np.zeros((2 * radius + 1, 2 * radius + 1), np.float32)
    cv2.line(kernel, (radius - x, radius - y), (radius + x, radius + y), (1,))
    return cv2.filter2D(image, -1, kernel / kernel.sum())


def reduce_quality(image: Image, scale: float, jpeg_quality: int | None) -> Image:
    """Downsample by `scale`, compress, and upsample to the original size."""
    size = len(image)
    if scale < 1:
        image = cv2.GaussianBlur(image, (0, 0), 0.35 / scale)
        image = cv2.resize(image, (round(size * scale),) * 2)
    if jpeg_quality:
        jpeg = cv2.imencode(".jpg", image, (cv2.IMWRITE_JPEG_QUALITY, jpeg_quality))[1]
        image = np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_UNCHANGED))
    return cv2.resize(image, (size, size))


def add_noise(image: Image, rng: Generator) -> Image:
    """Return a copy of a uint8 image with a random type of noise."""
    noise_type = NOISE_TYPES[rng.integers(len(NOISE_TYPES))]
    return np.clip(apply_noise(image, noise_type, rng), 0, 255).astype(np.uint8)


def apply_noise(image: Image, noise_type: NoiseType, rng: Generator) -> Image:
    match noise_type:
        case "gaussian":
            return image + rng.standard_normal(image.shape, np.float32) * rng.uniform(4, 20)
        case "salt_and_pepper":
            noise, density = rng.random((*image.shape[:2], 1), np.float32), rng.uniform(0.002, 0.02)
            return np.where(noise < density, 0, np.where(noise > 1 - density, 255, image))
        case "poisson":
            photons_per_level = rng.uniform(0.3, 2)
            return np.asarray(rng.poisson(image * photons_per_level) / photons_per_level)
        case "speckle":
            noise = rng.standard_normal(image.shape, np.float32)
            return image * (1 + noise * rng.uniform(0.04, 0.16))
        case "blur":
            return cv2.GaussianBlur(image, (0, 0), rng.uniform(0.8, 2))
        case "sharpen":
            amount = rng.uniform(0.5, 2)
            return cv2.addWeighted(image, 1 + amount, apply_noise(image, "blur", rng), -amount, 0)
