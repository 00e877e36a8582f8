"""Frames in every pixel format, and a producer of frames on a real GPU."""

from types import SimpleNamespace

import cv2
import numpy as np

PIXEL_FORMATS = ("bgr", "rgb", "rgba", "nv12", "yuyv")
_DECODING_CODES = {
    "rgb": cv2.COLOR_RGB2BGR,
    "rgba": cv2.COLOR_RGBA2BGR,
    "nv12": cv2.COLOR_YUV2BGR_NV12,
    "yuyv": cv2.COLOR_YUV2BGR_YUYV,
}


def encode_frame(image, pixel_format):
    """Convert a uint8 BGR image of even width and height."""
    if pixel_format in ("rgb", "rgba"):
        return cv2.cvtColor(image, getattr(cv2, f"COLOR_BGR2{pixel_format.upper()}"))
    if pixel_format == "bgr":
        return image
    (height, width), planes = image.shape[:2], cv2.cvtColor(image, cv2.COLOR_BGR2YUV_I420)
    chroma = planes[height:].reshape(2, -1).T.reshape(height // 2, width)
    if pixel_format == "nv12":
        return np.concatenate([planes[:height], chroma])
    return np.dstack([planes[:height], chroma.repeat(2, 0)])


def decode_frame(buffer, pixel_format):
    """Convert a whole uint8 frame to BGR with OpenCV."""
    return buffer if pixel_format == "bgr" else cv2.cvtColor(buffer, _DECODING_CODES[pixel_format])


def add_row_padding(array, element_count):
    """Return a copy of `array` whose rows are `element_count` elements further apart."""
    rows = np.pad(array.reshape(len(array), -1), ((0, 0), (0, element_count)), constant_values=77)
    return rows[:, : array[0].size].reshape(array.shape)


class TorchProducer:
    """Reuses a buffer with an odd pitch for each shape, and fills it late, on its own stream."""

    def __init__(self):
        import torch

        self._torch, self._stream, self._buffers = torch, torch.cuda.Stream(), {}

    def upload(self, array, interface="dlpack"):
        torch, key = self._torch, (array.shape, array.dtype)
        source = torch.from_numpy(np.ascontiguousarray(array).reshape(len(array), -1).view("u1"))
        with torch.cuda.stream(self._stream):
            if key not in self._buffers:
                shape = len(array), source.shape[1] + 7 * array.itemsize
                self._buffers[key] = torch.empty(shape, dtype=torch.uint8, device="cuda")
            rows, source = self._buffers[key][:, : source.shape[1]], source.cuda()
            rows.zero_()
            torch.cuda._sleep(2_000_000)  # About a millisecond, in which a consumer reads zeros.
            rows.copy_(source)
        tensor = rows.view(getattr(torch, array.dtype.name)).unflatten(1, array.shape[1:])
        if interface != "dlpack":
            fields = tensor.__cuda_array_interface__ | {"stream": self._stream.cuda_stream}
            return SimpleNamespace(__cuda_array_interface__=fields | {"version": 3})

        def export(stream):
            with torch.cuda.stream(self._stream):
                return tensor.__dlpack__(stream=stream)

        return SimpleNamespace(__dlpack__=export, __dlpack_device__=tensor.__dlpack_device__)

    def close(self):
        self._stream.synchronize()
