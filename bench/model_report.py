"""Prints the tables of results that models.py saved, and draws their chart. Of two files, the later has its way."""

import argparse
import json
from pathlib import Path
from typing import Any

from chart import draw_grid
from harness import print_table
from model_cases import WORKS
from synth_models import MODELS

# What models.py learnt of one model. A key is missing where a failure came before it.
Result = dict[str, Any]

WORK_COLUMNS = [
    "model",
    "work",
    "kgen, tokens/s",
    "llama.cpp",
    "speed-up",
    "memory beyond weights and states",
    "error (bound)",
]


def work_row(name: str, work: str, figures: dict[str, Any]) -> list[object]:
    speed, peer, verdict = figures["tokens_per_second"], figures["llama_cpp"], figures.get("verdict")
    return [
        name,
        work,
        f"{speed:,.0f}",
        f"{peer:,}" if peer else "",
        f"{speed / peer:.2f}" if peer else "",
        f"{figures['extra_memory']:.1%}",
        f"{verdict['error']:.1e} ({verdict['bound']:.1e})" if verdict else "",
    ]


def in_order(results: dict[str, Result]) -> dict[str, Result]:
    return {name: results[name] for name in MODELS if name in results}


def print_tables(results: dict[str, Result]) -> None:
    results = in_order(results)
    print(*sorted({result["device"] for result in results.values() if "device" in result}), sep="\n")
    print_table(WORK_COLUMNS, [work_row(name, *work) for name, r in results.items() for work in r["works"].items()])
    print_table(
        ["model", "`kgen model`, cold, on two cores, s", "bundle, MB", "with `kgen-infer`, MB"],
        [
            [name, f"{r['compile_seconds']:.1f}", r["bundle_bytes"] / 1e6, (r["bundle_bytes"] + r["infer_bytes"]) / 1e6]
            for name, r in results.items()
            if "bundle_bytes" in r
        ],
    )
    for name, result in results.items():
        for remark in result["remarks"]:
            print(f"{name}: {remark}")
        for failure in result["failures"]:
            print(f"{name} FAILED: {failure}")


def draw_chart(path: Path, results: dict[str, Result], with_unchecked: bool) -> None:
    rows = {}
    for name, result in in_order(results).items():
        works = {work: figures for work, figures in result["works"].items() if figures["llama_cpp"]}
        checked = not result["failures"] and all("verdict" in figures for figures in works.values())
        if not checked and not with_unchecked:
            print(f"{name} is left out of the chart, since it failed or its logits were not checked")
        elif works:
            rows[name] = {work: f["tokens_per_second"] / f["llama_cpp"] for work, f in works.items()}
    draw_grid(path, "Tokens a second on an H100, where llama.cpp is 1 (4-bit weights, greedy)", WORKS, rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, nargs="+", metavar="FILE.json")
    parser.add_argument("--chart", type=Path, metavar="FILE.svg", help="such as docs/models.svg")
    parser.add_argument("--with-unchecked", action="store_true", help="chart models that failed or were not checked")
    args = parser.parse_args()
    results = {name: result for path in args.results for name, result in json.loads(path.read_text()).items()}
    print_tables(results)
    if args.chart:
        draw_chart(args.chart, results, args.with_unchecked)


if __name__ == "__main__":
    main()
