"""Reads an array on the GPU through DLPack or `__cuda_array_interface__`."""

import ctypes
import math
from typing import Any

import numpy as np

from edge_tracker.backends.crop_windows import DeviceArray
from edge_tracker.backends.cuda_device import LEGACY_STREAM, CudaDevice
from edge_tracker.core.errors import InputError

# By DLDataTypeCode.
_DTYPE_KINDS = {0: "i", 1: "u", 2: "f"}
_get_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("type_code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


def import_array(source: Any, device: CudaDevice, name: str) -> tuple[DeviceArray, Any]:
    """Make the device wait for the producer of `source`. Also return the memory's owner."""
    # DLPack is preferred, because torch's `__cuda_array_interface__` names no stream.
    if hasattr(source, "__dlpack__"):
        try:
            # The capsule is not consumed, so its own destructor releases the tensor.
            capsule = source.__dlpack__(stream=device.stream)
        except BufferError as error:
            raise InputError(f"{name} cannot be read through DLPack: {error}") from error
        return read_capsule(capsule, name), capsule
    interface = source.__cuda_array_interface__
    if interface.get("mask") is not None:
        raise InputError(f"{name} must not be a masked array")
    # A producer that names no stream has most likely used the default one.
    device.wait_for_stream(interface.get("stream") or LEGACY_STREAM)
    address, dtype = int(interface["data"][0]), np.dtype(interface["typestr"])
    return _create_array(address, interface["shape"], interface.get("strides"), dtype), source


def read_capsule(capsule: Any, name: str) -> DeviceArray:
    tensor = _DLTensor.from_address(_get_capsule_pointer(capsule, b"dltensor"))
    if tensor.type_code not in _DTYPE_KINDS or tensor.lanes != 1 or tensor.bits % 8:
        raise InputError(
            f"{name} must hold uint8, 16-bit or float pixels; got DLPack type {tensor.type_code} "
            f"with {tensor.lanes} lanes of {tensor.bits} bits"
        )
    dtype = np.dtype(f"{_DTYPE_KINDS[tensor.type_code]}{tensor.bits // 8}")
    strides = tensor.strides and [x * dtype.itemsize for x in tensor.strides[: tensor.ndim]]
    address = tensor.data + tensor.byte_offset
    return _create_array(address, tensor.shape[: tensor.ndim], strides, dtype)


def _create_array(address: int, shape: Any, strides: Any, dtype: np.dtype[Any]) -> DeviceArray:
    """Without `strides`, the array is C-contiguous."""
    strides = strides or [math.prod(shape[i + 1 :]) * dtype.itemsize for i in range(len(shape))]
    return DeviceArray(address, tuple(shape), tuple(strides), dtype)
