"""Whole models beside llama.cpp's figures, with the timed path's logits checked against PyTorch.

The models have random weights, and are 180 GB in all. Each is written into --folder while others are timed, and deleted
after its turn. model_report.py joins the results of several runs, and draws the chart.
"""

import argparse
import contextlib
import importlib
import json
import os
import shlex
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from harness import INFER
from model_cases import CASES, Case, case_of, work_of
from model_files import ModelFile, Store, write_model
from model_report import Result, print_tables, work_row
from synth_models import MODELS

__all__ = ["INFER", "run", "write_model"]

START = time.perf_counter()
# One test of a report from `kgen-infer bench`, and its last logits.
Outcome = tuple[dict[str, Any], np.ndarray]


def say(text: str) -> None:
    print(f"{time.perf_counter() - START:5.1f} s  {text}", flush=True)


def spread(errors: list[float]) -> str:
    """A wrong kernel raises the least error too, which a tipped router does not."""
    return f"{len(errors)} from {min(errors):.1e} to {max(errors):.1e}"


def run(
    path: Path, flags: str, *more: str, repetitions: int = 3, timeout: float | None = None
) -> tuple[dict[str, Any], Any]:
    """The report of `kgen-infer bench`, and the last logits of each of its tests."""
    out = path.with_suffix(".npy")
    command = [INFER, "bench", str(path), *flags.split(), "-r", str(repetitions), "--json", "--logits-out", str(out)]
    done = subprocess.run([*command, *more], check=True, stdout=subprocess.PIPE, text=True, timeout=timeout)
    logits = np.load(out)
    out.unlink()
    return json.loads(done.stdout), logits


def seconds_to_first_token(path: Path) -> float:
    start = time.perf_counter()
    with subprocess.Popen(
        [INFER, "generate", path, "--prompt-ids", "1,2,3,4", "-n", "1", "-c", "4096"],
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
    ) as process:
        if not process.stdout or not process.stdout.read(1):
            raise RuntimeError("kgen-infer gave no token")
        return time.perf_counter() - start


class Measurement:
    """One model's turn on the card."""

    def __init__(self, case: Case, args: argparse.Namespace) -> None:
        self.case = case
        self.args = args
        self.result: Result = {"works": {}, "remarks": [], "failures": []}
        if args.bench_flags or args.model_flags:
            self.remark(f"with the flags {shlex.join(args.model_flags + args.bench_flags)}")

    def remark(self, text: str) -> None:
        self.result["remarks"].append(text)
        say(f"{self.case.name}: {text}")

    def fail(self, text: str) -> None:
        self.result["failures"].append(text)
        say(f"{self.case.name} FAILED: {text}")

    @contextlib.contextmanager
    def attempt(self) -> Iterator[None]:
        """A failure is recorded, and costs only the rest of its block."""
        try:
            yield
        except Exception as error:
            self.fail(f"{type(error).__name__}: {error} {getattr(error, 'stderr', None) or ''}".strip())

    def bench(self, file: ModelFile, flags: str, *more: str, repetitions: int) -> tuple[dict[str, Any], list[Outcome]]:
        extra = [*self.args.bench_flags, *more]
        report, logits = run(file.path, flags, *extra, repetitions=repetitions, timeout=self.args.timeout)
        return report, list(zip(report["tests"], logits, strict=True))

    def wait_for_files(self, store: Store) -> None:
        name = self.case.name
        compile_seconds = store.compiled[name].result()
        bundle_bytes = store.files(self.case)[0].bundle.stat().st_size
        self.result |= {
            "compile_seconds": compile_seconds,
            "bundle_bytes": bundle_bytes,
            "infer_bytes": Path(INFER).stat().st_size,
        }
        say(f"{name}: a bundle of {bundle_bytes / 1e6:.1f} MB, compiled in {compile_seconds:.1f} s")
        write_seconds = store.written[name].result()
        say(f"{name}: {store.size(self.case) / 1e9:.1f} GB, written in {write_seconds:.1f} s")

    def time_works(self, file: ModelFile, flags: str) -> list[Outcome]:
        report, outcomes = self.bench(file, flags, repetitions=self.args.repetitions)
        self.result["device"] = f"{report['device']}, which reads {round(report['limit_gb_per_s'], -1):.0f} GB/s"
        for test, _ in outcomes:
            work = work_of(test)
            self.result["works"][work] = {
                "tokens_per_second": test["tokens_per_second"],
                "llama_cpp": self.case.peers.get(work),
                "extra_memory": report["device_bytes"] / (report["weight_bytes"] + report["cache_bytes"]) - 1,
                "passes_not_replayed": test["passes_not_replayed"],
                **{key: report[key] for key in ("device_bytes", "weight_bytes", "cache_bytes", "scratch_bytes")},
            }
            say(" | ".join(map(str, work_row(self.case.name, work, self.result["works"][work]))))
        return outcomes

    def judge(self, file: ModelFile, outcomes: list[Outcome]) -> None:
        from torch_model import Batch, judge_batches  # See main() for why this is not at the top.

        batches: dict[str, Batch] = {}
        for test, row in outcomes:
            ids, logits = batches.setdefault(work_of(test), ([], []))
            ids.append(test["ids"])
            logits.append(row)
        for work, verdict in judge_batches(file.name, file.path, file.layers, batches).items():
            if work in self.result["works"]:
                self.result["works"][work]["verdict"] = verdict._asdict()
            text = f"{work}: error {verdict.error:.1e}, bound {verdict.bound:.1e}"
            if len(verdict.errors) > 1:
                text += f"; {spread(verdict.errors)}"
            if len(verdict.rounded_errors) > 1:
                text += f"; PyTorch with 8 bits has {spread(verdict.rounded_errors)}"
            if verdict.error <= verdict.bound:
                say(f"{self.case.name}: {text}")
            else:
                self.fail(text)

    def check_copy(self, copy: ModelFile) -> None:
        times = self.args.sequences if copy.model.experts else 1
        outcomes = []
        for one in self.case.runs:
            with self.attempt():
                outcomes += self.bench(copy, one.for_check(times).flags(), repetitions=1)[1]
        self.judge(copy, outcomes)

    def check_halves(self, file: ModelFile, whole: list[Outcome]) -> None:
        card = os.environ.get("KGEN_DEVICE", "cuda:0")
        split = ["--device", f"{card},{card}", "-ts", "1,1"]
        halves = [half for one in self.case.runs for half in self.bench(file, one.flags(), *split, repetitions=1)[1]]
        for (_, wanted), (test, got) in zip(whole, halves, strict=True):
            text = f"{work_of(test)} as two halves on one card: {test['tokens_per_second']:,.0f} tokens/s"
            if np.array_equal(got, wanted) and np.isfinite(got).all() and got.any():
                self.remark(f"{text}, and the same logits")
            else:
                self.fail(f"{text}, but logits that differ by up to {np.abs(got - wanted).max():.1e}, or are all 0")

    def take(self, store: Store) -> None:
        self.wait_for_files(store)
        whole, *copies = store.files(self.case)
        outcomes = []
        for one in self.case.runs:
            with self.attempt():
                outcomes += self.time_works(whole, one.flags())
        if not outcomes:
            return
        if self.case.first_token:
            with self.attempt():
                seconds = median(seconds_to_first_token(whole.path) for _ in range(3))
                self.remark(f"{seconds:.2f} s from start to first token")
        if self.args.no_check:
            return
        if self.case.halves:
            self.check_halves(whole, outcomes)
        elif copies:
            self.check_copy(copies[0])
        else:
            self.judge(whole, outcomes)


