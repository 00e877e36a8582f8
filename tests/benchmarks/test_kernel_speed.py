"""The latency of the CUDA kernels against PyTorch's.

A round replays a CUDA graph of 100 calls, so 1 ms in the table is 10 us per call.
"""

import pytest

from edge_tracker import kernels
from support.helpers import MODEL_CORRELATIONS

torch = pytest.importorskip("torch")
pytestmark = [pytest.mark.gpu, pytest.mark.parametrize("dtype", ["float32", "float16"])]
each_implementation = pytest.mark.parametrize("implementation", ["custom", "pytorch"])

CALL_COUNT = 100


def create_random_tensor(dtype, *shape):
    return torch.randn(shape, dtype=getattr(torch, dtype), device="cuda")


def time_replays(benchmark, call):
    call()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(CALL_COUNT):
            output = call()
    benchmark(lambda: (graph.replay(), torch.cuda.synchronize()))
    return output


@pytest.mark.parametrize("batch_size", [1, 8, 64])
@pytest.mark.parametrize("model", MODEL_CORRELATIONS)
@each_implementation
def test_correlation_latency(benchmark, model, batch_size, implementation, dtype):
    from edge_tracker.models.correlation import correlate_cuda, correlate_grouped

    benchmark.group = f"{CALL_COUNT} correlations: {model}, batch {batch_size}, {dtype}"
    channel_count, search_size, kernel_size, padding = MODEL_CORRELATIONS[model]
    arguments = (
        *(
            create_random_tensor(dtype, batch_size, channel_count, n, n)
            for n in (search_size, kernel_size)
        ),
        padding,
    )
    correlate = correlate_cuda if implementation == "custom" else correlate_grouped
    output = time_replays(benchmark, lambda: correlate(*arguments))
    torch.testing.assert_close(output, correlate_grouped(*arguments), rtol=0.02, atol=0.1)


@pytest.mark.parametrize("element_count", [64 * 16 * 16, 8 * 96 * 125 * 125])
@each_implementation
def test_gate_latency(benchmark, element_count, implementation, dtype):
    benchmark.group = f"{CALL_COUNT} gates: {element_count} elements, {dtype}"
    guided, logits, blend, out = (create_random_tensor(dtype, element_count) for _ in range(4))

    def run_custom_gate():
        kernels.gate(guided, logits, blend, out, stream=torch.cuda.current_stream().cuda_stream)
        return out

    def run_pytorch_gate():
        return guided * torch.sigmoid(logits) * blend

    output = time_replays(
        benchmark, run_custom_gate if implementation == "custom" else run_pytorch_gate
    )
    torch.testing.assert_close(output, run_pytorch_gate(), rtol=0.01, atol=0.01)


def test_copy_bandwidth(benchmark, dtype):
    """Move as many bytes as the large gate does: three arrays in and one out."""
    element_count = 8 * 96 * 125 * 125
    benchmark.group = f"{CALL_COUNT} gates: {element_count} elements, {dtype}"
    source, copy = (create_random_tensor(dtype, 2 * element_count) for _ in range(2))
    assert time_replays(benchmark, lambda: copy.copy_(source)).equal(source)
