"""The timed rows of serving.py. The models have no tokenizer, so prompts are random ids and no token ends a reply."""

import asyncio
import json
import random
import time
from asyncio.subprocess import PIPE
from collections.abc import AsyncIterator
from statistics import median
from typing import Any, NamedTuple

from model_files import ModelFile
from serving_client import COMPLETIONS, Response, Server, running, serving

RANDOM = random.Random(1)


class Row(NamedTuple):
    work: str
    value: float
    unit: str
    sense: str  # "≥" or "≤"
    target: float
    detail: str

    @property
    def is_met(self) -> bool:
        return self.value >= self.target if self.sense == "≥" else self.value <= self.target


class Sizes(NamedTuple):
    """In tokens, but for the counts."""

    repetitions: int = 3
    batch: int = 32
    short_prompt: int = 8
    reply: int = 256
    long_prompt: int = 16384
    new_prompt: int = 40
    cached_prompt: int = 4096
    added_prompt: int = 50
    first_token_repetitions: int = 15
    lengths: tuple[int, ...] = (16, 23, 37, 61, 100, 150, 215, 300, 401, 512)
    context: int = 32768


def prompt_of(file: ModelFile, length: int) -> list[int]:
    return [RANDOM.randrange(file.model.vocab) for _ in range(length)]


async def bench_rates(file: ModelFile, *flags: object) -> list[float]:
    """The tokens a second of each test of `kgen-infer bench`."""
    async with running("bench", file.path, "--json", *flags, stdout=PIPE, stderr=PIPE) as process:
        report, log = await process.communicate()
    if process.returncode != 0:
        raise RuntimeError(f"bench failed: {log.decode()}")
    return [test["tokens_per_second"] for test in json.loads(report)["tests"]]


async def sampling(file: ModelFile, sizes: Sizes, targets: tuple[float, float, float]) -> AsyncIterator[Row]:
    """One process of `generate` takes all the requests, so its load is in no time."""
    flags = ["--jsonl", "-", "-np", sizes.batch, "-c", sizes.context, "-n", sizes.reply]
    async with running("generate", file.path, *flags, stdin=PIPE, stdout=PIPE) as process:

        async def rate(count: int, settings: dict[str, int]) -> float:
            assert process.stdin and process.stdout
            requests = [{"prompt_ids": prompt_of(file, sizes.short_prompt)} | settings for _ in range(count)]
            start = time.perf_counter()
            process.stdin.write("".join(json.dumps(request) + "\n" for request in requests).encode())
            lines = [await process.stdout.readline() for _ in requests]
            seconds = time.perf_counter() - start
            if not all(line and json.loads(line).get("generated_tokens") == sizes.reply for line in lines):
                raise RuntimeError(f"generate gave {lines[-1][:300]!r}")
            return count * sizes.reply / seconds

        async def steady_rate(count: int, **settings: int) -> float:
            await rate(count, settings)
            return median([await rate(count, settings) for _ in range(sizes.repetitions)])

        def row(work: str, sampled: float, greedy: float, target: float) -> Row:
            detail = f"{sampled:,.0f} tokens/s; greedy {greedy:,.0f}"
            return Row(f"{file.name}, {work}", sampled / greedy, "× greedy", "≥", target, detail)

        greedy = await steady_rate(1, temp=0)
        yield row("default flags, one request", await steady_rate(1), greedy, targets[0])
        greedy_batch = await steady_rate(sizes.batch, temp=0)
        yield row(f"default flags, {sizes.batch} at once", await steady_rate(sizes.batch), greedy_batch, targets[1])
        yield row("--top-k 0", await steady_rate(1, top_k=0), greedy, targets[2])


async def streams(server: Server, file: ModelFile, sizes: Sizes) -> AsyncIterator[Row]:
    """With the default sampling, from the first connection to the last token. `bench` is greedy, and has no prompts."""

    async def rate() -> float:
        fields = {"max_tokens": sizes.reply, "stream": True}
        bodies = [{"prompt": prompt_of(file, sizes.short_prompt)} | fields for _ in range(sizes.batch)]
        start = time.perf_counter()
        responses = await asyncio.gather(*(server.fetch(COMPLETIONS, body) for body in bodies))
        seconds = time.perf_counter() - start
        return sum(len(response.events()) for response in responses) / seconds

    await rate()
    served = median([await rate() for _ in range(sizes.repetitions)])
    flags = ["-p", 0, "-np", sizes.batch, "-n", sizes.reply, "-d", sizes.short_prompt, "-r", sizes.repetitions]
    (alone,) = await bench_rates(file, *flags)
    detail = f"{served:,.0f} tokens/s; bench {alone:,.0f}"
    yield Row(f"{file.name}, {sizes.batch} streaming clients", served / alone, "× bench", "≥", 0.9, detail)


