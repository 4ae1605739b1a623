"""Sampling and the server, each figure beside its target. The exit status is 1 if any misses it.

The timed models have random weights, and are 6 GB in all. They are written into --folder, and deleted at the end. The
soak needs a real model with a chat template, such as SmolLM2-135M-Instruct from scripts/get_model.py.
"""

import argparse
import asyncio
import contextlib
import json
import shlex
import subprocess
import tempfile
import time
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import serving_rows
from harness import KGEN, print_table
from model_cases import Case
from model_files import ModelFile, Store, pinned
from serving_client import Server, serving
from serving_rows import Row, Sizes
from serving_soak import SoakSizes, soak

# The parts in the order of running, each with its model. The smallest is first, to run while the 8B is written.
PARTS = {
    "sampling-1b": "llama3.2-1b",
    "sampling-8b": "llama3-8b",
    "first-token": "llama3-8b",
    "streams": "llama3-8b",
    "gap": "llama3-8b",
    "lengths": "qwen3-0.6b",
    "soak": None,
}
SAMPLING_TARGETS = {"sampling-1b": (0.9, 0.9, 0.9), "sampling-8b": (0.97, 0.95, 0.95)}
ON_ONE_SERVER: dict[str, Callable[[Server, ModelFile, Sizes], AsyncIterator[Row]]] = {
    "first-token": serving_rows.first_token,
    "streams": serving_rows.streams,
    "gap": serving_rows.gap,
}

TINY_MODEL = "tiny-llama"
TINY_SIZES = Sizes(
    repetitions=1,
    batch=2,
    short_prompt=2,
    reply=3,
    long_prompt=20,
    new_prompt=10,
    cached_prompt=64,
    added_prompt=10,
    first_token_repetitions=1,
    lengths=(10, 13),
    context=256,
)
TINY_SOAK = SoakSizes(requests=48, clients=4, context=256, longest_reply=3, rare_reply=5, chats=3, rules=(0, 1))
START = time.perf_counter()


def say(text: str) -> None:
    print(f"{time.perf_counter() - START:5.1f} s  {text}", flush=True)


def cells_of(row: Row) -> list[str]:
    value = f"{row.value:.3g} {row.unit}".strip()
    return [row.work, value, f"{row.sense} {row.target:g}", "met" if row.is_met else "MISSED", row.detail]


