"""Seeded random contents for a tensor of any storage type: random bytes, with the scale fields set afterwards."""

import copy
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

CHUNK_BYTES = 1 << 19  # stays in cache between being drawn, patched and written


class Format(NamedTuple):
    code: int  # the tensor's type in GGUF
    file_type: int  # general.file_type of a file made of this type
    weights: int  # in a block
    size: int  # bytes of a block
    spread: float = 1.0  # standard deviation of random blocks whose scale is 1
    scale_at: int = 0  # byte offset of the f16 scale
    minimum: float = 0.0  # the f16 after the scale, as the multiple of it that centres the weights
    signed: bool = False  # the codes lean to one side, so scales take either sign
    fallback: str = "f16"  # llama-quantize's choice for rows that are not whole blocks


FORMATS = {
    "f32": Format(0, 0, 1, 4),
    "f16": Format(1, 1, 1, 2),
    "bf16": Format(30, 32, 1, 2),
    "q8_0": Format(8, 7, 32, 34, 73.5),
    "q5_1": Format(7, 9, 32, 24, 9.23, minimum=-15.5),
    "q5_0": Format(6, 8, 32, 22, 9.25, signed=True),
    "q4_0": Format(2, 2, 32, 18, 4.64, signed=True),
    "iq4_nl": Format(20, 25, 32, 18, 67.4, signed=True),
    "mxfp4": Format(39, 38, 32, 17, 2.926),
    "q6_k": Format(14, 18, 256, 210, 1367, scale_at=208, fallback="q8_0"),
    "q5_k": Format(13, 16, 256, 176, 527, minimum=15.5, fallback="q5_1"),
    "q4_k": Format(12, 14, 256, 144, 258, minimum=7.5, fallback="q5_0"),
    "q3_k": Format(11, 11, 256, 110, 43.4, scale_at=108, signed=True, fallback="q4_0"),
    "q2_k": Format(10, 10, 256, 84, 13.9, scale_at=80, minimum=1.5, fallback="q4_0"),
    "iq4_xs": Format(23, 30, 256, 136, 1245, signed=True, fallback="iq4_nl"),
    "iq3_s": Format(21, 26, 256, 110, 140, fallback="iq4_nl"),
    "iq3_xxs": Format(18, 23, 256, 98, 142, fallback="iq4_nl"),
    "iq2_s": Format(22, 28, 256, 82, 56.5, fallback="iq4_nl"),
    "iq2_xs": Format(17, 20, 256, 74, 56.0, fallback="iq4_nl"),
    "iq2_xxs": Format(16, 19, 256, 66, 53.4, fallback="iq4_nl"),
}


class Tensor(NamedTuple):
    name: str
    dims: tuple[int, ...]  # GGUF order: the contiguous dimension first
    kind: str  # a key of FORMATS; empty for a matrix whose type is still to be chosen
    gain: float = 1.0  # the standard deviation is gain / sqrt(K), where K is dims[0]
    mean: float | tuple[float, ...] = 0.0  # f32 only
    centred: bool = False  # q4_k only: each run of 32 weights has mean 0, not just the whole tensor

    @property
    def size(self) -> int:
        return math.prod(self.dims) // FORMATS[self.kind].weights * FORMATS[self.kind].size


def random_bytes(count: int, rng: np.random.Generator) -> np.ndarray:
    return rng.integers(0, 1 << 64, (count + 7) // 8, dtype=np.uint64).view(np.uint8)[:count]


def floats(t: Tensor, rng: np.random.Generator) -> Iterator[np.ndarray]:
    count, step, deviation = math.prod(t.dims), CHUNK_BYTES // 4, t.gain / math.sqrt(t.dims[0])
    for start in range(0, count, step):
        yield (np.asarray(t.mean) + deviation * rng.standard_normal(min(step, count - start))).astype("<f4")


def halves(t: Tensor, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Picks from a symmetric table of normal values, which is far quicker than drawing and rounding each."""
    values = rng.standard_normal(1 << 15) * t.gain / math.sqrt(t.dims[0])
    values = np.concatenate([values, -values]).astype("<f4")
    table = values.astype("<f2").view("<u2") if t.kind == "f16" else (values.view("<u4") >> 16).astype("<u2")
    for start in range(0, t.size, CHUNK_BYTES):
        yield table.take(random_bytes(min(CHUNK_BYTES, t.size - start), rng).view("<u2"), mode="wrap")


def set_exponents(chunk: np.ndarray, scale: float, rng: np.random.Generator) -> None:
    """MXFP4 scales are powers of two: mix the two around `scale` so that the mean square is its square."""
    low = math.floor(math.log2(scale))
    chunk[:, 0] = (rng.random(len(chunk)) < ((scale / 2.0**low) ** 2 - 1) / 3) + np.uint8(127 + low)


def set_scales(chunk: np.ndarray, f: Format, deviation: np.ndarray) -> None:
    fields, at = chunk.view("<f2"), f.scale_at // 2
    scale = deviation / f.spread
    fields[:, at] = np.copysign(scale, fields.view("<i2")[:, at]) if f.signed else scale
    if f.minimum:
        fields[:, at + 1] = deviation * f.minimum / f.spread


def centre_runs(chunk: np.ndarray) -> None:
    """Make each of a Q4_K block's eight minimums equal to its scale."""
    packed = chunk.view("<u4")
    packed[:, 2] = packed[:, 1]
    packed[:, 3] = (packed[:, 3] & 0x0F0F0F0F) * 0x11


def blocks(t: Tensor, rng: np.random.Generator) -> Iterator[np.ndarray]:
    # In the random stream all of a tensor's bytes come before its scales, whatever the chunk size.
    f, byte_rng = FORMATS[t.kind], copy.deepcopy(rng)
    rng.bit_generator.advance((t.size + 7) // 8)  # type: ignore[attr-defined]
    centred = t.centred and t.kind == "q4_k"
    if centred:
        f = f._replace(spread=168)
    step = CHUNK_BYTES // (8 * f.size) * 8 * f.size
    for start in range(0, t.size, step):
        chunk = random_bytes(min(step, t.size - start), byte_rng).reshape(-1, f.size)
        if centred:
            centre_runs(chunk)
        if t.kind == "q8_0":
            chunk *= chunk != 0x80  # quantisers never write -128
        if t.kind == "mxfp4":
            set_exponents(chunk, t.gain / math.sqrt(t.dims[0]) / f.spread, rng)
        else:
            set_scales(chunk, f, rng.uniform(0.75, 1.25, len(chunk)) / (math.sqrt(t.dims[0]) / t.gain))
        yield chunk


def fill(t: Tensor, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """The tensor's bytes, a chunk at a time."""
    return {"f32": floats, "f16": halves, "bf16": halves}.get(t.kind, blocks)(t, rng)


def draw(t: Tensor, rng: np.random.Generator) -> np.ndarray:
    """All of the tensor's bytes."""
    return np.concatenate([chunk.view(np.uint8).ravel() for chunk in fill(t, rng)])


def random_matrix(kind: str, rows: int, columns: int) -> np.ndarray:
    """As uint8 [rows, bytes a row]."""
    return draw(Tensor("w", (columns, rows), kind), np.random.default_rng(0)).reshape(rows, -1)
