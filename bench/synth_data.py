"""Writes the contents of a model's tensors on all cores, about as fast as the file system takes them."""

import errno
import math
import mmap
import os
import zlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from synth_blocks import FORMATS, Tensor, draw

PIECE_BYTES = 4 << 20
POOL_BYTES = 4 * PIECE_BYTES


class Piece(NamedTuple):
    """Whole rows of one tensor."""

    rows: Tensor
    number: int  # among the pieces of its tensor
    offset: int  # in the file
    pool: Tensor | None  # the random blocks that it is copied from, unless it is drawn afresh


def row_bytes(t: Tensor) -> int:
    return t._replace(dims=t.dims[:1]).size


def pool_of(t: Tensor) -> Tensor | None:
    """Drawing is slower than copying, so a layer's large matrices are cut, at random blocks, from a pool that all of
    their type and row length share. Routers and the vocabulary's matrices are not: two equal rows there would tie."""
    if t.size <= PIECE_BYTES or t.kind == "f32" or not t.name.startswith("blk."):
        return None
    return t._replace(name=f"pool of {t.kind} {t.dims[0]}", dims=(t.dims[0], POOL_BYTES // row_bytes(t)))


def pieces(t: Tensor, offset: int) -> Iterator[Piece]:
    rows, step = math.prod(t.dims[1:]), PIECE_BYTES // row_bytes(t)
    for number, first in enumerate(range(0, rows, step)):
        part = t._replace(dims=(t.dims[0], min(step, rows - first)))
        yield Piece(rows=part, number=number, offset=offset + first * row_bytes(t), pool=pool_of(t))


def generator(seed: int, name: str, number: int = 0) -> np.random.Generator:
    """A stream for each piece, so that a file does not depend on the order in which threads write it."""
    return np.random.default_rng([seed, zlib.crc32(name.encode()), number])


def write_tensors(descriptor: int, placed: list[tuple[Tensor, int]], seed: int) -> None:
    """Writes each tensor at its offset in a file that has its full size, and is open for reading too.

    Linux lets one write() at a time into a file, at about 1.5 GB/s, while threads fill a mapping side by side.
    """
    # Through a mapping, a full file system would end the process with SIGBUS.
    space, needed = os.fstatvfs(descriptor), sum(t.size for t, _ in placed)
    if needed > space.f_bavail * space.f_frsize:
        raise OSError(errno.ENOSPC, f"there is no room for the model's {needed / 1e9:.1f} GB")
    file = np.frombuffer(mmap.mmap(descriptor, 0), np.uint8)
    work = [piece for t, offset in placed for piece in pieces(t, offset)]
    wanted = list({piece.pool for piece in work if piece.pool})

    def write(piece: Piece) -> None:
        rng = generator(seed, piece.rows.name, piece.number)
        if piece.pool:
            block = FORMATS[piece.pool.kind].size
            start = block * int(rng.integers((piece.pool.size - piece.rows.size) // block))
            data = pools[piece.pool][start : start + piece.rows.size]
        else:
            data = draw(piece.rows, rng)
        file[piece.offset : piece.offset + len(data)] = data

    with ThreadPoolExecutor(min(16, len(os.sched_getaffinity(0)))) as threads:
        pools = dict(zip(wanted, threads.map(lambda pool: draw(pool, generator(seed, pool.name)), wanted), strict=True))
        list(threads.map(write, work))  # Reading the results raises what a thread raised.
