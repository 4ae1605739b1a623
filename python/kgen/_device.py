"""Devices, and NumPy arrays that live on them."""

import ctypes
import functools
import math
from ctypes import c_uint64, c_void_p
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ._native import Handle, call, library


class Device:
    """ "cuda", "cuda:N" or "sim[:options]". The default is $KGEN_DEVICE, else "cuda"."""

    def __init__(self, name: str | None = None) -> None:
        self.name = name
        self._handle = Handle("device_open", name.encode() if name else None)

    def synchronize(self) -> None:
        call("device_synchronize", self._handle)

    def __repr__(self) -> str:
        return f"kgen.Device({self.name!r})"


_open = functools.cache(Device)


def as_device(device: Device | str | None) -> Device:
    return device if isinstance(device, Device) else _open(device)


def is_available() -> bool:
    """Whether the default device opens."""
    return bool(library.kgen_is_available())


def device_count() -> int:
    """The number of CUDA cards; 0 with no driver."""
    count = ctypes.c_int()
    return 0 if library.kgen_device_count(ctypes.byref(count)) else count.value


class DeviceArray:
    """A dense array in device memory. `upload` makes one."""

    def __init__(self, device: Device, shape: tuple[int, ...], dtype: DTypeLike) -> None:
        self.device, self.shape, self.dtype = device, shape, np.dtype(dtype)
        self._bytes = c_uint64(math.prod(shape) * self.dtype.itemsize)
        self._handle = Handle("buffer_allocate", device._handle, self._bytes)

    def numpy(self) -> NDArray[Any]:
        """A copy in host memory."""
        array = np.empty(self.shape, self.dtype)
        call("buffer_read", self._handle, c_uint64(0), c_void_p(array.ctypes.data), self._bytes, None)
        return array


def upload(array: NDArray[Any], device: Device | str | None = None) -> DeviceArray:
    """Copies an array, such as a weight, to a device once, for any number of calls."""
    host = np.asarray(array, dtype=array.dtype.newbyteorder("="), order="C")
    result = DeviceArray(as_device(device), host.shape, host.dtype)
    call("buffer_write", result._handle, c_uint64(0), c_void_p(host.ctypes.data), result._bytes, None)
    call("stream_synchronize", result.device._handle, None)
    return result
