"""The searcher for runners that take numpy arrays."""

from collections.abc import Sequence

import numpy as np

from edge_tracker.core import signature
from edge_tracker.core.boxes import lerp
from edge_tracker.core.frames import FrameLike, FrameView
from edge_tracker.core.host_frames import open_host_frame
from edge_tracker.core.network_crops import render_crop
from edge_tracker.core.signature import Arrays
from edge_tracker.runtime.searcher import (
    Crop,
    Features,
    Searcher,
    SearchOutput,
    SearchRequest,
    unpack_outputs,
)


class HostSearcher(Searcher):
    def open_frame(self, frame: FrameLike, name: str = "frame") -> FrameView:
        return open_host_frame(frame, name)

    def keep_crop(self, crop: Crop) -> None:
        if crop.pixels is None:
            crop.set_pixels(render_crop(crop.size, crop.colour, crop.thermal))

    def encode_template(self, crop: Crop, box_size: Sequence[float]) -> Features:
        self.keep_crop(crop)
        inputs = signature.create_template_inputs(crop.pixels, np.array([box_size], np.float32))
        return self._run_graph(signature.TEMPLATE_GRAPH, inputs)[signature.TEMPLATE]

    def blend_templates(self, start: Features, end: Features, weight: float) -> Features:
        return lerp(start, end, weight)

    def _search_batch(self, requests: Sequence[SearchRequest]) -> list[SearchOutput]:
        rows = []
        for crop, templates, prior in requests:
            self.keep_crop(crop)
            rows.append(signature.create_search_inputs(crop.pixels, templates, prior.pack()))
        inputs = rows[0] if len(rows) == 1 else signature.concatenate_batches(rows)
        return unpack_outputs(self._run_graph(self._search_graph, inputs))

    def _run_graph(self, graph_name: str, inputs: Arrays) -> Arrays:
        self.timing.end_stage("crop")
        outputs = self.runners[graph_name].run(inputs)
        self.timing.end_stage("network")
        return outputs
