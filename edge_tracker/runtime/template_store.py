"""A track's first and recent templates, combined as the model's `TemplatePolicy` says."""

from collections.abc import Sequence
from typing import NamedTuple

from edge_tracker.core.boxes import lerp
from edge_tracker.core.manifest import Manifest
from edge_tracker.runtime.searcher import Features, Searcher


class Template(NamedTuple):
    features: Features
    # The width and height of its box, in crop pixels.
    box_size: Sequence[float]


class TemplateStore:
    """`features` are the search graph's template inputs, and `box_size` belongs to the first.

    A new store copies nothing, so one that is made from `first` searches with that template alone.
    """

    def __init__(self, template: Template, manifest: Manifest, searcher: Searcher) -> None:
        self._policy, self._parameters = manifest.templates, manifest.tracking
        self._searcher = searcher
        self.first = self.recent = template
        self.features = [template.features] * self._policy.count
        self.box_size = template.box_size

    def update(self, template: Template) -> None:
        if self._policy.update == "average":
            template = self._blend(self.recent, template, self._parameters.refresh_rate)
        self.recent = template
        if self._policy.count == 2:
            self.features = [self.first.features, template.features]
        else:
            blend = self._blend(self.first, template, self._parameters.recent_share)
            self.features, self.box_size = [blend.features], blend.box_size

    def _blend(self, start: Template, end: Template, weight: float) -> Template:
        features = self._searcher.blend_templates(start.features, end.features, weight)
        sizes = zip(start.box_size, end.box_size, strict=True)
        return Template(features, [lerp(a, b, weight) for a, b in sizes])
