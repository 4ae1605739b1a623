"""Llama-3-8B in other formats, and its Q4_K_M file with the code of other targets, beside llama.cpp's figures.

Other targets run as PTX on this card, with no more shared memory than their own have. Their logits are checked against
PyTorch. Writes 46 GB of models with random weights into --folder, and keeps them for the next run.
"""

import argparse
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from harness import KGEN, print_table
from models import INFER, run, write_model
from torch_model import Reference

MODEL = "llama3-8b"
WORK = {
    "decode": "-p 0 -n 64",
    "decode at depth 4,096": "-p 0 -n 64 -d 4096",
    "batch 4": "-p 0 -n 64 -d 512 -np 4",
    "batch 32": "-p 0 -n 64 -d 512 -np 32",
    "prefill 512": "-p 512 -n 0",
    "prefill 4,096": "-p 4096 -n 0",
}
# llama.cpp's tokens a second on an H100. docs/benchmarks.md has the method.
Q4_K_M = {
    "decode": 260,
    "decode at depth 4,096": 242,
    "batch 4": 623,
    "batch 32": 2712,
    "prefill 512": 9466,
    "prefill 4,096": 10154,
}


class Setup(NamedTuple):
    kind: str
    target: str
    peers: dict[str, int]

    @property
    def name(self) -> str:
        return self.kind if self.target == "native" else self.target


SETUPS = [
    Setup("iq4_xs", "native", {"decode": 324, "prefill 512": 10977}),
    Setup("iq3_s", "native", {"decode": 241, "prefill 512": 8625}),
    Setup("iq2_xs", "native", {"decode": 272, "prefill 512": 7222}),
    Setup("bf16", "native", {"batch 4": 553}),
    Setup("f16", "native", {"batch 4": 554}),
    *(Setup("q4_k_m", target, Q4_K_M) for target in ("sm_89", "sm_75", "sm_61")),
]


def model_of(folder: Path, kind: str) -> Path:
    return folder / (f"{MODEL}.gguf" if kind == "q4_k_m" else f"{MODEL}-{kind}.gguf")


def compile_kernels(folder: Path, setup: Setup, flags: list[str]) -> Path:
    model, bundle = model_of(folder, setup.kind), folder / f"{setup.name}.kgb"
    only_ptx = [] if setup.target == "native" else ["--no-cubin"]
    subprocess.run([KGEN, "model", model, "--target", setup.target, "-o", bundle, *only_ptx, *flags], check=True)
    if only_ptx:
        # The driver keeps what it compiles, so this first run does that work for all targets side by side.
        subprocess.run(
            [INFER, "bench", model, "--kernels", bundle, "-p", "0", "-n", "1"], check=True, capture_output=True
        )
    return bundle


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path(tempfile.gettempdir(), "kgen-models"))
    parser.add_argument("--only", action="append", choices=[setup.name for setup in SETUPS])
    parser.add_argument("--schedule", action="append", default=[], metavar="KEY=VALUE")
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    setups = [setup for setup in SETUPS if not args.only or setup.name in args.only]
    flags = [f"--schedule={pin}" for pin in args.schedule]

    def write(kind: str) -> None:
        write_model(MODEL, model_of(args.folder, kind), *([] if kind == "q4_k_m" else ["--type", kind]))

    with ThreadPoolExecutor() as pool:
        list(pool.map(write, {setup.kind for setup in setups}))
        bundles = list(pool.map(lambda setup: compile_kernels(args.folder, setup, flags), setups))

    rows, agree, reference = [], True, None
    for setup, bundle in zip(setups, bundles, strict=True):
        model = model_of(args.folder, setup.kind)
        for work, peer in setup.peers.items():
            report, logits = run(model, WORK[work], "--kernels", str(bundle))
            test, verdict = report["tests"][0], ""
            if setup.kind == "q4_k_m":
                reference = reference or Reference(MODEL, model)
                error, bound = reference.judge(test["ids"], logits[0])
                verdict, agree = f"{error:.1e} ({bound:.1e})", agree and error <= bound
            speed = test["tokens_per_second"]
            rows.append([setup.name, work, f"{speed:,.0f}", f"{peer:,}", speed / peer, verdict])
            print(f"{setup.name}, {work}: {speed:,.0f} tokens/s {verdict}", file=sys.stderr)
    print_table(["format or target", "work", "kgen, tokens/s", "llama.cpp", "speed-up", "error (bound)"], rows)
    if not agree:
        raise SystemExit("some logits do not agree with PyTorch's")


if __name__ == "__main__":
    main()
