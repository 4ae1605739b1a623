"""The peers of compile_time.py. Only Triton's compile step is timed, with an empty cache and after a warm-up."""

import os
import tempfile
import time
from statistics import median

import torch
import triton
import triton.language as tl


@triton.jit  # type: ignore[untyped-decorator]
def rmsnorm(x: tl.tensor, g: tl.tensor, y: tl.tensor, n: tl.constexpr, serial: tl.constexpr) -> None:
    columns = tl.arange(0, n)
    at = tl.program_id(0) * n + columns
    row = tl.load(x + at).to(tl.float32)
    tl.store(y + at, (row * tl.rsqrt(tl.sum(row * row) / n + 1e-5) * tl.load(g + columns)).to(tl.float16))


@triton.jit  # type: ignore[untyped-decorator]
def gemm(a: tl.tensor, b: tl.tensor, c: tl.tensor, n: tl.constexpr, serial: tl.constexpr) -> None:
    rows = tl.program_id(0) * 128 + tl.arange(0, 128)[:, None]
    columns = tl.program_id(1) * 256 + tl.arange(0, 256)[None, :]
    step = tl.arange(0, 64)
    total = tl.zeros((128, 256), tl.float32)
    for k in range(0, n, 64):
        total = tl.dot(tl.load(a + rows * n + k + step[None, :]), tl.load(b + columns * n + k + step[:, None]), total)
    tl.store(c + rows * n + columns, total.to(tl.float16))


def compile_seconds(name: str) -> float:
    tensors = [torch.empty(16, device="cuda", dtype=torch.half) for _ in range(3)]
    kernel, warps = (gemm, 8) if name == "GEMM" else (rmsnorm, 4)
    times = []
    for serial in range(6):
        with tempfile.TemporaryDirectory() as folder:
            os.environ["TRITON_CACHE_DIR"] = folder
            start = time.perf_counter()
            kernel.warmup(*tensors, 4096, serial, grid=(1,), num_warps=warps)
            times.append(time.perf_counter() - start)
    return median(times[1:])
