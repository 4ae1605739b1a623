"""What the benchmarks share: running `kgen` and printing tables."""

import json
import os
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
KGEN = os.environ.get("KGEN_EXECUTABLE", str(ROOT / "build/bin/kgen"))
INFER = str(Path(KGEN).with_name("kgen-infer"))


def run_on_source(command: str, source: str, *flags: str) -> Any:
    """The JSON report of a `kgen` command on this source."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "bench.kg"
        path.write_text(source)
        return json.loads(
            subprocess.run([KGEN, command, path, "--json", *flags], check=True, stdout=subprocess.PIPE).stdout
        )


def bench(source: str, *flags: str) -> dict[str, Any]:
    """The results of `kgen bench`, by kernel."""
    report = run_on_source("bench", source, *flags)
    print(f"{report['device']}, which reads {report['limit_gb_per_s']:.0f} GB/s", flush=True)
    return {kernel["kernel"]: kernel for kernel in report["kernels"]}


def print_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """As Markdown, which is how docs/benchmarks.md holds it."""
    for row in [header, ["---"] * len(header), *rows]:
        print("| " + " | ".join(f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in row) + " |")
    print(flush=True)
