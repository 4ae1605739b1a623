"""GEMV on Llama-3-8B's shapes, and RMSNorm, beside a read-only kernel and a copy. Extra flags go to `kgen bench`."""

import sys

from harness import bench, print_table

SHAPES = [(4096, 4096), (6144, 4096), (14336, 4096), (4096, 14336), (128256, 4096)]
# Microseconds at M = 1 on an H100: llama.cpp for the block formats, cuBLAS for f16. docs/benchmarks.md has the method.
PEERS: dict[str, list[float | None]] = {
    "q4_k": [7.7, 9.8, 19.1, 17.9, 150],
    "q6_k": [11.1, 14.8, 30.4, 29.2, 249],
    "q8_0": [8.9, 11.9, 24.0, 26.0, 192],
    "mxfp4": [None] * len(SHAPES),
    "f16": [16.3, 22.1, 41.2, 44.9, None],
}
PEER_AT_8 = [23.5, 31.8, 69.7, 68.7, 584]
RMSNORM = "kernel norm(x: f16[16384, 4096], const g: f16[4096]) -> (y: f16[16384, 4096]) { y = rmsnorm(x, g) }"


def kernel(weights: str, m: int, n: int, k: int) -> str:
    signature = f"(x: f32[{m}, {k}], const w: {weights}[{n}, {k}]) -> (y: f32[{m}, {n}])"
    return f"kernel {weights}_{m}_{n}_{k}{signature} {{ y = linear(x, w) }}\n"


def main() -> None:
    cases = [(weights, 1) for weights in PEERS] + [("q4_k", 8)]
    source = "".join(kernel(weights, m, n, k) for weights, m in cases for n, k in SHAPES)
    results = bench(source + RMSNORM, "--chain", *sys.argv[1:])

    single = []
    for weights, peers in PEERS.items():
        for (n, k), peer in zip(SHAPES, peers, strict=True):
            result = results[f"{weights}_1_{n}_{k}"]
            time, floor = result["microseconds"], result["read_only_microseconds"]
            single.append([weights, f"{n} × {k}", time, floor, f"{floor / time:.0%}", f"{peer:g}" if peer else ""])
    print_table(["weights", "N × K", "kgen, µs", "read-only, µs", "speed of read-only", "peer, µs"], single)

    batch = []
    for (n, k), peer in zip(SHAPES, PEER_AT_8, strict=True):
        one, eight = (results[f"q4_k_{m}_{n}_{k}"]["microseconds"] for m in (1, 8))
        batch.append([f"{n} × {k}", eight, eight / one, f"{peer:g}"])
    print_table(["N × K", "kgen, M = 8, µs", "÷ M = 1", "llama.cpp, µs"], batch)

    time, copy = results["norm"]["microseconds"], results["norm"]["copy_microseconds"]
    print(f"RMSNorm: {time:.1f} µs; a copy: {copy:.1f} µs; {copy / time:.0%} of its speed")


if __name__ == "__main__":
    main()
