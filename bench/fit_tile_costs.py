"""Fits the constants of compiler/schedules/gemm/wgmma_cost.cpp to the times of tile_times.py. Needs SciPy.

The formula here is that file's, which explains it, less its two corrections.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import numpy as np
from scipy.optimize import least_squares

SMS = 132
START = {
    "kLaunch": 2.0,
    "kClusterLaunch": 0.3,
    "kStepOfAProduct": 1.1e-3,
    "kStepOfAnOperandRow": 5e-4,
    "kStepOfACopiedRow": 9e-4,
    "kStageLatency": 0.8,
    "kStepOfASharedRow": 5e-4,
    "kPerResult": 5e-5,
    "kPerSwappedResult": 1e-4,
    "kPerPaddedProduct": 1e-9,
    "kPerL2Byte": 3e-8,
    "kPerByte": 3.2e-7,
    "kPerSharedWeightByte": 2.5e-7,
    "kReduce": 1.0,
    "kPerPartialSum": 2e-6,
}


def smooth_max(*terms: Any) -> Any:
    return sum(term**4 for term in terms) ** (1 / 4)


def estimate(c: dict[str, float], d: dict[str, Any]) -> Any:
    tokens, columns, cluster = d["tokens"], d["outputs"], d["cluster"]
    tokens_apart, columns_apart = np.where(d["share"], 1, cluster), np.where(d["share"], cluster, 1)
    down, across = np.ceil(d["m"] / tokens / tokens_apart), np.ceil(d["n"] / columns / columns_apart)
    tiles, wave, steps = down * across, SMS // cluster, np.ceil(d["k"] / 64)
    height = np.minimum(down, np.maximum(16 // tokens_apart, np.ceil(wave // 2 / across)))
    last_wave = (tiles - 1) % wave + 1
    thin = np.minimum(np.ceil(last_wave / height), across) * height
    parts = np.where(d["tail"] * (last_wave <= thin), np.clip(np.minimum(wave // thin, steps // 4), 1, 32), 1)

    slabs, width = np.where(d["swap"], columns, tokens) / 64, np.where(d["swap"], tokens, columns)
    stages = np.minimum(
        (227 - np.where(d["swap"], 1, np.where(slabs == 3, 25, 16 * slabs + 1))) * 8 // (tokens + columns), 8
    )
    shared_rows = np.where(d["share"], tokens, columns) * (cluster - 1)
    step = smooth_max(
        c["kStepOfAProduct"] * slabs * width,
        c["kStepOfAnOperandRow"] * slabs * (64 + width),
        c["kStepOfACopiedRow"] * (tokens + columns) + c["kStepOfASharedRow"] * shared_rows,
        c["kStageLatency"] / (stages - 1),
    )
    ending = np.where(d["swap"], c["kPerSwappedResult"], c["kPerResult"]) * tokens * columns
    waves = np.ceil(tiles / wave)
    longest = waves * ending + ((waves - 1) * steps + np.ceil(steps / parts)) * step

    saves = (waves > 1) | (tokens * columns < 128 * 224)
    copied_rows = np.where(saves, tokens / columns_apart + columns / tokens_apart, tokens + columns)
    copied = tiles * cluster * copied_rows * steps * 128
    padded = tiles * cluster * tokens * columns * d["k"]
    energy = c["kPerPaddedProduct"] * padded + c["kPerL2Byte"] * copied
    weights = 2 * d["n"] * d["k"]
    memory = c["kPerByte"] * (weights + 2 * d["m"] * (d["n"] + d["k"])) + c["kPerSharedWeightByte"] * weights * (
        down > 1
    )
    sums = parts * np.minimum(thin * cluster * tokens * columns, d["m"] * d["n"])
    adding = (parts > 1) * (c["kReduce"] + c["kPerPartialSum"] * sums)
    return c["kLaunch"] + c["kClusterLaunch"] * (cluster - 1) + smooth_max(longest, energy, memory) + adding


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("times", type=Path, nargs="+")
    rows = [row for path in parser.parse_args().times for row in json.loads(path.read_text())]
    data = {key: np.array([row[key] for row in rows], float) for key in rows[0]}
    _, shape = np.unique(np.stack([data[axis] for axis in "mnk"], 1), axis=0, return_inverse=True)
    members = [np.flatnonzero(shape == number) for number in range(shape.max() + 1)]
    best = np.array([data["us"][own].min() for own in members])
    # Only the tiles that come near the best of their shape have to be ranked well.
    weights = (best[shape] / data["us"]) ** 2

    def constants(logarithms: Any) -> dict[str, float]:
        return dict(zip(START, np.exp(logarithms), strict=True))

    def misses(logarithms: Any) -> Any:
        return weights * np.log(estimate(constants(logarithms), data) / data["us"])

    fitted = constants(least_squares(misses, np.log(list(START.values())), loss="soft_l1", f_scale=0.05).x)
    for name, value in fitted.items():
        print(f"constexpr double {name} = {value:.3g};")
    times = estimate(fitted, data)
    losses = np.array([data["us"][own[times[own].argmin()]] for own in members]) / best - 1
    print(f"The median miss is {np.median(np.abs(times / data['us'] - 1)):.1%}.")
    print(f"The chosen tile is slower than the best by {losses.mean():.1%} on average, and {losses.max():.1%} at most.")


if __name__ == "__main__":
    main()
