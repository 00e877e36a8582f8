"""A batch is a function of the seed and the step, so that a resumed run is reproducible."""

import math
from pathlib import Path

import numpy as np
import torch
from numpy.random import Generator
from torch.utils.data import Dataset

from edge_tracker.core.crops import CropTransform, crop_image
from edge_tracker.core.errors import InputError
from edge_tracker.core.images import Image
from edge_tracker.datasets.annotations import Annotation, Attribute
from edge_tracker.models.batch import Batch
from edge_tracker.models.network import MaskNetwork, Network
from edge_tracker.models.noise_fusion import NoiseFusionNetwork
from edge_tracker.training.distributed import DistributedContext
from edge_tracker.training.images import AnnotatedImage, load_annotated_images, sample_target
from edge_tracker.training.pair_augmenter import Pair, PairAugmenter, PairSpec
from edge_tracker.training.pair_sampler import PairSampler, SampledPair, read_clips
from edge_tracker.training.photometric import add_noise
from edge_tracker.training.recipe import Recipe, Stage
from edge_tracker.training.rehearsal import REHEARSAL_SOURCE, sample_scene

# Decoding costs more than augmentation, so a pool of decoded images serves several steps.
_MAX_POOL_STEPS = 64
# Large batches get fewer steps from a pool, to limit its memory.
_MAX_POOL_PAIRS = 2048
_USES_PER_IMAGE = 4
_RECENT_WEIGHT_RANGE = (0.2, 0.65)


