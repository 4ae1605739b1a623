"""What models.py times for each model, and llama.cpp's figures for it. docs/benchmarks.md has the method."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from synth_models import MODELS, TINY

# The works of the chart.
WORKS = ["decode", "decode at depth 8,192", "decode, batch 32", "prefill 4,096"]


class Run(NamedTuple):
    """One start of `kgen-infer bench`. It times each prompt, and then the decode of each batch from each depth."""

    prompts: tuple[int, ...] = (0,)
    tokens: int = 128
    depths: tuple[int, ...] = (0,)
    batches: tuple[int, ...] = (1,)

    def flags(self) -> str:
        prompts, depths, batches = (",".join(map(str, values)) for values in (self.prompts, self.depths, self.batches))
        return f"-p {prompts} -n {self.tokens} -d {depths} -np {batches}"

    def for_check(self, times: int) -> "Run":
        """Each test `times` over, which gives it other tokens each time. A shorter decode runs the same kernels."""
        depths = self.depths * times
        if times > 1 and 0 in self.depths:
            # Decode rounds the most, so its median needs the most sequences. Without a prompt they cost little.
            depths += (0,) * 4 * times
        return self._replace(prompts=self.prompts * times, tokens=min(self.tokens, 16), depths=depths)


class Case(NamedTuple):
    name: str
    runs: list[Run]
    peers: Mapping[str, int] = {}  # llama.cpp's tokens a second on an H100, by work
    copy_layers: int = 0  # The logits are checked on a copy with this many layers; with 0, on the model itself.
    halves: bool = False  # The logits are instead compared with those of the model split in two on one card.
    first_token: bool = False  # The time from start to first token is measured too.


def work_of(test: dict[str, Any]) -> str:
    """The name of a test in the report of `kgen-infer bench`."""
    if test["test"] == "prefill":
        return f"prefill {test['tokens']:,}"
    if test["batch"] > 1:
        return f"decode, batch {test['batch']}"
    return f"decode at depth {test['depth']:,}" if test["depth"] else "decode"


def all_works(name: str, *peers: int) -> Case:
    """`peers` are llama.cpp's figures for WORKS, where it has any."""
    runs = [Run(prompts=(4096,), tokens=64, depths=(0, 8192)), Run(tokens=64, depths=(512,), batches=(32,))]
    # Gemma's first layer without a window is its sixth.
    layers = 6 if MODELS[name].arch.startswith("gemma") else 4
    return Case(name, runs, dict(zip(WORKS, peers, strict=False)), copy_layers=layers)


LLAMA3_8B = Case(
    "llama3-8b",
    [Run(), Run(depths=(16384,)), Run(depths=(512,), batches=(8, 32)), Run(prompts=(512, 4096), tokens=0)],
    {
        "decode": 263,
        "decode at depth 16,384": 206,
        "decode, batch 8": 750,
        "decode, batch 32": 2935,
        "prefill 512": 9961,
        "prefill 4,096": 10458,
    },
    first_token=True,
)

QWEN3_RUNS = [Run(prompts=(4096,), tokens=64), Run(tokens=64, depths=(512,), batches=(32,))]

# In the order of running. Small models come first, to keep the card busy while the others are written and compiled.
# By the turn of the 8B the compilers have finished, and do not slow its start.
CASES = [
    Case("llama3.2-1b", [Run()], {"decode": 878}),
    Case("qwen2.5-1.5b", [Run()], {"decode": 541}),
    Case("qwen3-0.6b", QWEN3_RUNS, {"decode": 732, "decode, batch 32": 5638, "prefill 4,096": 46041}),
    Case("qwen2.5-7b", [Run()], {"decode": 265}),
    Case("qwen3-8b", QWEN3_RUNS, {"decode": 246, "decode, batch 32": 2643, "prefill 4,096": 9834}),
    all_works("qwen3-30b-a3b", 295, 247, 1126, 10944),
    all_works("gpt-oss-20b", 342, 317, 1413, 13018),
    all_works("gemma4-26b-a4b", 229, 213, 1236, 10836),
    all_works("qwen3.5-35b-a3b", 249, 233, 1038, 9071),
    all_works("glm-4.7-flash", 184, 144, 1035, 7798),
    all_works("gemma3-12b", 152, 143, 1614, 6359),
    all_works("qwen3.5-9b", 219, 209, 1715, 8593),
    LLAMA3_8B,
    Case("llama3-70b", [Run(prompts=(512,), tokens=32)], halves=True),
]


def case_of(name: str) -> Case:
    """For any model of synth_gguf.py. A tiny one gets work that is small enough for the simulator."""
    if name in TINY:
        runs = [Run(prompts=(12,), tokens=2, depths=(0, 10)), Run(tokens=2, depths=(3,), batches=(2,))]
        return all_works(name)._replace(runs=runs)
    return next((case for case in CASES if case.name == name), all_works(name))
