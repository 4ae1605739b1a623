"""Compile kgen kernels and call them on PyTorch, CuPy and NumPy arrays.

>>> kernels = kgen.compile("kernel twice(x: f32[N]) -> (y: f32[N]) { y = 2 * x }", target="native")
>>> y = kernels.twice(x)
"""

from ._compiler import compile
from ._device import Device, DeviceArray, device_count, is_available, upload
from ._kernel import Bundle, Kernel, load
from ._native import Error, Status

__all__ = [
    "Bundle",
    "Device",
    "DeviceArray",
    "Error",
    "Kernel",
    "Status",
    "compile",
    "device_count",
    "is_available",
    "load",
    "upload",
]