class BatchDataset(Dataset[Batch]):
    """One process's shard of each step's batch."""

    def __init__(
        self,
        recipe: Recipe,
        root: Path,
        network: Network,
        worker_count: int,
        context: DistributedContext,
    ) -> None:
        row_count, remainder = divmod(recipe.batch, context.world_size)
        if remainder or row_count < 2:
            raise InputError(
                f"batch must split evenly among {context.world_size} processes, "
                f"with at least 2 pairs for each; got batch={recipe.batch}"
            )
        self._recipe, self._rank, self._row_count = recipe, context.rank, row_count
        self._template_size, self._search_size = network.template_side, network.search_side
        search_sizes = (stage.search_side or network.search_side for stage in recipe.list_stages())
        self._decoders = {size: network.create_decoder(size) for size in search_sizes}
        fuses_noise = isinstance(network, NoiseFusionNetwork)
        self._noisy_row_count = round(recipe.noise_fusion * row_count) if fuses_noise else 0
        self._is_rgbt = network.reads_thermal
        head = network.mask_head if isinstance(network, MaskNetwork) else None
        self._mask_size, self._mask_scale = (head.size, head.stride) if head else (0, 0)
        self._worker_count = max(worker_count, 1)
        self._pool_steps = min(_MAX_POOL_STEPS, max(_MAX_POOL_PAIRS // row_count, _USES_PER_IMAGE))
        # The validation clips may be inside a training directory.
        clips = (clip for source in recipe.validation for clip in read_clips(source, root))
        validation_paths = {clip.reader.path.resolve() for clip in clips}
        self.samplers = [PairSampler(source, root, validation_paths) for source in recipe.data]
        self._pool: list[SampledPair] = []
        self._images: dict[Annotation, AnnotatedImage] = {}
        self._pool_key: tuple[int, int] | None = None

    def __getitem__(self, step: int) -> Batch:
        stage, steps = next(item for item in self._recipe.list_stage_steps() if step in item[1])
        self._fill_pool(stage, steps.start, step)
        rng = np.random.default_rng((self._recipe.seed, 2 * self._rank, step))

        def sample_image() -> AnnotatedImage:
            if _sample_flag(self._recipe.rehearsal, rng):
                return sample_scene(rng)
            return self._images[self._pool[rng.integers(len(self._pool))].search]

        crop_sizes = self._template_size, stage.search_side or self._search_size
        augmenter, pairs = PairAugmenter(crop_sizes, sample_image, rng, is_rgbt=self._is_rgbt), []
        for index in rng.choice(len(self._pool), self._row_count, replace=False):
            sample = self._pool[index]
            images = [self._images[annotation] for annotation in sample.list_annotations()]
            source = sample.source
            if _sample_flag(self._recipe.rehearsal, rng):
                source, images = REHEARSAL_SOURCE, [sample_scene(rng)] * len(images)
            if self._recipe.pairs != "plain":
                images = sample_target(source, images, rng)
            spec = self._sample_spec(stage, sample.synthetic_attribute, rng)
            pairs.append(augmenter.create_pair(spec, *images))
        rows = [(*pair[:6], *self._crop_mask(pair, rng)) for pair in pairs]
        fields = [np.stack(field) for field in zip(*rows, strict=True)]
        noisy_fields = [crops[: self._noisy_row_count].copy() for crops in (fields[0], fields[2])]
        for crops in noisy_fields:
            for crop in crops:
                crop[:] = add_noise(crop, rng)
        recent_pairs = pairs if stage.recent_templates else []
        recent_fields = (
            np.array([pair.recent for pair in recent_pairs], np.uint8),
            np.array([pair.recent_box_size for pair in recent_pairs]),
            rng.uniform(*_RECENT_WEIGHT_RANGE, len(recent_pairs)),
        )
        tensors = map(torch.from_numpy, (*fields, *noisy_fields, *recent_fields))
        return Batch(*(x.float() if x.is_floating_point() else x for x in tensors))

    def collect_last_batches(self, pair_count: int) -> list[Batch]:
        """Return about `pair_count` pairs from the last stage's end, and at least one batch."""
        steps = self._recipe.list_stage_steps()[-1][1]
        return [self[step] for step in steps[::-1][: math.ceil(pair_count / self._row_count) or 1]]

    def _sample_spec(self, stage: Stage, attribute: Attribute | None, rng: Generator) -> PairSpec:
        random_value, absent_fraction = rng.random(), stage.negatives or 0
        as_thermal = _sample_flag(stage.as_thermal, rng)
        return PairSpec(
            attribute,
            is_absent=random_value < absent_fraction,
            is_hidden=absent_fraction <= random_value < absent_fraction + stage.hidden,
            as_thermal=as_thermal,
            is_crowded=_sample_flag(stage.crowded, rng),
            is_plain=self._recipe.pairs == "plain",
            is_thin=_sample_flag(stage.thin, rng),
            artefacts=tuple(
                name
                for name, fraction in stage.artefacts.items()
                if (name == "reticle" or as_thermal or self._is_rgbt)
                and _sample_flag(fraction, rng)
            ),
        )

    def _crop_mask(self, pair: Pair, rng: Generator) -> tuple[bool, Image, Image]:
        """Return one row of `has_mask`, `mask_centre` and `mask`."""
        if not self._mask_size or pair.mask is None:
            return False, np.zeros(2), np.zeros((self._mask_size, self._mask_size))
        # Tracking reads the mask at the score peak, which is often one cell off the centre.
        decoder = self._decoders[len(pair.search)]
        cell = np.round(pair.centre / decoder.stride + rng.uniform(-0.7, 0.7, 2))
        centre = cell.clip(-(decoder.grid_size // 2), (decoder.grid_size - 1) // 2) * decoder.stride
        x, y = centre + len(pair.mask) / 2
        transform = CropTransform.from_scale(x, y, self._mask_scale)
        mask = crop_image(pair.mask, transform, self._mask_size, padding_value=0)
        return True, centre, mask / 255

    def _fill_pool(self, stage: Stage, start_step: int, step: int) -> None:
        # A DataLoader assigns steps to workers round-robin, and each worker has its own pool.
        worker_step, worker_index = divmod(step - start_step, self._worker_count)
        key = (start_step + worker_step // self._pool_steps, worker_index)
        if key == self._pool_key:
            return
        rng = np.random.default_rng((self._recipe.seed, 2 * self._rank + 1, *key))
        weights = np.array(self._recipe.get_source_weights(stage))
        pair_count = self._pool_steps * self._row_count // _USES_PER_IMAGE
        for sampler in self.samplers:
            sampler.reset()
        indices = rng.choice(len(weights), pair_count, p=weights / weights.sum())
        self._pool = [
            self.samplers[index].sample_pair(
                _sample_attribute(stage, rng), rng, _sample_flag(stage.recent_templates, rng)
            )
            for index in indices
        ]
        self._images.clear()
        for source_index, sampler in enumerate(self.samplers):
            samples = (self._pool[index] for index in np.flatnonzero(indices == source_index))
            annotations = (x for sample in samples for x in sample.list_annotations())
            self._images |= load_annotated_images(annotations, sampler.alignment)
        self._pool_key = key


def _sample_attribute(stage: Stage, rng: Generator) -> Attribute | None:
    if not stage.attributes:
        return None
    index = np.searchsorted(np.cumsum(list(stage.attributes.values())), rng.random(), "right")
    return [*stage.attributes, None][index]


def _sample_flag(probability: float, rng: Generator) -> bool:
    """Consume no random number at 0, so that a disabled option does not change the batches."""
    return probability > 0 and rng.random() < probability