async def gap_beside_long_prompt(server: Server, file: ModelFile, sizes: Sizes) -> tuple[float, Response]:
    async with server.connect() as connection:
        stream = connection.send(COMPLETIONS, {"prompt": prompt_of(file, sizes.short_prompt), "stream": True})
        reading = asyncio.create_task(connection.receive(stream))

        async def await_tokens(more: int) -> None:
            wanted = len(stream.times) + more
            while len(stream.times) < wanted:
                if reading.done():
                    raise RuntimeError(f"the stream ended early, with {reading.result().pieces[-1][:300]!r}")
                await asyncio.sleep(0.001)

        try:
            await await_tokens(4)
            long = await server.fetch(COMPLETIONS, {"prompt": prompt_of(file, sizes.long_prompt), "max_tokens": 1})
            await await_tokens(2)
        finally:
            reading.cancel()
    pairs = zip(stream.times, stream.times[1:], strict=False)
    return max(later - earlier for earlier, later in pairs if later > long.start), long


async def gap(server: Server, file: ModelFile, sizes: Sizes) -> AsyncIterator[Row]:
    """The worst of all runs counts, the first too."""
    runs = [await gap_beside_long_prompt(server, file, sizes) for _ in range(sizes.repetitions)]
    gaps = [1e3 * seconds for seconds, _ in runs]
    reading = median(long.times[0] - long.start for _, long in runs)
    detail = f"each run: {', '.join(f'{value:.1f}' for value in gaps)}; the prompt took {reading:.2f} s"
    yield Row(f"{file.name}, longest gap beside a prompt of {sizes.long_prompt:,}", max(gaps), "ms", "≤", 50, detail)


async def first_token(server: Server, file: ModelFile, sizes: Sizes) -> AsyncIterator[Row]:
    """As the client sees it, on a connection that is open, and with the server idle."""
    async with server.connect() as connection:

        async def row(work: str, cached: list[int], added: int, target: float) -> Row:
            times, own_times = [], []
            for _ in range(sizes.first_token_repetitions):
                await server.idle_metrics()
                body = {"prompt": cached + prompt_of(file, added), "max_tokens": 2, "stream": True}
                response = await connection.fetch(COMPLETIONS, body)
                timings: dict[str, Any] = response.events()[-1]["timings"]
                if timings["cache_n"] < len(cached):
                    raise RuntimeError(f"only {timings['cache_n']} of {len(cached)} tokens were cached")
                times.append(1e3 * (response.times[0] - response.start))
                own_times.append(timings["prompt_ms"])
            detail = f"the median; first {times[0]:.1f}, worst {max(times):.1f}; prompt_ms {median(own_times):.1f}"
            return Row(f"{file.name}, first token, {work}", median(times), "ms", "≤", target, detail)

        yield await row(f"a new prompt of {sizes.new_prompt}", [], sizes.new_prompt, 6)
        cached = prompt_of(file, sizes.cached_prompt)
        await connection.fetch(COMPLETIONS, {"prompt": cached + prompt_of(file, 1), "max_tokens": 1})
        yield await row(f"{sizes.added_prompt} after a cached {len(cached):,}", cached, sizes.added_prompt, 10)


async def lengths(file: ModelFile, sizes: Sizes) -> AsyncIterator[Row]:
    """Each of several new servers sees each length once, after one shorter prompt. The worst length's median counts."""

    async def served_times() -> list[float]:
        times = []
        async with serving(file.path, ["-c", sizes.context, "-np", sizes.batch]) as server:
            for length in (sizes.lengths[0] - 1, *sizes.lengths):
                # It is greedy, because bench is.
                body = {"prompt": prompt_of(file, length), "max_tokens": 1, "temperature": 0}
                response = await server.fetch(COMPLETIONS, body)
                times.append(json.loads(response.pieces[0])["timings"]["prompt_ms"])
        return times[1:]

    # With a smaller context than the server's, bench might read a prompt in several passes.
    flags = ["-n", 0, "-r", sizes.repetitions, "-c", sizes.context]
    rates = await bench_rates(file, "-p", ",".join(map(str, sizes.lengths)), *flags)
    replayed = [1e3 * length / rate for length, rate in zip(sizes.lengths, rates, strict=True)]
    runs = [await served_times() for _ in range(sizes.repetitions)]
    served = map(median, zip(*runs, strict=True))
    times = list(zip(sizes.lengths, served, replayed, strict=True))
    detail = "ms, served/replayed: " + ", ".join(f"{length}: {ours:.2f}/{graph:.2f}" for length, ours, graph in times)
    worst = max(ours / graph for _, ours, graph in times)
    yield Row(f"{file.name}, prompts of lengths not seen before", worst, "× a graph", "≤", 1.2, detail)
