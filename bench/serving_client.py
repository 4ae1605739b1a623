"""Starts `kgen-infer serve`, and times its replies."""

import asyncio
import contextlib
import json
import re
import time
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from harness import INFER

HOST = "127.0.0.1"
COMPLETIONS = "/v1/completions"
CHAT = "/v1/chat/completions"


@dataclass
class Response:
    start: float = 0
    status: int = 0
    pieces: list[bytes] = field(default_factory=list)  # A stream's chunks, or else the whole body.
    times: list[float] = field(default_factory=list)  # When each piece arrived.

    def events(self) -> list[Any]:
        """Refuses a stream that did not end well."""
        *events, done, _ = b"".join(self.pieces).split(b"\n\n")
        if done != b"data: [DONE]":
            raise RuntimeError(f"a stream ended with {done[:300]!r}")
        return [json.loads(event.removeprefix(b"data: ")) for event in events]


class Connection:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.reader = reader
        self.writer = writer

    def send(self, path: str, body: dict[str, Any] | bytes | None) -> Response:
        """A POST, or with no body a GET. `receive` fills in the response."""
        data = json.dumps(body).encode() if isinstance(body, dict) else body or b""
        method = "GET" if body is None else "POST"
        head = f"{method} {path} HTTP/1.1\r\nHost: {HOST}\r\nContent-Length: {len(data)}\r\n\r\n"
        response = Response(start=time.perf_counter())
        self.writer.write(head.encode() + data)
        return response

    async def receive(self, response: Response, most_pieces: int | None = None) -> Response:
        head = await self.reader.readuntil(b"\r\n\r\n")
        response.status = int(head.split()[1])
        if length := re.search(rb"Content-Length: (\d+)", head):
            response.pieces.append(await self.reader.readexactly(int(length[1])))
            response.times.append(time.perf_counter())
            return response
        while len(response.pieces) != most_pieces:
            size = int(await self.reader.readline(), 16)
            piece = await self.reader.readexactly(size + 2)
            if size == 0:
                break
            response.pieces.append(piece[:-2])
            response.times.append(time.perf_counter())
        return response

    async def fetch(self, path: str, body: dict[str, Any] | None = None) -> Response:
        """Refuses any status but 200."""
        response = await self.receive(self.send(path, body))
        if response.status != 200:
            raise RuntimeError(f"{path} gave {response.status}: {response.pieces[0][:300]!r}")
        return response


@dataclass
class Server:
    pid: int
    port: int

    @contextlib.asynccontextmanager
    async def connect(self) -> AsyncIterator[Connection]:
        reader, writer = await asyncio.open_connection(HOST, self.port)
        try:
            yield Connection(reader, writer)
        finally:
            writer.close()

    async def fetch(self, path: str, body: dict[str, Any] | None = None) -> Response:
        async with self.connect() as connection:
            return await connection.fetch(path, body)

    async def metrics(self) -> dict[str, float]:
        lines = (await self.fetch("/metrics")).pieces[0].decode().splitlines()
        pairs = [line.split(" ") for line in lines if not line.startswith("#")]
        return {name.removeprefix("kgen_"): float(value) for name, value in pairs}

    async def idle_metrics(self) -> dict[str, float]:
        while (metrics := await self.metrics())["sequences_running"] + metrics["sequences_waiting"] > 0:
            await asyncio.sleep(0.01)
        return metrics

    def resident_mib(self) -> float:
        """Without the pages of files, which come and go with the model's mapping."""
        fields = dict(line.split(":", 1) for line in Path(f"/proc/{self.pid}/status").read_text().splitlines())
        return int(fields.get("RssAnon", fields["VmRSS"]).split()[0]) / 1024


@contextlib.asynccontextmanager
async def running(*arguments: object, **pipes: Any) -> AsyncIterator[asyncio.subprocess.Process]:
    """A command of kgen-infer, which does not outlive the context."""
    process = await asyncio.create_subprocess_exec(INFER, *map(str, arguments), limit=1 << 24, **pipes)
    try:
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.kill()
        await process.wait()


async def announced_port(log: asyncio.StreamReader) -> int:
    lines = []
    async for line in log:
        if found := re.match(rb"Listening on http://\S+:(\d+)", line):
            return int(found[1])
        lines.append(line.decode())
    raise RuntimeError(f"the server did not start: {''.join(lines)}")


@contextlib.asynccontextmanager
async def serving(model: Path, flags: Sequence[object]) -> AsyncIterator[Server]:
    async with running("serve", model, "--host", HOST, "--port", 0, *flags, stderr=asyncio.subprocess.PIPE) as process:
        assert process.stderr
        yield Server(process.pid, await announced_port(process.stderr))
        with contextlib.suppress(ProcessLookupError):
            process.terminate()
        if await process.wait() != 0:
            raise RuntimeError(f"the server ended with {process.returncode}: {(await process.stderr.read()).decode()}")
