"""How near the default schedules come to the best that `kgen tune` finds, on shapes that no other benchmark has."""

import tempfile
from pathlib import Path

from harness import print_table, run_on_source

# Activations, weights, M, N and K.
PRODUCTS = [
    ("f16", "f16", 3000, 5120, 2560),
    ("bf16", "bf16", 384, 3584, 3584),
    ("f16", "f16", 48, 2048, 8192),
    ("f8e4m3", "f8e4m3", 1536, 2304, 7168),
    ("f16", "q4_k", 24, 5120, 5120),
    ("f16", "q5_k", 300, 9728, 2560),
    ("f16", "q8_0", 100, 3072, 3072),
    ("f32", "q4_k", 1, 9728, 2560),
    ("f32", "q4_0", 4, 5120, 13824),
]
# Sequences, queries, keys, query heads, key heads and the head size.
ATTENTION = [(2, 1500, 1500, 28, 4, 128), (3, 900, 900, 16, 16, 64), (6, 1, 3000, 16, 8, 128)]


def sources() -> dict[str, str]:
    products = {
        f"{w} linear, {m} × {n} × {k}": f"kernel k(x: {x}[{m}, {k}], const w: {w}[{n}, {k}])"
        f" -> (y: {'f32' if x == 'f32' else 'bf16'}[{m}, {n}]) {{ y = linear(x, w) }}"
        for x, w, m, n, k in PRODUCTS
    }
    return products | {
        f"attention, {b} × {s} × {t}, {h}/{g} heads of {d}": f"kernel k(q: f16[{b}, {s}, {h}, {d}],"
        f" k: f16[{b}, {t}, {g}, {d}], v: f16[{b}, {t}, {g}, {d}]) -> (y: f16[{b}, {s}, {h}, {d}])"
        " { y = attention(q, k, v) }"
        for b, s, t, h, g, d in ATTENTION
    }


def main() -> None:
    rows = []
    for name, source in sources().items():
        with tempfile.TemporaryDirectory() as folder:
            report = run_on_source("tune", source, "-o", str(Path(folder, "tuning.json")))
        candidates = report["kernels"][0]["candidates"]
        best = min(candidates, key=lambda candidate: candidate["microseconds"])
        default, fastest = candidates[0]["microseconds"], best["microseconds"]
        pins = " ".join(f"{key}={value}" for key, value in best["schedule"].items())
        rows.append([name, len(candidates), default, fastest, f"{default / fastest - 1:.0%}", pins])
    print_table(["kernel", "candidates", "default, µs", "best, µs", "behind by", "the best"], rows)


if __name__ == "__main__":
    main()