def cases_of(names: str) -> list[Case]:
    for name in names.split(","):
        if name not in MODELS:
            raise argparse.ArgumentTypeError(f"there is no model '{name}'. Choose from {', '.join(MODELS)}")
    return [case_of(name) for name in dict.fromkeys(names.split(","))]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--models", type=cases_of, default=CASES, metavar="A,B", help="of synth_gguf.py, in the order of running")
    add("--json", type=Path, metavar="FILE", help="where the results are saved, after each model")
    add("--folder", type=Path, default=Path("/dev/shm/kgen-models"), help="for the models (%(default)s)")
    add("--keep", action="store_true", help="leave the models there for the next run")
    # `native` would open the card while another model's use of its memory is measured.
    add("--target", default="sm_90a", help="of the bundles (%(default)s)")
    add("--model-flags", type=shlex.split, default=[], help="more for `kgen model`, as in --model-flags='--no-cubin'")
    add("--bench-flags", type=shlex.split, default=[], help="more for `kgen-infer bench`")
    add("--repetitions", type=int, default=3, help="the median of this many runs counts (%(default)s)")
    add("--sequences", type=int, default=9, help="a mixture's error is the median of this many or more (%(default)s)")
    add("--no-check", action="store_true", help="only time; this needs no PyTorch")
    add("--timeout", type=float, default=60, help="seconds for one start of `kgen-infer bench` (%(default)s)")
    args = parser.parse_args()
    if min(args.repetitions, args.sequences) < 1:
        parser.error("--repetitions and --sequences must be at least 1")
    if args.json and not args.json.parent.is_dir():
        parser.error(f"there is no folder '{args.json.parent}' for --json")
    return args


def main() -> None:
    args = parse_arguments()
    cases = [case._replace(copy_layers=0) for case in args.models] if args.no_check else args.models
    results: dict[str, Result] = {}
    flags = ["--target", args.target, *args.model_flags]
    with contextlib.closing(Store(cases, args.folder, args.keep, flags)) as store:
        if not args.no_check:
            # PyTorch takes seconds to import, which now pass while the first models are written and compiled.
            importlib.import_module("torch_model")
        for case in cases:
            measurement = Measurement(case, args)
            with measurement.attempt():
                measurement.take(store)
            store.release(case)
            results[case.name] = measurement.result
            if args.json:
                args.json.write_text(json.dumps(results, indent=1))
        print_tables(results)
    if failed := [name for name, result in results.items() if result["failures"]]:
        raise SystemExit(f"failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
