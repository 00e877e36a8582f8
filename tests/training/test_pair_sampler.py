import cv2
import numpy as np
import pytest

pytest.importorskip("torch")

from edge_tracker.core.alignment import Alignment
from edge_tracker.training.images import load_annotated_images
from edge_tracker.training.pair_sampler import PairSampler
from edge_tracker.training.recipe import DatasetConfig, read_recipe
from support.data import (
    LAYOUTS,
    create_blob_sequence,
    format_rows,
    write_clip,
    write_file,
    write_video,
)


@pytest.mark.parametrize("layout", [*LAYOUTS, "video", "yolo"])
def test_sampler_boxes_match_targets_in_every_layout(tmp_path, layout):
    frames, thermal, boxes = create_blob_sequence()
    source = DatasetConfig(images="set")
    if layout == "video":
        write_video(tmp_path / "set/a.avi", frames)
        write_file(tmp_path / "set/a.csv", format_rows(np.c_[range(12), boxes][::2]))
    elif layout == "yolo":
        source = DatasetConfig(format="yolo", images="set", labels="set", thermal="thermal")
        write_file(tmp_path / "set/a.png", frames[0])
        write_file(tmp_path / "thermal/a.png", thermal[0][::2, ::2])
        x, y, w, h = boxes[0] / 200
        write_file(tmp_path / "set/a.txt", format_rows([[3, x + w / 2, y + h / 2, w, h]], " "))
    else:
        write_clip(tmp_path / "set/category/a", layout, frames, thermal, boxes)
    sampler, rng = PairSampler(source, tmp_path), np.random.default_rng(0)
    annotations = [x for _ in range(20) for x in sampler.sample_pair(None, rng).list_annotations()]
    for image in load_annotated_images(annotations).values():
        colour_mask = (np.ptp(image.pixels[..., :3], axis=2) > 150).astype(np.uint8)
        np.testing.assert_allclose(cv2.boundingRect(colour_mask), image.box, atol=2)
        has_thermal = layout in ("gtot", "rgbt234", "lasher", "vtuav", "vot-rgbt", "yolo")
        assert image.pixels.shape[2] == 3 + has_thermal
        if has_thermal:
            thermal_mask = (image.pixels[..., 3] > 130).astype(np.uint8)
            np.testing.assert_allclose(cv2.boundingRect(thermal_mask), image.box, atol=2)
    if layout in ("got10k", "lasot"):
        assert 1 not in {annotation.image.frame_index for annotation in annotations}


def test_alignment_moves_thermal_channel_onto_target(tmp_path):
    frames, thermal, boxes = create_blob_sequence()
    shifted_thermal = [np.roll(frame[::2, ::2], (6, -11), (0, 1)) for frame in thermal]
    write_clip(tmp_path / "a", "rgbt234", frames, shifted_thermal, boxes)
    homography = ((0.5, 0, -11), (0, 0.5, 6), (0, 0, 1))
    alignment = Alignment(homography=homography, colour_size=(200, 200), thermal_size=(100, 100))
    alignment.save(tmp_path / "alignment.json")
    sampler = PairSampler(
        read_recipe("fine-tune").add_alignment("alignment.json").data[0], tmp_path
    )
    annotations = sampler.sample_pair(None, np.random.default_rng(0)).list_annotations()
    for image in load_annotated_images(annotations, sampler.alignment).values():
        thermal_mask = (image.pixels[..., 3] > 130).astype(np.uint8)
        np.testing.assert_allclose(cv2.boundingRect(thermal_mask), image.box, atol=2)


def test_sampler_uses_attribute_tags_or_requests_synthetic_attribute(tmp_path):
    for name in "ab":
        write_clip(tmp_path / name, "rgbt234", *create_blob_sequence())
    write_file(tmp_path / "b/occlusion.tag", "0\n0\n1\n1\n0\n")
    sampler, rng = PairSampler(DatasetConfig(images="."), tmp_path), np.random.default_rng(0)
    pairs = [sampler.sample_pair("occlusion", rng) for _ in range(30)]
    frames = [pair.search.image for pair in pairs]
    assert {pair.synthetic_attribute for pair in pairs} == {None}
    assert {(frame.reader.path.parent.name, frame.frame_index) for frame in frames} == {
        ("b", 2),
        ("b", 3),
    }
    assert sampler.sample_pair("crossover", rng).synthetic_attribute == "crossover"
