"""Runs the `kgen` program that comes with this package."""

import os
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path

from ._device import Device
from ._kernel import Bundle
from ._native import INSTALL, Error, Status

PROGRAM = INSTALL / "bin/kgen"
NO_DEVICE = 3


def compile(
    source: str | os.PathLike[str],
    target: str | Sequence[str] = "native",
    *,
    defines: Mapping[str, int | str] | None = None,
    device: Device | str | None = None,
    flags: Sequence[str] = (),
) -> Bundle:
    """Compiles .kg or CUDA source text, or the file at a path. `flags` go to `kgen compile`.

    `device` is the one that "native" stands for, and where calls on NumPy arrays run.
    """
    name = device.name if isinstance(device, Device) else device
    options = [f"--target={target if isinstance(target, str) else ','.join(target)}", *flags]
    options += [f"--define={key}={value}" for key, value in (defines or {}).items()]
    options += [f"--device={name}"] if name else []
    with tempfile.TemporaryDirectory() as folder:
        if isinstance(source, str) and not (source.lower().endswith((".kg", ".cu")) and "{" not in source):
            path = Path(folder, "source.cu" if "__global__" in source else "source.kg")
            path.write_text(source, encoding="utf-8")
        else:
            path = Path(source).absolute()
        output = Path(folder, "kernels.kgb")
        result = subprocess.run([PROGRAM, "compile", path, "-o", output, *options], capture_output=True, check=False)
        log = result.stderr.decode(errors="replace").replace(folder + os.sep, "").strip()
        if result.returncode:
            raise Error(log, Status.RUNTIME_UNAVAILABLE if result.returncode == NO_DEVICE else Status.INVALID_ARGUMENT)
        if log:
            warnings.warn(log, stacklevel=2)
        return Bundle(output.read_bytes(), device)


def main() -> None:
    os.execv(PROGRAM, [str(PROGRAM), *sys.argv[1:]])


def infer() -> None:
    program = PROGRAM.with_name("kgen-infer")
    os.execv(program, [str(program), *sys.argv[1:]])
