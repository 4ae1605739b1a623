"""Dense bf16 `linear` on seeded random shapes, with M fixed and with M open, beside cuBLAS in the same process.

M is log-uniform from 1 to 8,192. N and K are log-uniform multiples of 64 from 512 to 32,768. Needs PyTorch and the kgen
Python package. The defaults were tuned on seeds 0 and 1, so report another.
"""

import argparse
import json
import math
import random
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

import kgen
import torch
import torch.nn.functional as F
from harness import print_table
from tensor_cores import compile_all, error, race
from torch_peers import copies_of, normal


class Shape(NamedTuple):
    m: int
    n: int
    k: int


class Result(NamedTuple):
    shape: Shape
    fixed: float
    open: float
    cublas: float


def random_shapes(seed: int, count: int) -> list[Shape]:
    generator = random.Random(seed)

    def draw(lowest: int, highest: int, multiple: int) -> int:
        return round(math.exp(generator.uniform(math.log(lowest), math.log(highest))) / multiple) * multiple

    return [Shape(draw(1, 8192, 1), draw(512, 32768, 64), draw(512, 32768, 64)) for _ in range(count)]


def linear(m: int | str, n: int, k: int) -> str:
    return f"(x: bf16[{m}, {k}], const w: bf16[{n}, {k}]) -> (y: bf16[{m}, {n}]) {{ y = linear(x, w) }}"


def measure(shape: Shape, fixed: kgen.Kernel, with_open_m: kgen.Kernel) -> Result:
    x = normal(torch.bfloat16, shape.m, shape.k)
    ws = [normal(torch.bfloat16, shape.n, shape.k) for _ in range(copies_of(2 * shape.n * shape.k))]
    wanted = x[::37].double() @ ws[0].double().t()
    bound = 2 * error(F.linear(x, ws[0])[::37], wanted)
    for kernel in (fixed, with_open_m):
        if not error(kernel(x, ws[0])[::37], wanted) <= bound:
            raise SystemExit(f"{kernel.signature} errs by more than twice what cuBLAS does at M = {shape.m}")
    calls = [lambda i: fixed(x, ws[i]), lambda i: with_open_m(x, ws[i]), lambda i: F.linear(x, ws[i])]
    return Result(shape, *race(calls, len(ws)))


def summary(name: str, results: list[Result]) -> list[object]:
    row: list[object] = [name, len(results)]
    for times in ([r.fixed for r in results], [r.open for r in results]):
        speeds = [r.cublas / time for r, time in zip(results, times, strict=True)]
        row += [geometric_mean(speeds), min(speeds)]
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=2)
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--schedule", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--json", type=Path, help="also write every shape's times here")
    args = parser.parse_args()
    flags = [f"--schedule={pin}" for pin in args.schedule]
    shapes = random_shapes(args.seed, args.count)
    fixed = compile_all([linear(*shape) for shape in shapes], flags)
    with_open_m = compile_all([linear("M", shape.n, shape.k) for shape in shapes], flags)
    results = [measure(*case) for case in zip(shapes, fixed, with_open_m, strict=True)]
    if args.json:
        args.json.write_text(json.dumps(results))

    print(f"{torch.cuda.get_device_name()}, seed {args.seed}. Speeds beside cuBLAS:")
    rows = [summary("all", results)]
    for lowest, highest in ((1, 8), (9, 128), (129, 1024), (1025, 8192)):
        if within := [r for r in results if lowest <= r.shape.m <= highest]:
            rows.append(summary(f"{lowest:,} to {highest:,}", within))
    print_table(["M", "shapes", "fixed: geometric mean", "lowest", "open: geometric mean", "lowest"], rows)
    slowest = sorted(results, key=lambda r: r.cublas / max(r.fixed, r.open))[:8]
    print_table(
        ["M × N × K", "fixed, µs", "open, µs", "cuBLAS, µs"], [[" × ".join(map(str, r.shape)), *r[1:]] for r in slowest]
    )


if __name__ == "__main__":
    main()
