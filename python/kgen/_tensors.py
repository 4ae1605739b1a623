"""The arrays of NumPy, PyTorch and CuPy as the C API's arguments."""

import ctypes
import sys
from collections.abc import Sequence
from ctypes import c_int32, c_int64, c_uint8, c_uint16, c_uint64, c_void_p
from typing import Any, NamedTuple

import numpy as np

from ._device import Device, DeviceArray, as_device
from ._native import MAX_RANK, SCALAR, UNSHAPED, Argument, Error, Type

CUDA_KINDS = (2, 13)  # DLPack's device and managed memory.
TYPE_CODES = {0: "int{}", 1: "uint{}", 2: "float{}", 4: "bfloat{}", 6: "bool", 10: "float8_e4m3fn"}


class DLTensor(ctypes.Structure):
    _fields_ = [
        ("data", c_uint64),
        ("device_kind", c_int32),
        ("device_id", c_int32),
        ("rank", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", ctypes.POINTER(c_int64)),
        ("strides", ctypes.POINTER(c_int64)),
        ("offset", c_uint64),
    ]


capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Parameter(NamedTuple):
    name: str
    type: Type
    role: int
    rank: int

    def scalar(self, value: Any) -> Argument:
        kind = self.type
        try:
            if kind.name == "bf16":
                bits = int(np.array(value, np.float32).view(np.uint32))
                return Argument(
                    kind.number, SCALAR, value=0x7FFF if value != value else (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
                )
            held = np.array(value).astype(kind.carrier)
            if (
                held.ndim == 0
                and not isinstance(value, str)
                and (kind.carrier.startswith("float") or held.item() == value)
            ):
                return Argument(kind.number, SCALAR, value=int.from_bytes(held.tobytes(), "little"))
        except (TypeError, ValueError, OverflowError):
            pass
        raise Error(f"'{self.name}' is a scalar of {kind.name}, and got {value!r:.60}. Give a number that fits it")

    def tensor(self, value: Any) -> Argument:
        if isinstance(value, DeviceArray):
            argument = self._describe(value.dtype.name, value.shape, [])
            argument.buffer = value._handle.value
            return argument
        # The capsule is only read, so its destructor hands the memory back. Stream -1 asks for no synchronisation.
        capsule = (value.detach() if hasattr(value, "detach") else value).__dlpack__(stream=-1)
        t = DLTensor.from_address(capsule_pointer(capsule, b"dltensor"))
        dtype = TYPE_CODES.get(t.code, "an unknown type").format(t.bits)
        argument = self._describe(dtype, t.shape[: t.rank], t.strides[: t.rank] if t.strides else [])
        argument.value = t.data + t.offset
        return argument

    def _describe(self, dtype: str, shape: Sequence[int], strides: Sequence[int]) -> Argument:
        kind, shape, strides = self.type, list(shape), list(strides)
        if dtype not in (kind.dtype, kind.carrier) and not (self.rank == UNSHAPED and kind.name == "u8"):
            raise Error(f"'{self.name}' is {dtype}, but the kernel declares {kind.name}. Convert it to {kind.dtype}")
        if len(shape) > MAX_RANK:
            raise Error(f"'{self.name}' has {len(shape)} dimensions. Reshape it to at most {MAX_RANK}")
        if strides and not any(strides) and max(shape) > 1 and min(shape) > 0:
            raise Error(f"'{self.name}' repeats one element. Make it contiguous")
        if kind.block > 1:
            # The strides of an axis of size 1 and of an empty tensor mean nothing, and PyTorch exports them as 1.
            for axis in range(len(strides) - 1):
                if shape[axis] == 1 or 0 in shape:
                    strides[axis] = kind.size
            if not shape or any(n % kind.size for n in [shape[-1], *strides[:-1]]):
                raise Error(
                    f"'{self.name}' has shape {shape}. Give it rows of whole {kind.name} blocks of {kind.size} bytes"
                )
            shape[-1] = shape[-1] // kind.size * kind.block
            strides[:-1] = [n // kind.size * kind.block for n in strides[:-1]]
        return Argument(kind.number, len(shape), (c_int64 * MAX_RANK)(*shape), (c_int64 * MAX_RANK)(*strides))


class Place:
    """Where one call runs: the device and the stream of its tensors, and the library that makes its outputs."""

    def __init__(self, tensors: dict[str, Any], device: Device | str | None) -> None:
        self.library: Any = None
        self.stream = 0
        self.card = 0
        cards: dict[int, str] = {}
        for name, value in tensors.items():
            if isinstance(value, DeviceArray):
                device = device or value.device
            elif not isinstance(value, np.ndarray):
                kind, self.card = value.__dlpack_device__() if hasattr(value, "__dlpack_device__") else (0, 0)
                owner = next(
                    (n for n in ("torch", "cupy") if any(t.__module__.split(".")[0] == n for t in type(value).__mro__)),
                    None,
                )
                if kind not in CUDA_KINDS or not owner:
                    raise Error(
                        f"'{name}' is a {type(value).__name__} that is not on a card."
                        " Pass a NumPy array, or a PyTorch or CuPy one on a card"
                    )
                cards.setdefault(self.card, name)
                self.library = self.library or sys.modules[owner]
        if len(cards) > 1:
            raise Error(f"{' and '.join(map(repr, cards.values()))} are on different cards. Move them to one")
        self.device = as_device(f"cuda:{self.card}" if cards else device)
        if self.library:
            self.torch = self.library.__name__ == "torch"
            with self.current():
                cuda = self.library.cuda
                self.stream = cuda.current_stream().cuda_stream if self.torch else cuda.get_current_stream().ptr

    def current(self) -> Any:
        """A context in which the library uses the tensors' card."""
        return self.library.cuda.device(self.card) if self.torch else self.library.cuda.Device(self.card)

    def empty(self, shape: Sequence[int], kind: Type) -> Any:
        shape = (*shape[:-1], shape[-1] // kind.block * kind.size) if kind.block > 1 else tuple(shape)
        if not self.library:
            return DeviceArray(self.device, shape, kind.carrier)
        if self.torch:
            return self.library.empty(shape, dtype=getattr(self.library, kind.dtype), device=f"cuda:{self.card}")
        return self.library.empty(shape, kind.carrier)
