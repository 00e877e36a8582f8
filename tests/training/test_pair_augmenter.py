import cv2
import numpy as np
import pytest

pytest.importorskip("torch")

from edge_tracker.core.boxes import compute_iou
from edge_tracker.training import sensor_simulation
from edge_tracker.training.images import ELLIPSE, AnnotatedImage
from edge_tracker.training.pair_augmenter import PairAugmenter, PairSpec
from edge_tracker.training.photometric import NOISE_TYPES, apply_noise
from edge_tracker.training.sensor_simulation import add_artefacts
from support.data import create_blob

BLACK = np.zeros((400, 400, 3), np.uint8)
RED = cv2.ellipse(BLACK.copy(), (200, 200), (30, 18), 0, 0, 360, (0, 0, 255), -1)
RED_TARGET = AnnotatedImage(RED, (170, 182, 61, 37), RED[..., 2].copy(), ELLIPSE.copy())


def create_pairs(spec, image=RED_TARGET, pair_count=60, recent_image=None, **options):
    background = RED_TARGET._replace(pixels=BLACK, mask=BLACK[..., 0])
    augmenter = PairAugmenter((64, 128), lambda: background, np.random.default_rng(0), **options)
    return [augmenter.create_pair(spec, image, image, recent_image) for _ in range(pair_count)]


def segment_red(image):
    return cv2.inRange(image, (0, 0, 128), (9, 9, 255))


@pytest.fixture
def no_colour_augmentation(monkeypatch):
    monkeypatch.setattr(sensor_simulation, "augment_colour", lambda groups, *_: groups)


@pytest.mark.parametrize("is_plain", [False, True])
def test_augmenter_labels_match_rendered_target(no_colour_augmentation, is_plain):
    boxes, labels, mask_ious = [], [], []
    for pair in create_pairs(PairSpec(is_plain=is_plain)):
        crops = (
            (pair.template, 0, pair.template_box_size),
            (pair.search, pair.centre, pair.box_size),
        )
        for image, centre, size in crops:
            boxes.append(cv2.boundingRect(segment_red(image)))
            labels.append([*(len(image) / 2 + centre - size / 2), *size])
        red, mask = segment_red(pair.search) > 0, pair.mask > 127
        mask_ious.append((red & mask).sum() / (red | mask).sum())
    assert np.percentile(compute_iou(np.array(boxes, float), np.array(labels)), 20) > 0.8
    assert np.percentile(mask_ious, 25) > 0.85


def test_recent_template_is_usually_on_target_and_sometimes_not(no_colour_augmentation):
    pairs = create_pairs(PairSpec(), pair_count=150, recent_image=RED_TARGET)
    boxes = np.array([cv2.boundingRect(segment_red(pair.recent)) for pair in pairs], float)
    labels = np.array([[*(32 - pair.recent_box_size / 2), *pair.recent_box_size] for pair in pairs])
    ious = compute_iou(boxes, labels)
    assert np.median(ious) > 0.7
    assert 0.03 < np.mean(ious < 0.4) < 0.2


def test_thin_option_raises_aspect_ratio():
    sizes = np.array(
        [pair.template_box_size for pair in create_pairs(PairSpec(is_plain=True, is_thin=True))]
    )
    assert (sizes[:, 0] / sizes[:, 1]).min() > 1.6 * 61 / 37


@pytest.mark.parametrize(
    ("artefact", "changes_template", "changes_colour"),
    [("reticle", True, True), ("palette_switch", False, False), ("frozen_thermal", False, False)],
)
def test_artefact_changes_only_expected_crops(artefact, changes_template, changes_colour):
    image = np.random.default_rng(0).integers(1, 255, (64, 64, 4), np.uint8)
    groups = [image.copy()], [image.copy()]
    (template,), (search,) = add_artefacts(groups, [artefact], np.random.default_rng(0))
    assert (template != image).any() == changes_template
    assert (search[..., :3] != image[..., :3]).any() == changes_colour
    assert (search[..., 3] != image[..., 3]).any()


def test_augmenter_covers_target_and_labels_it_absent_when_hidden(no_colour_augmentation):
    pairs = create_pairs(PairSpec(is_hidden=True, is_plain=True))
    assert not any(pair.present for pair in pairs)
    assert np.median([segment_red(pair.search).sum() for pair in pairs]) == 0


@pytest.mark.parametrize(("attribute", "degraded_channel"), [("illumination", 2), ("crossover", 3)])
def test_attribute_degrades_only_one_modality(attribute, degraded_channel):
    rgbt_image = RED_TARGET._replace(pixels=np.dstack([RED, RED[..., 2]]))
    pairs = create_pairs(PairSpec(attribute=attribute, is_plain=True), rgbt_image, is_rgbt=True)
    contrasts = [x.search[x.mask > 250].mean(0) - x.search[x.mask == 0].mean(0) for x in pairs]
    contrast = np.median(contrasts, 0)
    assert contrast[degraded_channel] < 80 < 200 < contrast[5 - degraded_channel]


def test_fast_motion_and_scale_attributes_shift_and_resize_target():
    fast_pairs = create_pairs(PairSpec(attribute="fast_motion", is_plain=True))
    assert min(np.linalg.norm(pair.centre) for pair in fast_pairs) > 25
    scaled_pairs = create_pairs(PairSpec(attribute="scale", is_plain=True))
    assert (
        min(abs(np.log(pair.box_size / pair.template_box_size)).min() for pair in scaled_pairs)
        > 0.19
    )


@pytest.mark.parametrize("noise_type", NOISE_TYPES)
def test_noise_changes_pixels_and_preserves_mean(noise_type):
    image, _ = create_blob(0)
    noisy_image = np.clip(apply_noise(image, noise_type, np.random.default_rng(0)), 0, 255)
    assert (noisy_image != image).any()
    assert noisy_image.mean() == pytest.approx(image.mean(), abs=2)
