"""Writes and compiles the models of a benchmark in the background, ahead of their turns on the card."""

import os
import queue
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import synth_gguf
from harness import KGEN, ROOT
from model_cases import Case
from synth_data import write_tensors
from synth_models import MODELS, Model


def pinned(cores: Sequence[int]) -> list[str]:
    """The start of a command that runs on these cores, or on any if there are none."""
    return ["taskset", "-c", ",".join(map(str, cores))] if cores else []


def write_model(name: str, path: Path, *flags: str, cores: Sequence[int] = ()) -> None:
    if path.exists():
        return
    partial = path.with_suffix(".partial")
    command = [*pinned(cores), sys.executable, str(ROOT / "bench/synth_gguf.py"), name, str(partial), *flags]
    try:
        subprocess.run(command, check=True, capture_output=True, text=True)
        partial.rename(path)
    finally:
        partial.unlink(missing_ok=True)


class ModelFile(NamedTuple):
    name: str
    path: Path
    layers: int | None = None  # of a shallow copy

    @property
    def model(self) -> Model:
        return MODELS[self.name]._replace(layers=self.layers or MODELS[self.name].layers)

    @property
    def bundle(self) -> Path:
        return self.path.with_suffix(".kgb")

    @property
    def size(self) -> int:
        return synth_gguf.offsets(synth_gguf.tensors(self.model))[-1]

    def write(self, cores: Sequence[int]) -> None:
        write_model(self.name, self.path, *(["--layers", str(self.layers)] if self.layers else []), cores=cores)

    def write_hollow(self, path: Path) -> None:
        """The model with holes for its matrices. The compiler reads none of them, so it need not wait for them."""
        table = synth_gguf.tensors(self.model)
        header = synth_gguf.header(self.name, self.model, table)
        *starts, end = (len(header) + offset for offset in synth_gguf.offsets(table))
        with path.open("w+b") as out:
            out.truncate(end)
            vectors = [(t, start) for t, start in zip(table, starts, strict=True) if len(t.dims) == 1]
            write_tensors(out.fileno(), vectors, seed=0)
            out.write(header)


class Store:
    """Cases must be taken in the order given, and each released before the next."""

    def __init__(self, cases: list[Case], folder: Path, keep: bool, compiler_flags: Sequence[str]) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.cases = cases
        self.folder = folder
        self.keep = keep
        self.compiler_flags = compiler_flags
        self.unwritten = list(cases)
        self.written: dict[str, Future[float]] = {}
        self.held = 0
        # A model that has left the page cache would be slow to load.
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        self.room = 0.98 * min(shutil.disk_usage(folder).free, memory // 2)

        # The first two cores are left to the program that is being timed. A third of the others, rounded down to
        # pairs, write; the rest compile, and join the writing when they have finished.
        cores = sorted(os.sched_getaffinity(0))
        self.spare_cores = cores[2:]
        self.writing_cores = self.spare_cores[: len(self.spare_cores) // 6 * 2]
        compiling = self.spare_cores[len(self.writing_cores) :]
        pairs = [compiling[first : first + 2] for first in range(0, len(compiling) - 1, 2)] or [cores[:2]]
        self.free_pairs: queue.Queue[list[int]] = queue.Queue()
        for pair in pairs:
            self.free_pairs.put(pair)
        self.compilers = ThreadPoolExecutor(len(pairs))
        self.compiled = {case.name: self.compilers.submit(self.compile, case) for case in cases}
        self.writer = ThreadPoolExecutor(1)
        self.write_ahead()

    def files(self, case: Case) -> list[ModelFile]:
        """The model, and then its shallow copy if it has one."""
        whole = ModelFile(case.name, self.folder / f"{case.name}.gguf")
        copy = ModelFile(case.name, self.folder / f"{case.name}-{case.copy_layers}-layers.gguf", case.copy_layers)
        return [whole, copy] if case.copy_layers else [whole]

    def size(self, case: Case) -> int:
        return sum(file.size for file in self.files(case))

    def write(self, case: Case) -> float:
        start = time.perf_counter()
        for file in self.files(case):
            compiling = not all(job.done() for job in self.compiled.values())
            file.write(self.writing_cores if compiling else self.spare_cores)
        return time.perf_counter() - start

    def write_ahead(self) -> None:
        while self.unwritten and (self.held == 0 or self.held + self.size(self.unwritten[0]) <= self.room):
            case = self.unwritten.pop(0)
            self.held += self.size(case)
            self.written[case.name] = self.writer.submit(self.write, case)

    def compile(self, case: Case) -> float:
        """The seconds that the whole model took, on two cores and with an empty cache. Its copy shares the cache."""
        pair, seconds = self.free_pairs.get(), []
        try:
            with tempfile.TemporaryDirectory() as scratch:
                environment = os.environ | {"KGEN_CACHE_DIR": f"{scratch}/cache"}
                for file in self.files(case):
                    hollow = Path(scratch, file.path.name)
                    file.write_hollow(hollow)
                    command = [*pinned(pair), KGEN, "model", str(hollow), "-o", str(file.bundle), *self.compiler_flags]
                    start = time.perf_counter()
                    subprocess.run(command, env=environment, check=True, capture_output=True, text=True)
                    seconds.append(time.perf_counter() - start)
        finally:
            self.free_pairs.put(pair)
        return seconds[0]

    def delete(self, case: Case) -> None:
        for file in self.files(case):
            file.path.unlink(missing_ok=True)
            file.bundle.unlink(missing_ok=True)

    def release(self, case: Case) -> None:
        # The writer does the deleting, so the room is there by the time it starts on a later model.
        if not self.keep:
            self.writer.submit(self.delete, case)
        self.held -= self.size(case)
        self.write_ahead()

    def close(self) -> None:
        """After an interruption, too, nothing is left behind to fill the memory."""
        self.compilers.shutdown(cancel_futures=True)
        self.writer.shutdown(cancel_futures=True)
        if not self.keep:
            for case in self.cases:
                self.delete(case)
