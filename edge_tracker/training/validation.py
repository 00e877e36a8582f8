"""Scores a network during training by tracking the validation clips."""

from pathlib import Path
from statistics import fmean

from edge_tracker.backends.torch import open_network
from edge_tracker.core.manifest import Manifest
from edge_tracker.datasets.annotations import create_clip_track
from edge_tracker.evaluation.cameras import convert_labels_to_colour
from edge_tracker.evaluation.one_pass import track_clips
from edge_tracker.evaluation.protocols import select_protocol, summarise_curves
from edge_tracker.models.network import Network
from edge_tracker.models.registry import create_network
from edge_tracker.runtime.runtime import Runtime
from edge_tracker.training.initialisation import match_architecture
from edge_tracker.training.pair_sampler import compute_fingerprint, load_alignment, read_clips
from edge_tracker.training.recipe import Recipe


class Validator:
    def __init__(self, recipe: Recipe, root: Path, manifest: Manifest) -> None:
        self._manifest, self._sources, fingerprints = manifest, [], []
        for source in recipe.validation:
            clips, alignment = read_clips(source, root), load_alignment(source, root)
            self._sources.append((clips, select_protocol([x.labels for x in clips]), alignment))
            fingerprints.append(compute_fingerprint(list(map(create_clip_track, clips)), alignment))
        self.fingerprint = " ".join(fingerprints)

    def __call__(self, network: Network) -> float:
        """Return the mean success over the sources, each under its own protocol."""
        weights, scores = network.state_dict(), []
        copy = create_network(match_architecture(self._manifest.architecture, weights))
        copy.load_state_dict(weights)
        for clips, protocol, alignment in self._sources:
            camera_alignment = alignment if self._manifest.thermal else None
            runtime = Runtime(self._manifest, open_network(copy), alignment=camera_alignment)
            boxes = track_clips([runtime], clips, alignment=alignment).boxes
            labels = [convert_labels_to_colour(clip.labels, alignment) for clip in clips]
            curves = [protocol.compute_curves(boxes[x.name], x) for x in labels]
            scores.append(summarise_curves(curves, protocol).scores["success"])
        return fmean(scores)