class Session:
    def __init__(self, args: argparse.Namespace, store: Store, scratch: Path) -> None:
        self.args = args
        self.store = store
        self.sizes = TINY_SIZES if args.tiny else Sizes()
        self.rows: list[Row] = []
        self.failures: dict[str, str] = {}
        self.server: Server | None = None  # Of the parts that share one.
        self.server_context = contextlib.AsyncExitStack()
        self.real_bundle: Future[Path] | None = None
        if "soak" in args.only and args.real_model:
            self.real_bundle = store.compilers.submit(self.compile_real_model, scratch / "real.kgb")

    def compile_real_model(self, bundle: Path) -> Path:
        command = [*pinned(self.store.spare_cores), KGEN, "model", self.args.real_model, "-o", bundle]
        subprocess.run([*command, *self.store.compiler_flags], check=True, capture_output=True, text=True)
        return bundle

    def file_of(self, part: str) -> ModelFile:
        name = model_of(part, self.args.tiny)
        self.store.compiled[name].result()
        self.store.written[name].result()
        return self.store.files(Case(name, []))[0]

    async def close_server(self) -> None:
        self.server = None
        await self.server_context.aclose()

    async def on_server(self, part: str, file: ModelFile) -> AsyncIterator[Row]:
        if not self.server:
            flags = ["-c", self.sizes.context, "-np", self.sizes.batch]
            self.server = await self.server_context.enter_async_context(serving(file.path, flags))
        async for row in ON_ONE_SERVER[part](self.server, file, self.sizes):
            yield row

    def rows_of(self, part: str) -> AsyncIterator[Row]:
        """Waits for the part's files, which is no part of its time limit."""
        if part == "soak":
            if not self.real_bundle:
                raise RuntimeError("it needs --real-model")
            return soak(self.args.real_model, self.real_bundle.result(), TINY_SOAK if self.args.tiny else SoakSizes())
        file = self.file_of(part)
        if part in SAMPLING_TARGETS:
            return serving_rows.sampling(file, self.sizes, SAMPLING_TARGETS[part])
        return self.on_server(part, file) if part in ON_ONE_SERVER else serving_rows.lengths(file, self.sizes)

    async def collect(self, rows: AsyncIterator[Row], closes_server: bool) -> None:
        async for row in rows:
            self.rows.append(row)
            say(" | ".join(cells_of(row)))
        if closes_server:
            await self.close_server()

    async def run(self) -> None:
        """A failure costs only the rest of its part."""
        for part, following in zip(self.args.only, [*self.args.only[1:], None], strict=True):
            try:
                rows = self.rows_of(part)
                say(f"{part} starts")
                await asyncio.wait_for(self.collect(rows, following not in ON_ONE_SERVER), self.args.timeout)
            except Exception as error:
                self.failures[part] = f"{type(error).__name__}: {error} {getattr(error, 'stderr', None) or ''}".strip()
                try:
                    await asyncio.wait_for(self.close_server(), 5)
                except Exception as ending:
                    self.failures[part] += f"; then {type(ending).__name__}: {ending}"
                say(f"{part} FAILED: {self.failures[part]}")
            if self.args.json:
                self.args.json.write_text(json.dumps(self.report(), indent=1))

    def report(self) -> dict[str, Any]:
        return {"rows": [row._asdict() | {"met": row.is_met} for row in self.rows], "failures": self.failures}


def model_of(part: str, tiny: bool) -> str:
    return TINY_MODEL if tiny else str(PARTS[part])


def parts_of(names: str) -> list[str]:
    for name in names.split(","):
        if name not in PARTS:
            raise argparse.ArgumentTypeError(f"there is no part '{name}'. Choose from {', '.join(PARTS)}")
    return [part for part in PARTS if part in names.split(",")]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--only", type=parts_of, default=list(PARTS), metavar="A,B", help=f"of {', '.join(PARTS)}")
    add("--real-model", type=Path, metavar="FILE", help="for the soak")
    add("--json", type=Path, metavar="FILE", help="where the results are saved, after each part")
    add("--folder", type=Path, default=Path("/dev/shm/kgen-models"), help="for the models (%(default)s)")
    add("--keep", action="store_true", help="leave the models there for the next run")
    add("--target", default="sm_90a", help="of the bundles (%(default)s)")
    add("--model-flags", type=shlex.split, default=[], help="more for `kgen model`, as in --model-flags='--no-cubin'")
    add("--timeout", type=float, default=60, help="seconds for one part (%(default)s)")
    add("--tiny", action="store_true", help="a tiny model and little work, for the simulator; targets do not count")
    args = parser.parse_args()
    if args.real_model and not args.real_model.is_file():
        parser.error(f"there is no file '{args.real_model}' for --real-model")
    if args.json and not args.json.parent.is_dir():
        parser.error(f"there is no folder '{args.json.parent}' for --json")
    return args


def main() -> None:
    args = parse_arguments()
    cases = [Case(name, []) for name in dict.fromkeys(model_of(part, args.tiny) for part in args.only if PARTS[part])]
    flags = ["--target", args.target, *args.model_flags]
    with (
        tempfile.TemporaryDirectory() as scratch,
        contextlib.closing(Store(cases, args.folder, args.keep, flags)) as store,
    ):
        session = Session(args, store, Path(scratch))
        asyncio.run(session.run())
    print_table(["work", "measured", "target", "verdict", "detail"], [cells_of(row) for row in session.rows])
    missed = [] if args.tiny else [row.work for row in session.rows if not row.is_met]
    if session.failures or missed:
        raise SystemExit(f"failed or missed: {'; '.join([*session.failures, *missed])}")


if __name__ == "__main__":
    main()
