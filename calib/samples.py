"""Sample crops on which a model is verified or calibrated."""

import itertools
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from edge_tracker.backends.runner import MAX_BATCH_SIZE, Runners
from edge_tracker.core import signature
from edge_tracker.core.boxes import Box
from edge_tracker.core.images import FramePair, Image
from edge_tracker.core.manifest import Manifest
from edge_tracker.core.signature import Arrays, Prior
from edge_tracker.runtime.cropper import Cropper
from edge_tracker.runtime.sequences import generate_demo_sequence
from edge_tracker.tracking.target import Target

_SCENE_FRAME_STRIDE = 6


class SampleBatch(NamedTuple):
    """One row for each sample: a template crop, its box's size, and a search crop."""

    template: Image
    box_size: NDArray[np.float32]
    search: Image
    # The number of template inputs that the search graph has.
    template_count: int = 1

    def take_first(self, count: int) -> "SampleBatch":
        template, box_size, search = (array[:count] for array in self[:3])
        return SampleBatch(template, box_size, search, self.template_count)


def create_clip_samples(clip: Iterable[tuple[FramePair, Box]], manifest: Manifest) -> SampleBatch:
    """Pair each frame's target with a search crop from the next frame."""
    rows = []
    for (frames, box), (next_frames, _) in itertools.pairwise(clip):
        frame_size = frames[0].shape[1], frames[0].shape[0]
        target = Target(box, frame_size, manifest.tracking, manifest.template_side)
        cropper, transform = Cropper(), target.create_transform(target.x, target.y)
        cropper.update_gains(frames, transform, manifest.search_side)
        template = cropper.crop(frames, transform, manifest.template_side)
        search = cropper.crop(next_frames, transform, manifest.search_side)
        rows.append((template, np.array([target.box_size_in_crop], np.float32), search))
    template, box_size, search = map(np.concatenate, zip(*rows, strict=True))
    return SampleBatch(template, box_size, search, manifest.templates.count)


def create_scene_samples(manifest: Manifest, sample_count: int = 7) -> SampleBatch:
    sequence = generate_demo_sequence(manifest, _SCENE_FRAME_STRIDE * (sample_count + 1))
    items = itertools.islice(sequence, 0, None, _SCENE_FRAME_STRIDE)
    return create_clip_samples(((x.frames, x.label) for x in items if x.label), manifest)


def create_check_samples(manifest: Manifest) -> SampleBatch:
    """Return the largest batch, with the target at a different offset in each search crop."""
    samples = create_scene_samples(manifest, MAX_BATCH_SIZE)
    offsets = np.array([-2, -1, 1, 2]) * (manifest.search_side // 12)
    for crop, shift in zip(samples.search, itertools.product(offsets, offsets), strict=True):
        crop[:] = np.roll(crop, shift, (0, 1))
    return samples


def create_sample_inputs(runners: Runners, samples: SampleBatch) -> Arrays:
    """Encode the templates one at a time, and return the search graph's inputs."""
    template_inputs = signature.create_template_inputs(samples.template, samples.box_size)
    rows = signature.split_batch(template_inputs)
    outputs = signature.concatenate_batches(list(map(runners[signature.TEMPLATE_GRAPH].run, rows)))
    # Every column differs between rows, so an engine that reads another row's prior is detected.
    ramp = np.linspace(0, 1, len(rows), dtype=np.float32)
    priors = [
        Prior(size, size * (1 + x / 4), window=0.5 - x / 4, size_penalty=0.1 + x / 2).pack()
        for size, x in zip(samples.box_size, ramp, strict=True)
    ]
    templates = [outputs[signature.TEMPLATE]] * samples.template_count
    return signature.create_search_inputs(samples.search, templates, np.concatenate(priors))
