"""The torch backend's GPU code, without a GPU. test_device_tracking.py runs it on one."""

from contextlib import closing

import numpy as np
import pytest

from edge_tracker import Tracker, kernels
from edge_tracker.core.manifest import Architecture
from edge_tracker.core.model_directory import FUSION_MODEL
from edge_tracker.core.signature import TEMPLATE_GRAPH
from edge_tracker.video.scene import as_thermal
from support.fake_kernels import Producer

torch = pytest.importorskip("torch")

from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from edge_tracker.backends.torch_cuda import TorchDevice
from edge_tracker.backends.torch_graphs import convert_to_fp16, describe_tensors
from edge_tracker.models import correlation
from edge_tracker.models.graphs import create_graph_modules
from edge_tracker.models.registry import NETWORKS, create_network
from support.fake_torch_cuda import install_fake_torch_cuda


@pytest.fixture
def fake_torch(fake_gpu, monkeypatch):
    install_fake_torch_cuda(monkeypatch, fake_gpu)
    return fake_gpu


def create_fill_launch(device, value):
    """Return a function that replays a graph, and returns the byte that it wrote."""
    with device.activate():
        address = device.allocate(1)
        launch = device.create_launch(
            lambda: device.call("cuMemsetD8Async", address, value, 1, device.stream)
        )

    def replay():
        with device.activate():
            launch()
            return device.read(address, (), np.uint8)

    return replay


def test_torch_backend_tracks_device_frames_from_graphs(fake_torch, clip):
    def track(convert, **options):
        with Tracker(FUSION_MODEL, masks=True, precision="fp32", **options) as tracker:
            tracker.init(convert(clip[0][0]), clip[0][1], as_thermal(clip[0][0]))
            return [tracker.update(convert(x), as_thermal(x)).box for x, _ in clip[1:3]]

    with closing(Producer(fake_torch)) as producer:
        actual = track(producer.upload, backend="torch")
    np.testing.assert_allclose(actual, track(np.asarray, backend="onnxruntime"), atol=0.1)
    assert fake_torch.calls["replay"] > 2


def test_graph_survives_failed_capture_and_closing_of_another_device(fake_torch, caplog):
    with closing(TorchDevice()) as device:
        replay = create_fill_launch(device, 7)
        for _ in range(3):
            with closing(TorchDevice()) as other_device:
                create_fill_launch(other_device, 8)
        fake_torch.should_fail_capture = True
        assert create_fill_launch(device, 9)() == 9
        assert "without a CUDA graph" in caplog.messages[0]
        caplog.clear()
        assert replay() == 7
    assert len(fake_torch.streams) == 2


class _CaptureChecker(TorchDispatchMode):
    """Rejects the operators that wait for the GPU or that copy from pageable memory."""

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        assert torch.Tag.data_dependent_output not in operator.tags, operator
        outputs = operator(*arguments, **options or {})
        tensors = (x for x in tree_leaves((arguments, outputs)) if isinstance(x, torch.Tensor))
        assert all(x.is_cuda for x in tensors), operator
        return outputs


@pytest.mark.parametrize("name", sorted(NETWORKS.keys() - {"siamfc"}))  # A part of rnsf.
def test_fp16_graphs_can_be_captured_under_cuda_autocast(name, monkeypatch):
    """Tensors without data follow the GPU's type rules, which differ from the CPU's."""
    network, operand_types = create_network(Architecture(name)).eval(), set()
    network.reparameterise()
    convert_to_fp16(network)
    for gate in (x for x in network.modules() if isinstance(x, correlation.Gate)):
        gate.register_forward_pre_hook(lambda _, xs: operand_types.update(x.dtype for x in xs))
    monkeypatch.setattr(kernels, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda.amp.common, "amp_definitely_not_available", lambda: False)
    with FakeTensorMode():
        for module in network.modules():
            for tensors in (module._parameters, module._buffers):
                for key, x in tensors.items():
                    if x is not None:
                        empty = torch.empty(x.shape, dtype=x.dtype, device="cuda")
                        tensors[key] = torch.nn.Parameter(empty, requires_grad=False)
        modules = create_graph_modules(network)
        with _CaptureChecker():
            specs = describe_tensors(modules, [TEMPLATE_GRAPH, list(modules)[-1]], is_fp16=True)
    assert specs[list(modules)[-1]]["result"].row_shape == (5,)
    assert operand_types <= {torch.float16}  # The gate kernel takes one type.
