"""GEMM and attention beside cuBLAS, cuDNN and FlashAttention-2: one process, the same inputs, the same timer.

Needs PyTorch and the kgen Python package. Errors are normalised squared errors against f64, on a sample of the rows.
"""

import argparse
import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import kgen
import torch
import torch.nn.functional as F
from chart import draw
from harness import print_table
from synth_blocks import random_matrix
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch_blocks import dequantise
from torch_peers import LLAMA_8B, copies_of, microseconds, normal

Row = dict[str, Any]
DENSE = [(1024,) * 3, (2048,) * 3, (4096,) * 3, (8192,) * 3, (512, 14336, 4096), (4096, 4096, 14336)]
# Each kind's operands, its result and its precision.
KINDS = {
    "f16": (torch.half, "f16", "f16", "exact"),
    "bf16": (torch.bfloat16, "bf16", "bf16", "exact"),
    "fp8": (torch.float8_e4m3fn, "f8e4m3", "bf16", "fast"),
    "tf32": (torch.float, "f32", "f32", "fast"),
    "f32": (torch.float, "f32", "f32", "exact"),
}
# Microseconds of llama.cpp on an H100, for each of LLAMA_8B. docs/benchmarks.md has the method.
LLAMA_CPP: dict[tuple[str, int], list[float]] = {
    ("q4_k", 16): [17.3, 21.3, 38.9, 39.7],
    ("q4_k", 32): [20.9, 26.8, 49.3, 49.8],
    ("q4_k", 64): [29.1, 36.7, 68.8, 69.1],
    ("q4_k", 512): [99, 176, 361, 335],
    ("q4_k", 4096): [765, 1132, 2588, 2614],
    ("q6_k", 512): [119, 215, 437, 411],
    ("q6_k", 4096): [957, 1421, 3271, 3225],
}
# Sequences, queries, keys and the causal mask.
ATTENTION = [(1, 512, 512, True), (1, 4096, 4096, True), (1, 16384, 16384, True), (4, 4096, 4096, False)] + [
    (b, 1, t, False) for b, t in ((1, 512), (1, 4096), (1, 16384), (32, 1024), (32, 4096))
]


def error(got: torch.Tensor, wanted: torch.Tensor) -> float:
    return float(((got.double() - wanted) ** 2).sum() / (wanted**2).sum())


def race(calls: list[Callable[[int], object]], copies: int) -> list[float]:
    """Forwards and then backwards, so that none always meets a warmer card."""
    times = [microseconds(call, copies) for call in calls + calls[::-1]]
    return [(times[i] + times[-1 - i]) / 2 for i in range(len(calls))]


def compile_all(bodies: list[str], flags: list[str]) -> list[kgen.Kernel]:
    bundle = kgen.compile("\n".join(f"kernel k{i}{body}" for i, body in enumerate(bodies)), flags=flags)
    return [bundle[f"k{i}"] for i in range(len(bodies))]


def linear(x: str, w: str, y: str, precision: str, m: int, n: int, k: int) -> str:
    product = f"linear(x, w, precision = {precision})"
    return f"(x: {x}[{m}, {k}], const w: {w}[{n}, {k}]) -> (y: {y}[{m}, {n}]) {{ y = {product} }}"


def dense_case(kernel: kgen.Kernel, kind: str, m: int, n: int, k: int) -> Row:
    dtype = KINDS[kind][0]
    torch.backends.cuda.matmul.allow_tf32 = kind == "tf32"
    x, one = normal(dtype, m, k), torch.ones((), device="cuda")
    ws = [normal(dtype, n, k) for _ in range(copies_of(n * k * dtype.itemsize))]

    def peer(i: int) -> torch.Tensor:
        return (
            torch._scaled_mm(x, ws[i].t(), one, one, out_dtype=torch.bfloat16) if kind == "fp8" else F.linear(x, ws[i])
        )

    wanted = x[::37].double() @ ws[0].double().t()
    ours, theirs = race([lambda i: kernel(x, ws[i]), peer], len(ws))
    errors = [error(y[::37], wanted) for y in (kernel(x, ws[0]), peer(0))]
    return {
        "work": f"{kind} GEMM",
        "shape": f"{m} × {n} × {k}",
        "kgen": ours,
        "peer": theirs,
        "other": "",
        "errors": errors,
    }


def dense(flags: list[str]) -> list[Row]:
    cases = [(kind, *shape) for kind in KINDS for shape in DENSE]
    bodies = [linear(KINDS[kind][1], *KINDS[kind][1:], m, n, k) for kind, m, n, k in cases]
    return [dense_case(kernel, *case) for kernel, case in zip(compile_all(bodies, flags), cases, strict=True)]


