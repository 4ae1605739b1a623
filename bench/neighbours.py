"""Shapes just beside the usual ones, where a schedule could fall off a cliff. Each is timed beside PyTorch.

Needs PyTorch and the kgen Python package. Errors are normalised squared errors against f64.
"""

import argparse
from collections.abc import Callable
from typing import NamedTuple

import kgen
import torch
import torch.nn.functional as F
from harness import print_table
from sweep import linear
from tensor_cores import compile_all, error, race
from torch_peers import copies_of, normal


class Case(NamedTuple):
    name: str
    source: str
    dtype: torch.dtype
    shapes: list[tuple[int, ...]]  # All but the first input are rotated, or the first if it is alone.
    peers: list[Callable[..., torch.Tensor]]  # The fastest counts. The last also takes f64.


def dense(m: int, n: int, k: int) -> Case:
    return Case(f"bf16 linear, {m} × {n} × {k}", linear(m, n, k), torch.bfloat16, [(m, k), (n, k)], [F.linear])


def skinny(m: int, n: int, k: int) -> Case:
    source = f"(x: f32[{m}, {k}], const w: f32[{k}, {n}]) -> (y: f32[{m}, {n}]) {{ y = matmul(x, w) }}"
    return Case(f"f32 matmul, {m} × {n} × {k}", source, torch.float, [(m, k), (k, n)], [torch.matmul])


def attend(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    heads_first = (x.transpose(1, 2) for x in (q, k, v))
    return F.scaled_dot_product_attention(*heads_first, enable_gqa=True).transpose(1, 2)


def attend_by_groups(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    """A group's query heads are the queries of one head, which spares kernels without groups a copy of the keys."""
    grouped = q.reshape(len(q), k.shape[2], -1, q.shape[-1])
    return F.scaled_dot_product_attention(grouped, k.transpose(1, 2), v.transpose(1, 2)).reshape(q.shape)


def decode(batch: int, keys: int, heads: int, groups: int, size: int) -> Case:
    q, cache = (batch, 1, heads, size), (batch, keys, groups, size)
    inputs = f"q: f16{list(q)}, k: f16{list(cache)}, v: f16{list(cache)}"
    source = f"({inputs}) -> (y: f16{list(q)}) {{ y = attention(q, k, v) }}"
    name = f"decode attention, {batch} × {keys}, {heads} / {groups} heads of {size}"
    return Case(name, source, torch.half, [q, cache, cache], [attend] * (size <= 256) + [attend_by_groups])


def softmax(kind: str, rows: int, columns: int) -> Case:
    source = f"(x: {kind}[{rows}, {columns}]) -> (y: {kind}[{rows}, {columns}]) {{ y = softmax(x) }}"
    dtype = torch.half if kind == "f16" else torch.float
    return Case(f"{kind} softmax, {rows} × {columns}", source, dtype, [(rows, columns)], [lambda x: x.softmax(-1)])


CASES = [
    *(dense(m, 2880, 4096) for m in (100, 200, 300, 400)),
    dense(200, 14336, 4096),
    dense(3000, 768, 3072),
    dense(768, 6144, 4096),
    *(skinny(m, 4096, 4096) for m in (16, 32, 64, 128)),
    skinny(64, 1024, 8192),
    *(decode(batch, keys, 16, 8, 256) for batch, keys in ((1, 4096), (8, 2048), (32, 4096))),
    decode(16, 4096, 8, 1, 256),
    *(decode(batch, keys, 16, 2, 512) for batch, keys in ((1, 4096), (32, 4096))),
    softmax("f16", 262144, 77),
    softmax("f32", 262144, 77),
    softmax("f16", 16384, 77),
    softmax("f16", 131072, 197),
    softmax("f16", 524288, 33),
]


def measure(case: Case, kernel: kgen.Kernel) -> list[object]:
    kept = [normal(case.dtype, *case.shapes[0])] if len(case.shapes) > 1 else []
    rotated = case.shapes[len(kept) :]
    size = sum(torch.Size(shape).numel() for shape in rotated) * case.dtype.itemsize
    inputs = [kept + [normal(case.dtype, *shape) for shape in rotated] for _ in range(copies_of(size))]

    def on_copies(function: Callable[..., torch.Tensor]) -> Callable[[int], object]:
        return lambda i: function(*inputs[i])

    ours, *theirs = race([on_copies(kernel), *map(on_copies, case.peers)], len(inputs))
    wanted = case.peers[-1](*(x.double() for x in inputs[0]))
    errors = (error(function(*inputs[0]), wanted) for function in (kernel, case.peers[0]))
    return [case.name, ours, min(theirs), min(theirs) / ours, "{:.1e} / {:.1e}".format(*errors)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="the cases whose names hold this")
    parser.add_argument("--schedule", action="append", default=[], metavar="KEY=VALUE")
    args = parser.parse_args()
    cases = [case for case in CASES if args.only in case.name]
    kernels = compile_all([case.source for case in cases], [f"--schedule={pin}" for pin in args.schedule])
    print(torch.cuda.get_device_name(), "PyTorch", torch.__version__)
    rows = [measure(case, kernel) for case, kernel in zip(cases, kernels, strict=True)]
    print_table(["work", "kgen, µs", "PyTorch, µs", "speed-up", "error, kgen / peer"], rows)


if __name__ == "__main__":
    main()
