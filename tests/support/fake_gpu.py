"""Replaces TensorRT, the CUDA libraries and the kernels with fakes, in this process only."""

import sys

from edge_tracker import kernels
from edge_tracker.backends import gpu, plugins
from edge_tracker.export import isolation, verification
from support import fake_cuda, fake_kernels, fake_tensorrt


def install_fake_gpu(monkeypatch):
    device = fake_cuda.Device(integrated=True)
    device.tensorrt = fake_tensorrt.Library(device)
    monkeypatch.setitem(sys.modules, "tensorrt", device.tensorrt)
    monkeypatch.setitem(sys.modules, "pycuda.driver", device.create_driver())
    monkeypatch.setattr(gpu, "get_gpu_name", lambda: device.name)
    monkeypatch.setattr(kernels, "is_available", lambda: True)
    monkeypatch.setitem(sys.modules, "cuda.bindings.driver", device.create_bindings())
    for name in ("crop", "sample", "blend"):
        monkeypatch.setattr(kernels, name, getattr(fake_kernels.Kernels(device), name))
    monkeypatch.setattr(isolation, "run_in_subprocess", lambda call, *arguments: call(*arguments))
    monkeypatch.setattr(verification, "_MAX_TIMED_RUNS", 15)
    # tests/backends/test_plugins.py tests the plugins in a real runtime.
    library, is_supported = device.tensorrt, plugins.is_supported
    monkeypatch.setattr(
        plugins, "is_supported", lambda module: library.has_plugins and is_supported(module)
    )
    names = (plugins.CORRELATION, plugins.GATE)
    monkeypatch.setattr(
        plugins, "register_plugins", lambda _: library.registered_plugins.update(names)
    )
    return device