def blocks_case(kernel: kgen.Kernel, kind: str, m: int, n: int, k: int) -> Row:
    w = torch.from_numpy(random_matrix(kind, n, k)).cuda()
    x, decoded = normal(torch.half, m, k), dequantise(kind, w)
    ws = [w.clone() for _ in range(copies_of(w.numel()))]
    halves = [decoded.half() for _ in range(copies_of(2 * n * k))]
    ours, theirs = race([lambda i: kernel(x, ws[i]), lambda i: F.linear(x, halves[i % len(halves)])], len(ws))
    wanted = x[::7].double() @ decoded.double().t()
    errors = [error(kernel(x, w)[::7], wanted), error(F.linear(x, halves[0])[::7], wanted)]
    other = LLAMA_CPP[kind, m][LLAMA_8B.index((n, k))]
    return {
        "work": f"{kind} GEMM, M = {m}",
        "shape": f"{n} × {k}",
        "kgen": ours,
        "peer": theirs,
        "other": other,
        "errors": errors,
    }


def blocks(flags: list[str]) -> list[Row]:
    cases = [(kind, m, n, k) for kind, m in LLAMA_CPP for n, k in LLAMA_8B]
    bodies = [linear("f16", kind, "f16", "fast", m, n, k) for kind, m, n, k in cases]
    return [blocks_case(kernel, *case) for kernel, case in zip(compile_all(bodies, flags), cases, strict=True)]


def attention_case(kernel: kgen.Kernel, b: int, s: int, t: int, causal: bool) -> Row:
    q = normal(torch.half, b, s, 32, 128)
    kvs = [[normal(torch.half, b, t, 8, 128) for _ in "kv"] for _ in range(copies_of(b * t * 4096) if s == 1 else 2)]

    def peer(backend: SDPBackend, i: int) -> torch.Tensor:
        with sdpa_kernel(backend):
            heads_first = (x.transpose(1, 2) for x in (q, *kvs[i]))
            return F.scaled_dot_product_attention(*heads_first, is_causal=causal, enable_gqa=True).transpose(1, 2)

    cudnn, flash = partial(peer, SDPBackend.CUDNN_ATTENTION), partial(peer, SDPBackend.FLASH_ATTENTION)
    ours, theirs = race([lambda i: kernel(q, *kvs[i]), cudnn], len(kvs))
    rows = torch.arange(0, s, 13, device="cuda")
    scores = torch.einsum("bshd,btd->bsht", q[:, rows, :4].double(), kvs[0][0][:, :, 0].double()) / 128**0.5
    if causal:
        scores.masked_fill_(torch.arange(t, device="cuda") > rows[:, None, None], -torch.inf)
    wanted = torch.einsum("bsht,btd->bshd", scores.softmax(-1), kvs[0][1][:, :, 0].double())
    errors = [error(y[:, rows, :4], wanted) for y in (kernel(q, *kvs[0]), cudnn(0))]
    work, shape = "decode attention" if s == 1 else "prefill attention", f"{b} × {t}" + ", causal" * causal
    return {
        "work": work,
        "shape": shape,
        "kgen": ours,
        "peer": theirs,
        "other": microseconds(flash, len(kvs)),
        "errors": errors,
    }


def attention(flags: list[str]) -> list[Row]:
    bodies = [
        f"(q: f16[{b}, {s}, 32, 128], k: f16[{b}, {t}, 8, 128], v: f16[{b}, {t}, 8, 128])"
        f" -> (y: f16[{b}, {s}, 32, 128]) {{ y = attention(q, k, v, causal = {str(causal).lower()}) }}"
        for b, s, t, causal in ATTENTION
    ]
    return [attention_case(kernel, *case) for kernel, case in zip(compile_all(bodies, flags), ATTENTION, strict=True)]


PARTS = {"dense": dense, "blocks": blocks, "attention": attention}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=PARTS, action="append")
    parser.add_argument("--schedule", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--chart", type=Path, default=Path(__file__).parent.parent / "docs/tensor-cores.svg")
    parser.add_argument("--json", type=Path, help="also write the rows here")
    args = parser.parse_args()
    print(torch.cuda.get_device_name(), "PyTorch", torch.__version__, "cuDNN", torch.backends.cudnn.version())
    rows = [row for part in args.only or PARTS for row in PARTS[part]([f"--schedule={pin}" for pin in args.schedule])]
    print_table(
        [
            "work",
            "shape",
            "kgen, µs",
            "cuBLAS or cuDNN, µs",
            "speed-up",
            "llama.cpp or FlashAttention-2, µs",
            "error, kgen / peer",
        ],
        [
            [
                r["work"],
                r["shape"],
                r["kgen"],
                r["peer"],
                r["peer"] / r["kgen"],
                r["other"],
                "{:.1e} / {:.1e}".format(*r["errors"]),
            ]
            for r in rows
        ],
    )
    means = {
        w: geometric_mean(r["peer"] / r["kgen"] for r in rows if r["work"] == w)
        for w in dict.fromkeys(r["work"] for r in rows)
    }
    print("Geometric means:", "; ".join(f"{work} {mean:.2f}" for work, mean in means.items()))
    if args.json:
        args.json.write_text(json.dumps(rows))
    if not args.only:
        draw(args.chart, "Speed on an H100, where cuBLAS or cuDNN is 1 (geometric means)", means)


if __name__ == "__main__":
    main()
