"""The latency of each graph of each bundled model, for one target."""

from contextlib import closing

import pytest

from edge_tracker.api import create_runtime
from edge_tracker.calib.samples import create_sample_inputs, create_scene_samples
from edge_tracker.core import signature
from edge_tracker.core.model_directory import ModelDirectory, find_bundled_models
from support.helpers import BACKEND_OPTIONS

GRAPHS = [
    (model_name, graph_name)
    for model_name in find_bundled_models()
    for graph_name in ModelDirectory.open(model_name).manifest.graphs
]


@pytest.mark.parametrize("options", BACKEND_OPTIONS)
@pytest.mark.parametrize(("model_name", "graph_name"), GRAPHS)
def test_graph_latency(benchmark, model_name, graph_name, options):
    benchmark.group = f"{model_name}'s {graph_name} graph"
    model, masks = ModelDirectory.open(model_name), graph_name == signature.SEGMENT_GRAPH
    runtime = create_runtime(model, thread_count=1, masks=masks, max_batch_size=1, **options)
    with closing(runtime):
        runners, samples = runtime.searcher.runners, create_scene_samples(model.manifest, 1)
        if graph_name == signature.TEMPLATE_GRAPH:
            inputs = signature.create_template_inputs(samples.template, samples.box_size)
        else:
            inputs = create_sample_inputs(runners, samples)
        outputs = benchmark(runners[graph_name].run, inputs)
        assert model.manifest.graphs[graph_name].outputs[0] in outputs
