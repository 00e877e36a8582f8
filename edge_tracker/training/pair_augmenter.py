"""Renders a template and a search crop with a random pose, background, distractors and occluders.

A pose is a 2x2 linear transform. Positions are in crop pixels from the crop's centre.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np

from edge_tracker.core.boxes import FloatArray, compute_context_size, get_centre, lerp
from edge_tracker.core.crops import CropTransform, crop_image
from edge_tracker.core.images import Image, convert_to_bgr
from edge_tracker.datasets.annotations import Attribute
from edge_tracker.training.images import ELLIPSE, AnnotatedImage
from edge_tracker.training.photometric import (
    SyntheticThermal,
    alpha_blend,
    apply_motion_blur,
    shift_colours,
)
from edge_tracker.training.sensor_simulation import Artefact, add_artefacts, simulate_sensors

_IDENTITY, _MIRROR = np.eye(2), np.diag([-1.0, 1.0])
_DRIFTED_TEMPLATE_FRACTION, _WRONG_TEMPLATE_FRACTION = 0.06, 0.05


class PairSpec(NamedTuple):
    """The augmentations of one pair."""

    attribute: Attribute | None = None
    # The target is outside the search crop, or is in it but fully occluded.
    is_absent: bool = False
    is_hidden: bool = False
    # A single-camera network gets the thermal channel.
    as_thermal: bool = False
    # Recoloured copies of the target are partly behind it.
    is_crowded: bool = False
    # Only mirror, shift and zoom, as the papers do.
    is_plain: bool = False
    # The target is stretched along its longer axis.
    is_thin: bool = False
    artefacts: tuple[Artefact, ...] = ()


class Pair(NamedTuple):
    """One training example. Its first six fields are a row of `Batch`."""

    template: Image
    template_box_size: FloatArray
    search: Image
    centre: FloatArray
    box_size: FloatArray
    present: bool
    mask: Image | None
    # A template from an intermediate frame, or else `template`, which leaves a blend unchanged.
    recent: Image
    recent_box_size: FloatArray


class _Layer(NamedTuple):
    """A crop, with its target's mask and outline."""

    pixels: Image
    alpha: Image | None
    outline: FloatArray


