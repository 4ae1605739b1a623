"""Bundles and their kernels."""

import contextlib
import os
from collections.abc import Iterator
from ctypes import byref, c_char_p, c_int, c_int64, c_size_t, c_uint64, c_void_p
from pathlib import Path
from typing import Any

import numpy as np

from ._device import Device, DeviceArray, upload
from ._native import (
    INOUT,
    OUTPUT,
    SCALAR,
    UNSHAPED,
    Argument,
    Error,
    Handle,
    KernelInfo,
    LaunchOptions,
    ParameterInfo,
    Type,
    call,
)
from ._tensors import Parameter, Place

BYTES = Parameter("workspace", Type.of(10), INOUT, UNSHAPED)


class Kernel:
    """Call it with its inputs, by position or by name. It returns its output, or a tuple of them.

    An output that is passed by name is written in place. Dimensions that the shapes do not settle are passed by name
    too; a CUDA kernel takes `grid`, `block` and `shared_bytes`. PyTorch and CuPy tensors are used where they are, on
    the current stream. NumPy arrays are copied in and out, and `kgen.upload` spares a weight those copies.
    """

    def __init__(self, bundle: Handle, index: int, device: Device | str | None) -> None:
        self._bundle, self._device = bundle, device
        info, parameter, dim = KernelInfo(), ParameterInfo(), c_char_p()
        call("bundle_kernel", bundle, index, byref(info))
        self.name: str = info.name.decode()
        self.signature: str = info.signature.decode()
        self._parameters: list[Parameter] = []
        self._dims: list[str] = []
        for i in range(info.parameter_count):
            call("bundle_parameter", bundle, index, i, byref(parameter))
            self._parameters.append(
                Parameter(parameter.name.decode(), Type.of(parameter.type), parameter.role, parameter.rank)
            )
        for i in range(info.dim_count):
            call("bundle_dim", bundle, index, i, byref(dim))
            self._dims.append((dim.value or b"").decode())

    def __repr__(self) -> str:
        return f"<kgen.Kernel {self.signature}>"

    def __call__(self, /, *positional: Any, **named: Any) -> Any:
        values, dims = self._bind(positional, named)
        tensors = {p.name: values[p.name] for p in self._parameters if p.rank != SCALAR and p.name in values}
        place = Place(tensors, self._device)
        hosts = {name: value for name, value in tensors.items() if isinstance(value, np.ndarray)}
        written = [p.name for p in self._parameters if p.role >= INOUT]
        for name, host in hosts.items():
            if name in written and not host.flags.writeable:
                raise Error(f"'{name}' is read-only, and kernel '{self.name}' writes it. Pass a copy")
            values[name] = upload(host, place.device)
        with place.current() if place.library else contextlib.nullcontext():
            self._launch(place, values, dims)
        if place.library and any(isinstance(value, DeviceArray) for value in values.values()):
            call("stream_synchronize", place.device._handle, c_void_p(place.stream))
        for name in written:
            if name in hosts:
                hosts[name][...] = values[name].numpy()
                values[name] = hosts[name]
            elif name not in tensors and not place.library:
                values[name] = values[name].numpy()
        outputs = tuple(values[p.name] for p in self._parameters if p.role == OUTPUT)
        return outputs[0] if len(outputs) == 1 else outputs or None

    def _bind(self, positional: tuple[Any, ...], named: dict[str, Any]) -> tuple[dict[str, Any], Any]:
        names = [p.name for p in self._parameters]
        if self._dims[:1] == ["grid_x"]:
            named.setdefault("shared_bytes", 0)
            for what in {"grid", "block"} & named.keys() - set(names):
                named |= zip(
                    [f"{what}_{axis}" for axis in "xyz"], [*np.atleast_1d(named.pop(what)), 1, 1], strict=False
                )
        dims = {name: named.pop(name) for name in self._dims if name in named}
        for name, size in dims.items():
            if not isinstance(size, int | np.integer) or not 0 <= size < 2**63:
                raise Error(f"the dimension {name} is {size!r}. Give a whole number that is not negative")
        values = dict(zip(names, positional, strict=False))
        problems = [f"takes no '{name}'" for name in named if name not in names]
        problems += [f"got '{name}' twice" for name in named if name in values]
        problems += [f"got {len(positional)} arguments"] * (len(positional) > len(names))
        values |= named
        problems += [f"needs '{p.name}'" for p in self._parameters if p.role != OUTPUT and p.name not in values]
        if problems:
            raise Error(f"kernel '{self.name}' {problems[0]}. Its signature is {self.signature}")
        return values, (c_int64 * len(self._dims))(*(dims.get(name, -1) for name in self._dims))

    def _launch(self, place: Place, values: dict[str, Any], dims: Any) -> None:
        kernel = Handle("kernel_load", self._bundle, place.device._handle, self.name.encode())
        inputs = [
            p.scalar(values[p.name]) if p.rank == SCALAR else p.tensor(values[p.name])
            for p in self._parameters
            if p.role != OUTPUT
        ]
        for p in self._parameters[len(inputs) :]:
            if p.name not in values:
                break
            inputs.append(p.tensor(values[p.name]))
        arguments = (Argument * len(self._parameters))(*inputs)
        call("kernel_infer", kernel, arguments, len(inputs), dims)
        for i, p in list(enumerate(self._parameters))[len(inputs) :]:
            if p.name not in values:
                values[p.name] = place.empty(arguments[i].shape[: p.rank], p.type)
            arguments[i] = p.tensor(values[p.name])

        options, size = LaunchOptions(dims=dims), c_uint64()
        call("kernel_workspace_bytes", kernel, dims, byref(size))
        if place.library and size.value:
            # The library's allocator knows its streams and its graphs.
            workspace = place.empty([size.value], BYTES.type)
            options.workspace, options.workspace_bytes = BYTES.tensor(workspace).value, size
        call("launch", kernel, c_void_p(place.stream), arguments, len(arguments), byref(options))


class Bundle:
    """Compiled kernels, as attributes or by `bundle["name"]`. Opening one starts no driver."""

    def __init__(self, data: bytes, device: Device | str | None = None) -> None:
        self._data = data
        handle, count = Handle("bundle_from_memory", data, c_size_t(len(data))), c_int()
        call("bundle_kernel_count", handle, byref(count))
        self._kernels = {kernel.name: kernel for kernel in (Kernel(handle, i, device) for i in range(count.value))}

    def save(self, path: str | os.PathLike[str]) -> None:
        partial = Path(f"{os.fspath(path)}.{os.getpid()}.tmp")
        try:
            partial.write_bytes(self._data)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)

    def __iter__(self) -> Iterator[str]:
        return iter(self._kernels)

    def __getitem__(self, name: str) -> Kernel:
        if name not in self._kernels:
            raise KeyError(f"the bundle has no kernel '{name}'; it has {', '.join(self)}")
        return self._kernels[name]

    def __getattr__(self, name: str) -> Kernel:
        if name not in self.__dict__.get("_kernels", {}):
            raise AttributeError(
                f"the bundle has no kernel '{name}'; it has {', '.join(self.__dict__.get('_kernels', {}))}"
            )
        return self._kernels[name]


def load(path: str | os.PathLike[str], device: Device | str | None = None) -> Bundle:
    """Opens a .kgb file. Calls on NumPy arrays run on `device`."""
    try:
        return Bundle(Path(path).read_bytes(), device)
    except Error as error:
        raise Error(f"{os.fspath(path)}: {error}", error.status) from None
