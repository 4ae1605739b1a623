"""Times every tile of the dense wgmma GEMM on a grid of shapes, for fit_tile_costs.py. Needs PyTorch and kgen."""

import argparse
import itertools
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import kgen
import torch
from sweep import linear
from tensor_cores import compile_all
from torch_peers import microseconds, normal

SIZES = [(576, 1024), (768, 3072), (1088, 12288), (2880, 4096), (4352, 640), (6144, 4096), (9536, 1728), (20480, 6400)]
TOKENS = [12, 40, 100, 200, 300, 520, 1100, 3000]
SMS = 132
MOST_PRODUCTS = 1.5e11
ROTATED_BYTES = 120e6


class Tile(NamedTuple):
    swap: int
    tokens: int
    outputs: int
    tail: int
    cluster: int
    share: int

    def suits(self, m: int, n: int) -> bool:
        """Leaves out the tiles that could not win, and those for which a split changes nothing."""
        tokens = self.tokens * (1 if self.share else self.cluster)
        down, across = -(-m // tokens), -(-n // (self.outputs * (self.cluster if self.share else 1)))
        shared, other = (self.tokens, self.outputs) if self.share else (self.outputs, self.tokens)
        if self.cluster > 1 and shared < 0.7 * other:
            return False
        blocks = down * across * self.cluster
        if self.tail and (blocks - 1) % SMS >= SMS // 2:
            return False
        if blocks > 3 * SMS and self.tokens * self.outputs < 128 * 96 and down > 1:
            return False
        return down * tokens < max(1.5 * m, 65) and (self.tokens >= 48 or down <= 4)


TILES = [
    Tile(*shape, tail, cluster, share)
    for shape in (
        *itertools.product([0], (64, 128), (48, 64, 96, 128, 144, 192, 256)),
        *itertools.product([1], (16, 48, 112, 160, 208), (64, 128)),
        *itertools.product([1], (16, 48, 112), [256]),
        *itertools.product([0], [192], (96, 144, 192)),
        *itertools.product([1], (112, 176), [192]),
    )
    for tail in (0, 1)
    for cluster, share in ((1, 0), (2, 0), (2, 1))
]


def compile_tile(tile: Tile) -> list[kgen.Kernel]:
    pins = [f"--schedule=gemm.{key}={value}" for key, value in tile._asdict().items()]
    return compile_all([linear("M", n, k).replace(" {", " where M >= 9 {") for n, k in SIZES], pins)


def time_call(kernel: kgen.Kernel, x: torch.Tensor, ws: list[torch.Tensor]) -> float:
    return microseconds(lambda i: kernel(x, ws[i]), len(ws))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    args = parser.parse_args()
    with ThreadPoolExecutor() as pool:
        kernels = list(pool.map(compile_tile, TILES))
    rows = []
    for size, (n, k) in enumerate(SIZES):
        ws = [normal(torch.bfloat16, n, k) for _ in range(min(max(round(ROTATED_BYTES / (2 * n * k)), 2), 24))]
        for m in (m for m in TOKENS if m * n * k <= MOST_PRODUCTS):
            x = normal(torch.bfloat16, m, k)
            for tile, compiled in zip(TILES, kernels, strict=True):
                if tile.suits(m, n):
                    rows.append({"m": m, "n": n, "k": k, **tile._asdict(), "us": time_call(compiled[size], x, ws)})
        args.out.write_text(json.dumps(rows))


if __name__ == "__main__":
    main()