class PairAugmenter:
    """`sample_image` returns a random image to use as a background, distractor or occluder."""

    def __init__(
        self,
        crop_sizes: tuple[int, int],
        sample_image: Callable[[], AnnotatedImage],
        rng: np.random.Generator,
        *,
        is_rgbt: bool = False,
    ) -> None:
        self._template_size, self._search_size = crop_sizes
        self._sample_image, self._rng, self._is_rgbt = sample_image, rng, is_rgbt
        self._thermal: SyntheticThermal | None = None

    def create_pair(
        self,
        spec: PairSpec,
        template_image: AnnotatedImage,
        search_image: AnnotatedImage,
        recent_image: AnnotatedImage | None = None,
    ) -> Pair:
        rng, is_still = self._rng, template_image.pixels is search_image.pixels
        template_size, search_size = self._template_size, self._search_size
        is_grey = self._is_rgbt and rng.random() < 0.3
        needs_thermal = self._is_rgbt or spec.as_thermal
        self._thermal = SyntheticThermal(rng, is_grey=is_grey) if needs_thermal else None
        lut = self._sample_object_lut()
        pose = _IDENTITY if spec.is_plain else self._sample_pose(rotation=0.1, stretch=0.1)
        pose = pose @ (_MIRROR if rng.random() < 0.5 else _IDENTITY)
        if spec.is_thin:
            width, height = template_image.box[2:]
            stretch = rng.uniform(1.3, 2.1) ** (1 if width > height else -1)
            pose = np.diag([stretch, 1 / stretch]) @ pose
        template_layer = self._render_crop(template_image, lut, pose, template_size, np.zeros(2))
        motion = _IDENTITY if spec.is_plain else self._sample_motion(search_image, is_still)
        offset, zoom = self._sample_offset_and_zoom(spec)
        if spec.is_absent and rng.random() < 0.5:
            offset = self._sample_direction() * search_size * 1.1
        elif spec.is_absent:
            search_image = self._sample_image()
        layer = self._render_crop(search_image, lut, motion @ pose, search_size, offset, zoom)

        template, search, outline = template_layer.pixels, layer.pixels, layer.outline
        is_present = not (spec.is_absent or spec.is_hidden)
        # A part of an object has the default outline, and the object's mask is not its label.
        mask = layer.alpha if is_present and search_image.outline is not ELLIPSE else None
        if not spec.is_plain:
            template, search = self._composite_background(
                template_layer, layer, search_image, pose, offset, is_still
            )
        if spec.is_crowded and not spec.is_absent:
            search = self._add_crowd(search, layer, search_image, pose, zoom)
            if rng.random() < 0.4:
                template = self._add_crowd(template, template_layer, template_image, pose, 1)
        if spec.is_hidden:
            occluder = self._create_full_occluder(search_image, motion @ pose, outline, zoom)
            search = _paste_layer(search, occluder)
        elif spec.attribute == "occlusion" or (not spec.is_plain and rng.random() < 0.25):
            occluder = self._create_partial_occluder(outline)
            assert occluder.alpha is not None
            search = _paste_layer(search, occluder)
            mask = None if mask is None else cv2.subtract(mask, occluder.alpha)
        if is_still and not spec.is_plain and rng.random() < 0.5:
            search, mask, outline = self._apply_elastic_warp(_Layer(search, mask, outline))
        if spec.attribute == "fast_motion":
            search = apply_motion_blur(search, rng, max_radius=template_size // 8)

        groups, recent_group_index = ([template], [search]), 0
        template_box_size = recent_box_size = _compute_bounds(template_layer.outline)[1]
        if recent_image is not None:
            recent_group_index = int(rng.random() < 0.6)
            recent, recent_box_size = self._render_recent_template(recent_image, lut, pose, motion)
            groups[recent_group_index].append(recent)
        is_upsampled = compute_context_size(*template_image.box[2:]) < template_size
        groups = simulate_sensors(
            groups, spec.attribute, rng, self._is_rgbt, spec.is_plain, is_upsampled
        )
        groups = add_artefacts(groups, spec.artefacts, rng)
        template, search, recent = groups[0][0], groups[1][0], groups[recent_group_index][-1]
        labels = *_compute_bounds(outline), is_present, mask
        return Pair(template, template_box_size, search, *labels, recent, recent_box_size)

    def _render_recent_template(
        self, image: AnnotatedImage, lut: Image | None, pose: FloatArray, motion: FloatArray
    ) -> tuple[Image, FloatArray]:
        """Return a crop and its box size, with the errors that a predicted box would have."""
        rng, size = self._rng, self._template_size
        # A mirrored or strongly rotated pose cannot be interpolated linearly.
        can_interpolate = np.linalg.det(motion) > 0 and np.trace(motion) > 1
        fraction = rng.uniform(0.2, 0.9) if can_interpolate else rng.integers(2)
        pose = self._sample_pose(rotation=0.06, stretch=0.04) @ lerp(pose, motion @ pose, fraction)
        offset, random_value = rng.normal(0, rng.choice([0.015, 0.04]) * size, 2), rng.random()
        if random_value < _DRIFTED_TEMPLATE_FRACTION:
            offset = self._sample_direction() * rng.uniform(0.2, 0.6) * size
        elif random_value > 1 - _WRONG_TEMPLATE_FRACTION:
            image = self._sample_image()
        layer = self._render_crop(image, lut, pose, size, offset, math.exp(rng.normal(0, 0.1)))
        box_size = _compute_bounds(layer.outline)[1] * np.exp(rng.normal(0, 0.07, 2))
        return layer.pixels, box_size * size / compute_context_size(*box_size)

    def _sample_motion(self, image: AnnotatedImage, is_still: bool) -> FloatArray:
        """Return the pose change from template to search. Video has real motion, so needs less."""
        rng, is_segmented = self._rng, is_still and image.mask is not None
        rotation = (0.6 if rng.random() < 0.12 else 0.14) if is_still else 0.07
        if is_segmented and rng.random() < 0.12:
            rotation = math.pi  # In an aerial view, a target can have any orientation.
        motion = self._sample_pose(rotation=rotation, stretch=0.13 if is_still else 0.05)
        return motion @ _MIRROR if is_segmented and rng.random() < 0.08 else motion

    def _sample_offset_and_zoom(self, spec: PairSpec) -> tuple[FloatArray, float]:
        """Return the target's position in the search, and its scale relative to the template."""
        rng, size = self._rng, self._search_size
        # With little scale jitter, a network repeats the last box's size and errors accumulate.
        log_zoom = rng.normal(0, 0.08 if spec.is_plain else 0.3 if rng.random() < 0.5 else 0.15)
        offset = rng.uniform(-1, 1, 2) * size * (0.2 if spec.is_plain else rng.choice([0.1, 0.3]))
        if spec.attribute == "scale":
            log_zoom = rng.choice([-1, 1]) * rng.uniform(0.2, 0.5)
        if spec.attribute == "fast_motion":
            # A small search crop must detect targets up to its border.
            max_distance = max(0.36, 0.62 * self._template_size / size)
            offset = self._sample_direction() * size * rng.uniform(0.2, max_distance)
        return offset, math.exp(log_zoom)

    def _composite_background(
        self,
        template_layer: _Layer,
        layer: _Layer,
        image: AnnotatedImage,
        pose: FloatArray,
        offset: FloatArray,
        is_still: bool,
    ) -> tuple[Image, Image]:
        """Return the template and search crops, at random with a new background and distractors."""
        rng, size = self._rng, self._search_size
        template, search = template_layer.pixels, layer.pixels
        # An object that fills its image has no background to be discriminated from.
        fills_image = 2 * compute_context_size(*image.box[2:]) > 1.3 * max(image.pixels.shape)
        if layer.alpha is not None and rng.random() < (0.9 if fills_image and is_still else 0.35):
            search = self._sample_background()
            if template_layer.alpha is not None and rng.random() < 0.5:
                x, y = size / 2 + rng.normal(0, size / 10, 2)
                background = crop_image(search, CropTransform.from_scale(x, y, 1), len(template))
                template = _paste_layer(background, template_layer)
            for _ in range(rng.integers(3)):
                search = _paste_layer(search, self._create_distractor(image, pose, offset))
            search = _paste_layer(search, layer)
        elif layer.alpha is None and is_still and rng.random() < 0.3:
            # Otherwise the background always moves with the target, and the network tracks it.
            outline = lerp(offset, layer.outline, rng.uniform(1.1, 1.7))
            foreground = _mask_to_outline(layer._replace(outline=outline), feather=9)
            search = _paste_layer(self._sample_background(), foreground)
        elif rng.random() < 0.25:
            search = _paste_layer(search, self._create_distractor(image, pose, offset))
        return template, search

    def _render_crop(
        self,
        image: AnnotatedImage,
        lut: Image | None,
        pose: FloatArray,
        size: int,
        offset: FloatArray,
        zoom: float = 1,
    ) -> _Layer:
        """Crop with the posed target centred on `offset`, at `zoom` times the template's scale."""
        outline = (image.outline * image.box[2:]) @ pose.T
        centre, box_size = _compute_bounds(outline)
        scale = zoom * self._template_size / compute_context_size(*box_size)
        to_frame, shift = np.linalg.inv(pose * scale), offset - centre * scale
        x, y = get_centre(image.box) - to_frame @ shift
        transform, alpha = CropTransform(x, y, tuple(to_frame[:, 0]), tuple(to_frame[:, 1])), None
        if image.mask is not None:
            alpha = crop_image(image.mask, transform, size, padding_value=0)
        pixels = self._convert_channels(crop_image(image.pixels, transform, size), alpha, lut)
        return _Layer(pixels, alpha, outline * scale + shift)

    def _convert_channels(self, crop: Image, alpha: Image | None, lut: Image | None) -> Image:
        """Add or drop the thermal channel, as the current pair requires."""
        if self._thermal is None:
            return convert_to_bgr(crop)
        return crop if crop.shape[2] == 4 else self._thermal.add_channel(crop, alpha, lut)

    def _sample_object_lut(self) -> Image | None:
        return self._thermal.sample_object_lut() if self._thermal else None

    def _sample_background(self) -> Image:
        pixels = self._sample_image().pixels
        height, width = pixels.shape[:2]
        extent = min(height, width) * self._rng.uniform(0.3, 1)
        x, y = extent / 2 + self._rng.random(2) * (width - extent, height - extent)
        transform = CropTransform.from_scale(x, y, extent / self._search_size)
        return self._convert_channels(crop_image(pixels, transform, self._search_size), None, None)

    def _create_full_occluder(
        self, image: AnnotatedImage, pose: FloatArray, outline: FloatArray, zoom: float
    ) -> _Layer:
        """Cover the whole target but not its context, which a tracker could drift onto."""
        rng, (centre, size) = self._rng, _compute_bounds(outline)
        if rng.random() < 0.6:
            offset = centre + self._sample_direction() * size.max() * rng.uniform(2, 2.6)
            pixels = self._render_crop(image, None, pose, self._search_size, offset, zoom).pixels
        else:
            pixels = self._sample_background()
        corners = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) * rng.uniform(0.55, 0.9, (4, 2))
        feather = int(rng.choice([1, 7]))
        return _mask_to_outline(_Layer(pixels, None, centre + corners * size), feather)

    def _create_partial_occluder(self, outline: FloatArray) -> _Layer:
        centre, size = _compute_bounds(outline)
        offset = centre + self._sample_direction() * size * self._rng.uniform(0.3, 0.7)
        pose, zoom = self._sample_pose(rotation=0.5, stretch=0.4), self._rng.uniform(0.5, 1.1)
        image, lut = self._sample_image(), self._sample_object_lut()
        layer = self._render_crop(image, lut, pose, self._search_size, offset, zoom)
        return _mask_to_outline(layer)

    def _create_distractor(
        self, target: AnnotatedImage, pose: FloatArray, centre: FloatArray
    ) -> _Layer:
        """Return a recoloured copy of `target`, or another object, near `centre`."""
        rng, is_copy = self._rng, self._rng.random() < 0.4
        image = target if is_copy else self._sample_image()
        pose = self._sample_pose(rotation=0.2, stretch=0.15) @ pose
        offset = centre + self._sample_direction() * self._template_size * rng.uniform(0.44, 0.84)
        lut, zoom = self._sample_object_lut(), math.exp(rng.normal(0, 0.15))
        layer = self._render_crop(image, lut, pose, self._search_size, offset, zoom)
        pixels = shift_colours(layer.pixels, rng) if is_copy else layer.pixels
        return _mask_to_outline(layer._replace(pixels=pixels))

    def _add_crowd(
        self, crop: Image, target: _Layer, image: AnnotatedImage, pose: FloatArray, zoom: float
    ) -> Image:
        """Paste recoloured copies behind `target`, or boxes would expand over adjacent objects."""
        rng, (centre, size) = self._rng, _compute_bounds(target.outline)
        for _ in range(rng.integers(1, 4)):
            copy_pose = self._sample_pose(rotation=0.15, stretch=0.1) @ pose
            copy_pose = copy_pose @ (_MIRROR if rng.random() < 0.6 else _IDENTITY)
            offset = centre + self._sample_direction() * size * rng.uniform(0.55, 1.15)
            copy_zoom, lut = zoom * math.exp(rng.normal(-0.05, 0.15)), self._sample_object_lut()
            layer = self._render_crop(image, lut, copy_pose, len(crop), offset, copy_zoom)
            layer = layer._replace(pixels=shift_colours(layer.pixels, rng))
            crop = _paste_layer(crop, _mask_to_outline(layer))
        return _paste_layer(crop, _mask_to_outline(target))

    def _apply_elastic_warp(self, layer: _Layer) -> _Layer:
        """Simulate articulation and viewpoint changes with a smooth random flow."""
        size = len(layer.pixels)
        knots = self._rng.normal(0, self._rng.uniform(0.008, 0.025) * size, (7, 7, 2))
        flow = cv2.resize(knots.astype(np.float32), (size, size), interpolation=cv2.INTER_CUBIC)
        x, y = np.clip(layer.outline + size / 2, 0, size - 1).astype(int).T
        coordinates = np.arange(size, dtype=np.float32)
        map_x, map_y = flow[..., 0] + coordinates, flow[..., 1] + coordinates[:, None]

        def warp_image(image: Image) -> Image:
            return cv2.remap(image, map_x, map_y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)

        alpha = None if layer.alpha is None else warp_image(layer.alpha)
        return _Layer(warp_image(layer.pixels), alpha, layer.outline - flow[y, x])

    def _sample_pose(self, *, rotation: float, stretch: float) -> FloatArray:
        """`rotation` and `stretch` are standard deviations, of the angle and the log x scale."""
        angle, log_scale, shear = self._rng.normal(0, (rotation, stretch, stretch / 2))
        cos, sin, scale = math.cos(angle), math.sin(angle), math.exp(log_scale)
        return np.array([[cos, -sin], [sin, cos]]) @ np.array([[scale, shear], [0, 1 / scale]])

    def _sample_direction(self) -> FloatArray:
        angle = self._rng.uniform(0, 2 * math.pi)
        return np.array([math.cos(angle), math.sin(angle)])


def _compute_bounds(outline: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the centre and size of the box around `outline`."""
    low, high = outline.min(0), outline.max(0)
    return (low + high) / 2, np.maximum(high - low, 1)


def _mask_to_outline(layer: _Layer, feather: int = 3) -> _Layer:
    """Make `layer` transparent outside its outline, so that pasting it cannot cover the target."""
    alpha: Image = np.zeros(layer.pixels.shape[:2], np.uint8)
    cv2.fillConvexPoly(alpha, (layer.outline + len(alpha) / 2).astype(np.int32), (255,))
    alpha = cv2.blur(alpha, (feather, feather))
    return layer._replace(alpha=alpha if layer.alpha is None else cv2.min(alpha, layer.alpha))


def _paste_layer(background: Image, layer: _Layer) -> Image:
    assert layer.alpha is not None
    return alpha_blend(background, layer.pixels, layer.alpha)
