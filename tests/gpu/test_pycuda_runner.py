"""The TensorRT runner on real pycuda and real CUDA graphs. The gate kernel replaces the engine."""

from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from unittest.mock import MagicMock

import numpy as np
import pytest

from edge_tracker import kernels
from edge_tracker.backends import gpu
from edge_tracker.backends.device_frames import DeviceFrame
from edge_tracker.backends.tensorrt import PycudaDevice, SerializedEngines, open_engines
from edge_tracker.core.errors import BackendError
from support.helpers import apply_gate_in_float64, assert_rounded_from

pytest.importorskip("pycuda")
pytestmark = pytest.mark.gpu

GATE_NAMES = ("prior", "template", "recent_template", "result")
ROW_LENGTH = 1000


class GateContext:
    def __init__(self, strategy):
        self.addresses = {}

    def set_device_memory(self, memory, size):
        pass

    def set_input_shape(self, name, shape):
        self.row_count = shape[0]
        return True

    def set_tensor_address(self, name, address):
        self.addresses[name] = address
        return True

    def execute_async_v3(self, stream):
        fields = {"shape": (self.row_count, ROW_LENGTH), "typestr": "<f4", "version": 3}
        interfaces = (fields | {"data": (self.addresses[x], False)} for x in GATE_NAMES)
        arrays = (SimpleNamespace(__cuda_array_interface__=x) for x in interfaces)
        kernels.gate(*arrays, stream=stream)
        return True


@pytest.fixture(params=[False, True], ids=["copied", "mapped"])
def runner(request, monkeypatch):
    tensorrt, names = MagicMock(nptype=lambda dtype: dtype), ("crop", *GATE_NAMES)
    engine = tensorrt.Runtime().deserialize_cuda_engine()
    engine.num_io_tensors, engine.get_tensor_name = len(names), names.__getitem__
    engine.get_tensor_shape = lambda name: (-1, 8, 8, 3) if name == "crop" else (-1, ROW_LENGTH)
    engine.get_tensor_dtype = lambda name: np.uint8 if name == "crop" else np.float32
    engine.get_tensor_mode = lambda name: name != "result" and tensorrt.TensorIOMode.INPUT
    engine.create_execution_context, engine.device_memory_size_v2 = GateContext, 1024
    monkeypatch.setattr(gpu, "import_tensorrt", lambda: tensorrt)
    # Any GPU can read mapped memory, so this runs a Jetson's path too.
    is_integrated = property(lambda _: request.param, lambda _, value: None)
    monkeypatch.setattr(PycudaDevice, "is_integrated", is_integrated)
    [runner] = open_engines(
        SerializedEngines({"search": b""}), ["search"], max_batch_size=16
    ).values()
    yield runner
    runner.close()


def test_runner_replays_captured_graphs_on_new_inputs_from_another_thread(runner, caplog):
    rng = np.random.default_rng(0)
    with ThreadPoolExecutor(1) as executor:
        for row_count in (1, 5, 16, 1):
            arrays = rng.normal(size=(3, row_count, ROW_LENGTH)).astype(np.float32)
            inputs = dict(
                zip(GATE_NAMES, arrays, strict=False), crop=np.zeros((row_count, 8, 8, 3))
            )
            outputs = executor.submit(runner.run, inputs)
            assert_rounded_from(outputs.result()["result"], apply_gate_in_float64(*arrays))
    assert not caplog.get_records("setup")


def test_device_reads_frame_from_pycuda_memory(runner):
    device, image = runner.device, np.arange(35, dtype=np.uint16).reshape(5, 7)
    with device.activate():
        device.upload(address := device.allocate(image.nbytes), image)
    fields = {"shape": image.shape, "typestr": "<u2", "data": (address, False), "version": 3}
    frame = DeviceFrame(SimpleNamespace(__cuda_array_interface__=fields), "bgr", device, "frame")
    np.testing.assert_array_equal(frame[1::2, 2:], image[1::2, 2:])


def test_stream_is_usable_after_failed_capture(runner, caplog):
    device = runner.device
    with device.activate():
        launch = device.create_launch(device.synchronize)  # Waiting cannot be captured.
        assert "without a CUDA graph" in caplog.text
        launch()
    with pytest.raises(BackendError, match="CUDA failed"), device.activate():
        device.allocate(1 << 50)
