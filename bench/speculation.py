"""Plain decode against speculation, on rewrites and on free chats. The exit status is 1 if n-grams miss a target.

Random weights say nothing about how often drafts hit, so this needs a real model with a chat template, such as
SmolLM2-135M-Instruct from scripts/get_model.py. Each way of decoding has a server of its own, and its `timings` count.
"""

import argparse
import asyncio
import json
import math
import shlex
import statistics
import subprocess
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

from harness import KGEN, print_table
from serving_client import CHAT, Server, serving
from speculation_prompts import FREE_CHATS, REWRITES

PROMPTS = REWRITES | FREE_CHATS
SAMPLINGS: dict[str, dict[str, Any]] = {"greedy": {"temperature": 0}, "default": {"seed": 1}}
KINDS = {"rewrites": REWRITES, "free chats": FREE_CHATS}
# The least geometric mean of the ratios, with n-grams. A small model that samples often writes a text of its own in
# place of a rewrite, so that case has no target.
TARGETS = {("rewrites", "greedy"): 1.8, ("free chats", "greedy"): 0.97, ("free chats", "default"): 0.97}


class Reply(NamedTuple):
    text: str
    tokens: int
    tokens_per_second: float
    drafted: int
    accepted: int
    # Of each token, the log-probabilities of the likeliest few, by their bytes. The chosen one comes first.
    choices: list[dict[str, float]]


Replies = dict[tuple[str, str], Reply]  # By prompt and sampling.


async def timed_reply(server: Server, body: dict[str, Any], repetitions: int) -> Reply:
    """The first run captures any graph that is missing, and does not count."""
    runs = [json.loads((await server.fetch(CHAT, body)).pieces[0]) for _ in range(1 + repetitions)][1:]
    timings = runs[0]["timings"]
    ranked = json.loads((await server.fetch(CHAT, body | {"logprobs": True, "top_logprobs": 5})).pieces[0])
    return Reply(
        text=runs[0]["choices"][0]["message"]["content"],
        tokens=timings["predicted_n"],
        tokens_per_second=statistics.median(run["timings"]["predicted_per_second"] for run in runs),
        drafted=timings.get("draft_n", 0),
        accepted=timings.get("draft_n_accepted", 0),
        choices=[
            {str(entry["bytes"]): entry["logprob"] for entry in [token, *token["top_logprobs"]]}
            for token in ranked["choices"][0]["logprobs"]["content"]
        ],
    )


async def replies_with(args: argparse.Namespace, flags: list[object]) -> Replies:
    replies = {}
    async with serving(args.real_model, ["-np", 1, "-c", 2048, *flags]) as server:
        for sampling, fields in SAMPLINGS.items():
            for name, prompt in PROMPTS.items():
                body = {"messages": [{"role": "user", "content": prompt}], "max_tokens": args.n, "cache_prompt": False}
                replies[name, sampling] = await timed_reply(server, body | fields, args.repetitions)
    return replies


def ratio(reply: Reply, plain: Reply) -> float:
    """A reply of one token has no speed."""
    return reply.tokens_per_second / plain.tokens_per_second if min(reply.tokens, plain.tokens) > 1 else 1


def sameness(reply: Reply, plain: Reply, greedy: bool) -> str:
    """Where greedy replies part, the gap is how much less likely plain decode found the other's token, in nats."""
    for index, (own, others) in enumerate(zip(reply.choices, plain.choices, strict=False)):
        token, plain_token = next(iter(own)), next(iter(others))
        if token != plain_token:
            gap = others[plain_token] - others.get(token, -math.inf)
            return f"equal for {index} tokens" + (f", then a gap of {gap:.3f}" if greedy else "")
    if len(reply.choices) == len(plain.choices):
        return "equal"
    # The token that ends a turn comes with no log-probabilities, so there is no gap to give.
    return f"equal for {min(len(reply.choices), len(plain.choices))} tokens, then one of them ends"


def report(way: str, replies: Replies, plain: Replies) -> list[str]:
    """Prints its tables, and gives the kinds of work that are below their targets."""
    rows = [
        [
            *key,
            reply.tokens,
            round(plain[key].tokens_per_second),
            round(reply.tokens_per_second),
            ratio(reply, plain[key]),
            f"{reply.accepted} of {reply.drafted}",
            sameness(reply, plain[key], greedy=key[1] == "greedy"),
        ]
        for key, reply in replies.items()
    ]
    print_table(["prompt", "sampling", "tokens", "plain, tokens/s", way, "ratio", "accepted", "text"], rows)
    means = {
        (kind, sampling): statistics.geometric_mean(ratio(replies[n, sampling], plain[n, sampling]) for n in prompts)
        for kind, prompts in KINDS.items()
        for sampling in SAMPLINGS
    }
    print_table(["work", "sampling", f"{way}, mean ratio"], [[*key, mean] for key, mean in means.items()])
    return [", ".join(key) for key, target in TARGETS.items() if means[key] < target]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--real-model", type=Path, required=True, metavar="FILE")
    add("-md", "--model-draft", type=Path, metavar="FILE", help="also measure with this draft model")
    add("--draft-max", type=int, default=32, help="for n-grams (%(default)s)")
    add("-n", type=int, default=400, help="most tokens of a reply (%(default)s)")
    add("-r", "--repetitions", type=int, default=3, help="the median of this many runs counts (%(default)s)")
    add("--target", default="native", help="of the bundles (%(default)s)")
    add("--model-flags", type=shlex.split, default=[], help="more for `kgen model`, as in --model-flags='--no-cubin'")
    add("--json", type=Path, metavar="FILE", help="where the replies and their figures are saved")
    args = parser.parse_args()
    for flag, path in (("--real-model", args.real_model), ("-md", args.model_draft)):
        if path and not path.is_file():
            parser.error(f"there is no file '{path}' for {flag}")
    if args.n < 2 or args.repetitions < 1:
        parser.error("-n must be at least 2, and -r at least 1")
    return args


def main() -> None:
    args = parse_arguments()

    def compiled(model: Path, bundle: Path) -> Path:
        subprocess.run([KGEN, "model", model, "-o", bundle, "--target", args.target, *args.model_flags], check=True)
        return bundle

    with tempfile.TemporaryDirectory() as folder:
        kernels = ["--kernels", compiled(args.real_model, Path(folder) / "target.kgb")]
        ways: dict[str, list[object]] = {"plain": [], "n-grams": ["--draft-max", args.draft_max]}
        if args.model_draft:
            bundle = compiled(args.model_draft, Path(folder) / "draft.kgb")
            ways["draft model"] = ["-md", args.model_draft, "--kernels-draft", bundle]
        results = {way: asyncio.run(replies_with(args, [*kernels, *flags])) for way, flags in ways.items()}
    if args.json:
        rows = [
            {"way": way, "prompt": name, "sampling": sampling} | reply._asdict()
            for way, replies in results.items()
            for (name, sampling), reply in replies.items()
        ]
        args.json.write_text(json.dumps(rows, indent=1))
    missed = report("n-grams", results["n-grams"], results["plain"])
    if args.model_draft:
        report("draft model", results["draft model"], results["plain"])
    if missed:
        raise SystemExit(f"below their targets: {'; '.join(missed)}")


if __name__ == "__main__":
    main()
