"""Whole models beside llama.cpp's figures, with the timed path's logits checked against PyTorch.

Writes 12 GB of models with random weights into --folder, and keeps them for the next run.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from chart import draw
from harness import KGEN, ROOT, print_table
from torch_model import Reference

INFER = str(Path(KGEN).with_name("kgen-infer"))
# The work, its flags, and llama.cpp's tokens a second on an H100 for each test. docs/benchmarks.md has the method.
RUNS = [
    ("llama3-8b", "-p 0", {"decode": 263}),
    ("llama3-8b", "-p 0 -d 16384", {"decode at depth 16,384": 206}),
    ("llama3-8b", "-p 0 -d 512 -np 8,32", {"decode, batch 8": 750, "decode, batch 32": 2935}),
    ("llama3-8b", "-p 512,4096 -n 0", {"prefill 512": 9961, "prefill 4,096": 10458}),
    ("qwen2.5-7b", "-p 0", {"decode": 265}),
    ("llama3.2-1b", "-p 0", {"decode": 878}),
    ("qwen2.5-1.5b", "-p 0", {"decode": 541}),
]


def write_model(name: str, path: Path, *flags: str) -> None:
    if not path.exists():
        partial = path.with_suffix(".partial")
        command = [sys.executable, str(ROOT / "bench/synth_gguf.py"), name, str(partial), *flags]
        subprocess.run(command, check=True, stdout=sys.stderr)
        partial.rename(path)


def prepare(path: Path) -> None:
    write_model(path.stem, path)
    subprocess.run([KGEN, "model", path, "--target", "native"], check=True)


def seconds_to_first_token(path: Path) -> float:
    start = time.perf_counter()
    with subprocess.Popen(
        [INFER, "generate", path, "--prompt-ids", "1,2,3,4", "-n", "1", "-c", "4096"],
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
    ) as process:
        if not process.stdout or not process.stdout.read(1):
            raise SystemExit("kgen-infer gave no token")
        return time.perf_counter() - start


def run(path: Path, flags: str, *more: str) -> tuple[dict[str, Any], Any]:
    out = path.with_suffix(".npy")
    command = [INFER, "bench", str(path), *flags.split(), *more, "-r", "3", "--json", "--logits-out", str(out)]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout), np.load(out)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path(tempfile.gettempdir(), "kgen-models"))
    parser.add_argument("--chart", type=Path, default=ROOT / "docs/models.svg")
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    paths = {name: args.folder / f"{name}.gguf" for name, _, _ in RUNS}
    with ThreadPoolExecutor() as pool:
        list(pool.map(prepare, paths.values()))

    start = median(seconds_to_first_token(paths["llama3-8b"]) for _ in range(3))
    results = [run(paths[name], flags) for name, flags, _ in RUNS]
    references = {name: Reference(name, path) for name, path in paths.items()}
    rows, ratios, agree = [], {}, True
    for (name, _, peers), (report, logits) in zip(RUNS, results, strict=True):
        extra = report["device_bytes"] / (report["weight_bytes"] + report["cache_bytes"]) - 1
        for (work, peer), test, row in zip(peers.items(), report["tests"], logits, strict=True):
            speed, (error, bound) = test["tokens_per_second"], references[name].judge(test["ids"], row)
            ratios[f"{name}, {work}"], agree = speed / peer, agree and error <= bound
            rows.append(
                [name, work, f"{speed:,.0f}", f"{peer:,}", speed / peer, f"{extra:.1%}", f"{error:.1e} ({bound:.1e})"]
            )
    print(f"{results[0][0]['device']}, which reads {results[0][0]['limit_gb_per_s']:.0f} GB/s")
    print_table(
        [
            "model",
            "work",
            "kgen, tokens/s",
            "llama.cpp",
            "speed-up",
            "memory beyond weights and cache",
            "error (bound)",
        ],
        rows,
    )
    size = Path(INFER).stat().st_size + paths["llama3-8b"].with_suffix(".kgb").stat().st_size
    print(f"llama3-8b: {start:.2f} s from start to first token; kgen-infer and its bundle are {size / 1e6:.1f} MB")
    if not agree:
        raise SystemExit("some logits do not agree with PyTorch's")
    draw(args.chart, "Tokens a second on an H100, where llama.cpp is 1 (Q4_K_M, greedy)", ratios)


if __name__ == "__main__":
    main()
