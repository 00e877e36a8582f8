"""The crop, sample and blend kernels and a producer of frames, on `fake_cuda` memory.

They decode the kernels' records, and run the host's code. tests/csrc tests the real kernels.
"""

from types import SimpleNamespace

import numpy as np

from edge_tracker.backends import crop_windows as records
from edge_tracker.core.crops import CropTransform
from edge_tracker.core.frames import Frame
from edge_tracker.core.host_frames import open_host_frame
from edge_tracker.core.network_crops import CameraWindow, Gain, render_crop
from support.fake_cuda import Stream


class Kernels:
    def __init__(self, device):
        self._device = device

    def crop(self, windows, out, shape, *, stream):
        def render():
            get_array, size = self._device.get_array, shape[1]
            data = get_array(windows, (shape[0] * records.CROP_RECORD.size,), np.uint8)
            rows = zip(
                get_array(out, shape, np.uint8), records.CROP_RECORD.iter_unpack(data), strict=True
            )
            for crop, (colour, thermal, copy_address) in rows:
                if (source := self._decode_window(colour)) is not None:
                    crop[..., :3] = render_crop(size, source)[0]
                if (source := self._decode_window(thermal)) is not None:
                    crop[..., 3] = render_crop(size, 0, source)[0, ..., 3]
                if copy_address:
                    get_array(copy_address, crop.shape, np.uint8)[:] = crop

        self._device.streams[stream].submit(render)

    def sample(self, frame, rows, columns, out, *, stream):
        def write_samples():
            index = tuple(slice(x.start, x.stop, x.step) for x in (rows, columns))
            samples = self._decode_frame(frame)[index]
            self._device.get_array(out, samples.shape, np.float32)[:] = samples

        self._device.streams[stream].submit(write_samples)

    def blend(self, start, end, out, element_count, weight, *, stream):
        def write_blend():
            a, b, c = (self._device.get_array(x, (element_count,), "f4") for x in (start, end, out))
            c[:] = a + (b - a) * weight

        self._device.streams[stream].submit(write_blend)

    def _decode_window(self, record):
        frame, x, y, xx, xy, yx, yy, black_level, extent, *_ = records.WINDOW_RECORD.unpack(record)
        layout = records.FRAME_RECORD.unpack(frame)[-2]
        if layout in (records.UNCHANGED, records.CONSTANT):
            return int(black_level) if layout == records.CONSTANT else None
        transform = CropTransform(x, y, (xx, xy), (yx, yy))
        return CameraWindow(self._decode_frame(frame), transform, Gain(black_level, extent))

    def _decode_frame(self, record):
        first, second, _, *strides, width, height, layout, kind = records.FRAME_RECORD.unpack(
            record
        )
        shape, pixel_format = {
            records.GREY: ((height, width), "bgr"),
            records.BGR: ((height, width, 3), "bgr"),
            records.YUYV: ((height, width, 2), "yuyv"),
            records.NV12: ((height * 3 // 2, width), "nv12"),
        }[layout]
        strides = (*strides, second - first)[: len(shape)]
        buffer = self._device.get_array(first, shape, records.ELEMENT_TYPES[kind], strides)
        return open_host_frame(Frame(buffer, pixel_format))


class Producer:
    """Reuses a buffer with an odd pitch for each shape, and fills it on a stream of its own."""

    def __init__(self, device):
        self._device, self._buffers = device, {}
        device.change_depth(1)
        self._stream = Stream(device, 0)
        device.change_depth(-1)

    def upload(self, array, interface="dlpack"):
        device, key = self._device, (array.shape, array.dtype)
        strides = (
            array[0].nbytes + 7 * array.itemsize,
            *np.empty_like(array, order="C").strides[1:],
        )
        if key not in self._buffers:
            device.change_depth(1)
            self._buffers[key] = device.allocate(len(array) * strides[0])
            device.change_depth(-1)
        address = self._buffers[key].address
        view = device.get_array(address, array.shape, array.dtype, strides)
        view.fill(0)
        self._stream.queue.append(lambda: np.copyto(view, array))
        fields = {"shape": array.shape, "strides": strides, "typestr": array.dtype.str}
        fields |= {"data": (address, False), "version": 3}
        if interface != "dlpack":
            return SimpleNamespace(
                __cuda_array_interface__=fields | {"stream": self._stream.handle}
            )

        def export(stream):
            device.streams[stream].queue += self._stream.queue
            self._stream.queue = []
            # numpy writes a real capsule, and never reads from the address.
            return np.asarray(SimpleNamespace(__array_interface__=fields)).__dlpack__()

        return SimpleNamespace(__dlpack__=export, __dlpack_device__=lambda: (2, 0))

    def close(self):
        for buffer in self._buffers.values():
            del self._device.memory[buffer.address]
