"""The C API of kgen.h, through ctypes."""

import ctypes
import enum
import weakref
from ctypes import c_char_p, c_int, c_int64, c_uint64, c_void_p
from pathlib import Path
from typing import Any, NamedTuple

INSTALL = Path(__file__).resolve().parent / "_install"
MAX_RANK = 8
SCALAR, UNSHAPED = -1, -2
INOUT, OUTPUT = 2, 3

library = ctypes.CDLL(str(INSTALL / "lib/libkgen.so"))
library.kgen_last_error.restype = c_char_p


class Status(enum.IntEnum):
    """The kind of an Error."""

    RUNTIME_UNAVAILABLE = 1
    INVALID_ARTIFACT = 2
    UNSUPPORTED_TARGET = 3
    INVALID_ARGUMENT = 4
    OUT_OF_MEMORY = 5
    LAUNCH_FAILED = 6
    DEVICE_LOST = 7
    INTERNAL_ERROR = 8


class Error(RuntimeError):
    """Any failure of kgen. The message names the cause and the fix."""

    def __init__(self, message: str, status: Status = Status.INVALID_ARGUMENT) -> None:
        super().__init__(message)
        self.status = status


class Argument(ctypes.Structure):
    _fields_ = [
        ("type", c_int),
        ("rank", c_int),
        ("shape", c_int64 * MAX_RANK),
        ("strides", c_int64 * MAX_RANK),
        ("buffer", c_void_p),
        ("value", c_uint64),
    ]


class LaunchOptions(ctypes.Structure):
    _fields_ = [
        ("workspace", c_void_p),
        ("workspace_bytes", c_uint64),
        ("dims", ctypes.POINTER(c_int64)),
        ("wait", c_void_p),
        ("signal", c_void_p),
    ]


class KernelInfo(ctypes.Structure):
    _fields_ = [("name", c_char_p), ("signature", c_char_p), ("parameter_count", c_int), ("dim_count", c_int)]


class ParameterInfo(ctypes.Structure):
    _fields_ = [("name", c_char_p), ("type", c_int), ("role", c_int), ("rank", c_int), ("strided", c_int)]


def call(function: str, *arguments: Any) -> None:
    """A plain int is passed as a C int; anything wider must come as a ctypes value."""
    if status := getattr(library, f"kgen_{function}")(*arguments):
        raise Error(library.kgen_last_error().decode(errors="replace"), Status(status))


class Handle(c_void_p):
    """Made by a C function whose last argument receives it, and released with this object."""

    def __init__(self, function: str, *arguments: Any) -> None:
        super().__init__()
        call(function, *arguments, ctypes.byref(self))
        weakref.finalize(self, library.kgen_release, c_void_p(self.value)).atexit = False


class Type(NamedTuple):
    number: int
    name: str
    block: int  # Elements that are stored together.
    size: int  # Of those, in bytes.

    @classmethod
    def of(cls, number: int) -> "Type":
        name, block, size = c_char_p(), c_int(), c_int()
        call("type_describe", number, ctypes.byref(name), ctypes.byref(block), ctypes.byref(size))
        return cls(number, (name.value or b"").decode(), block.value, size.value)

    @property
    def dtype(self) -> str:
        """As PyTorch calls it. Blocks travel as bytes."""
        special = {"bf16": "bfloat16", "f8e4m3": "float8_e4m3fn", "i1": "bool"}
        if self.block > 1 or self.name in special:
            return special.get(self.name, "uint8")
        return {"f": "float", "i": "int", "u": "uint"}[self.name[0]] + self.name[1:]

    @property
    def carrier(self) -> str:
        """The NumPy type that holds its bits."""
        return {"bfloat16": "uint16", "float8_e4m3fn": "uint8"}.get(self.dtype, self.dtype)
