"""The soak of serving.py: many clients on a tight cache, of which some leave early and some send nonsense."""

import asyncio
import json
import os
import random
import subprocess
import time
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from serving_client import CHAT, Connection, Response, Server, serving
from serving_rows import Row

RULE = "You are a helpful assistant, who answers in plain words and keeps to the point. "
PLACES = ["France", "Japan", "Egypt", "Brazil", "Canada", "Italy", "India", "Norway"]
QUESTIONS = ["What is the capital of {}?", "Name a river in {}.", "Write a poem about {}.", "Where is {}?"]
MALFORMED = [b'{"messages": [', b'{"messages": 5}', b"[" * 100, b'{"messages": [], "colour": 1}', b'{"\xff": 1}']


class SoakSizes(NamedTuple):
    # A quarter takes only seconds, and the server's memory grows until it has its full number of graphs.
    requests: int = 40_000
    clients: int = 128
    context: int = 4096  # The clients' prompts would fill three times that.
    longest_reply: int = 32
    rare_reply: int = 400  # One in a hundred has this length, which outgrows the pages that it started with.
    chats: int = 32
    rules: tuple[int, ...] = (0, 1, 5, 12)  # A system message has the rule so many times, so prompts share pages.


def chats_of(sizes: SoakSizes) -> list[list[dict[str, str]]]:
    choices = random.Random(2)
    texts = [question.format(place) for place in PLACES for question in QUESTIONS][: sizes.chats]
    return [
        [{"role": "system", "content": RULE * choices.choice(sizes.rules)}, {"role": "user", "content": text}]
        for text in texts
    ]


def device_mib() -> float | None:
    """In use on all cards. The simulator's memory is the process's own."""
    if os.environ.get("KGEN_DEVICE", "").startswith("sim"):
        return None
    command = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    return sum(map(float, subprocess.run(command, check=True, capture_output=True, timeout=30).stdout.split()))


def text_of(response: Response, body: dict[str, Any]) -> str:
    """Refuses a reply that is not whole."""
    if response.status != 200:
        raise RuntimeError(f"status {response.status}: {response.pieces[0][:200]!r}")
    events = response.events() if body.get("stream") else [json.loads(response.pieces[0])]
    choices = [event["choices"][0] for event in events]
    ending = (choices[-1]["finish_reason"], events[-1]["timings"]["predicted_n"])
    if ending != ("length", body["max_tokens"]) and not (ending[0] == "stop" and ending[1] < body["max_tokens"]):
        raise RuntimeError(f"a reply of at most {body['max_tokens']} tokens ended with {ending}")
    return "".join(choice.get("message", choice.get("delta")).get("content") or "" for choice in choices)


class Soak:
    def __init__(self, server: Server, sizes: SoakSizes) -> None:
        self.server = server
        self.sizes = sizes
        self.chats = chats_of(sizes)
        self.first_tokens: list[str] = []  # Of each chat's greedy reply, from the idle server.
        self.random = random.Random(3)
        self.counts: Counter[str] = Counter()
        self.faults: list[str] = []

    async def learn_answers(self) -> None:
        for messages in self.chats:
            body = {"messages": messages, "max_tokens": 1, "temperature": 0, "cache_prompt": False}
            self.first_tokens.append(text_of(await self.server.fetch(CHAT, body), body))

    async def leave_early(self) -> None:
        """Some leave at once, and the others after a few tokens."""
        async with self.server.connect() as connection:
            pieces = self.random.randrange(3)
            body = {"messages": self.random.choice(self.chats), "stream": pieces > 0, "ignore_eos": True}
            response = connection.send(CHAT, body)
            if pieces > 0:
                await connection.receive(response, pieces)
        self.counts["left"] += 1

    async def send_nonsense(self, connection: Connection) -> None:
        response = await connection.receive(connection.send(CHAT, self.random.choice(MALFORMED)))
        self.counts["malformed"] += 1
        if response.status != 400:
            self.faults.append(f"a malformed request got {response.status}")

    async def ask(self, connection: Connection) -> None:
        chat = self.random.randrange(len(self.chats))
        is_greedy = self.random.random() < 0.5
        body = {
            "messages": self.chats[chat],
            "max_tokens": self.random.randint(1, self.sizes.longest_reply),
            "stream": self.random.random() < 0.5,
            "temperature": 0 if is_greedy else 0.8,
        }
        if self.random.random() < 0.01:
            body |= {"max_tokens": self.sizes.rare_reply, "ignore_eos": True}
        self.counts["valid"] += 1
        try:
            text = text_of(await connection.receive(connection.send(CHAT, body)), body)
        except RuntimeError as error:
            self.faults.append(str(error))
            return
        self.counts["greedy"] += is_greedy
        self.counts["agreed"] += is_greedy and text.startswith(self.first_tokens[chat])

    async def client(self, numbers: Iterator[int]) -> None:
        async with self.server.connect() as connection:
            for number in numbers:
                if number % 10 == 0:
                    await self.leave_early()
                elif number % 20 == 1:
                    await self.send_nonsense(connection)
                else:
                    await self.ask(connection)

    async def run(self, requests: int) -> None:
        numbers = iter(range(requests))
        await asyncio.gather(*(self.client(numbers) for _ in range(self.sizes.clients)))


def growth_row(what: str, sizes: list[float], target: float) -> Row:
    detail = f"MiB at the start and after each quarter: {', '.join(f'{size:,.0f}' for size in sizes)}"
    return Row(f"soak, growth of {what} in the second half", 100 * (sizes[4] / sizes[2] - 1), "%", "≤", target, detail)


async def soak(model: Path, bundle: Path, sizes: SoakSizes) -> AsyncIterator[Row]:
    async with serving(model, ["--kernels", bundle, "-c", sizes.context, "-np", sizes.clients]) as server:
        before = await server.metrics()
        work = Soak(server, sizes)
        await work.learn_answers()
        memory = [(server.resident_mib(), device_mib())]
        graphs = [before["graphs"]]
        start = time.perf_counter()
        for _ in range(4):
            await work.run(sizes.requests // 4)
            graphs.append((await server.idle_metrics())["graphs"])
            memory.append((server.resident_mib(), device_mib()))
        seconds = time.perf_counter() - start
        after = await server.idle_metrics()

    counts = work.counts
    detail = f"{counts['valid']:,} valid, {counts['left']:,} left, {counts['malformed']:,} malformed; {seconds:.1f} s"
    yield Row("soak, requests not answered", len(work.faults), "", "≤", 0, "; ".join([detail, *work.faults[:3]]))
    # A batch rounds differently from one sequence, so a near tie may fall the other way.
    share = 100 * counts["agreed"] / max(counts["greedy"], 1)
    yield Row("soak, greedy replies that start as they do alone", share, "%", "≥", 90, f"of {counts['greedy']:,}")
    lost = before["pages_free"] - after["pages_free"] - after["pages_cached"]
    detail = f"of {before['pages_free']:.0f}; {after['preemptions_total']:,.0f} preemptions"
    yield Row("soak, pages lost", abs(lost), "", "≤", 0, detail)
    replayed = 1 - after["passes_not_replayed_total"] / after["passes_total"]
    detail = f"{', '.join(f'{count:.0f}' for count in graphs)}; {replayed:.0%} of the passes had one"
    yield Row("soak, graphs added in the second half", graphs[4] - graphs[2], "", "≤", 0, detail)
    yield growth_row("the host's memory", [host for host, _ in memory], 5)
    if on_device := [device for _, device in memory if device is not None]:
        yield growth_row("the card's memory", on_device, 1)
