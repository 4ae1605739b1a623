"""GGUF blocks as PyTorch tensors, decoded independently of kgen."""

import torch
from synth_blocks import FORMATS

E2M1 = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)


def half_at(blocks: torch.Tensor, offset: int) -> torch.Tensor:
    return blocks[:, offset : offset + 2].contiguous().view(torch.half).float()


def nibbles_of_runs(packed: torch.Tensor) -> torch.Tensor:
    pairs = packed.reshape(-1, 4, 1, 32)
    return torch.cat([pairs & 15, pairs >> 4], 2).reshape(-1, 8, 32)


def scaled_runs(blocks: torch.Tensor, codes: torch.Tensor) -> torch.Tensor:
    """Q4_K and Q5_K give each of eight runs of 32 codes a scale and a minimum."""
    low, middle, high = blocks[:, 4:8], blocks[:, 8:12], blocks[:, 12:16]
    scales = half_at(blocks, 0) * torch.cat([low & 63, high & 15 | low >> 6 << 4], 1)
    minimums = half_at(blocks, 2) * torch.cat([middle & 63, high >> 4 | middle >> 6 << 4], 1)
    return scales[..., None] * codes - minimums[..., None]


def q4_k(blocks: torch.Tensor) -> torch.Tensor:
    return scaled_runs(blocks, nibbles_of_runs(blocks[:, 16:]))


def q5_k(blocks: torch.Tensor) -> torch.Tensor:
    fifth_bits = torch.stack([blocks[:, 16:48] >> run & 1 for run in range(8)], 1)
    return scaled_runs(blocks, nibbles_of_runs(blocks[:, 48:]) | fifth_bits << 4)


def q6_k(blocks: torch.Tensor) -> torch.Tensor:
    nibbles, crumbs = blocks[:, :128].reshape(-1, 2, 64), blocks[:, 128:192].reshape(-1, 2, 32)
    codes = torch.cat([nibbles & 15, nibbles >> 4], 2) | torch.cat([crumbs >> s & 3 for s in (0, 2, 4, 6)], 2) << 4
    scales = half_at(blocks, 208) * blocks[:, 192:208].view(torch.int8)
    return scales[..., None] * (codes.reshape(-1, 16, 16).float() - 32)


def q8_0(blocks: torch.Tensor) -> torch.Tensor:
    return half_at(blocks, 0) * blocks[:, 2:].view(torch.int8)


def q5_0(blocks: torch.Tensor) -> torch.Tensor:
    nibbles = torch.cat([blocks[:, 6:] & 15, blocks[:, 6:] >> 4], 1)
    fifth_bits = torch.stack([blocks[:, 2:6] >> bit & 1 for bit in range(8)], 2).flatten(1)
    return half_at(blocks, 0) * ((nibbles | fifth_bits << 4).float() - 16)


def mxfp4(blocks: torch.Tensor) -> torch.Tensor:
    values = torch.tensor([*E2M1, *(-value for value in E2M1)], device=blocks.device)
    codes = torch.cat([blocks[:, 1:] & 15, blocks[:, 1:] >> 4], 1)
    return torch.exp2(blocks[:, :1].float() - 127) * values[codes.long()]


DECODERS = {"q4_k": q4_k, "q5_k": q5_k, "q6_k": q6_k, "q8_0": q8_0, "q5_0": q5_0, "mxfp4": mxfp4}
FLOATS = {"f32": torch.float, "f16": torch.half}


def dequantise(kind: str, rows: torch.Tensor) -> torch.Tensor:
    """From uint8 [rows, bytes a row] to f32."""
    if kind in FLOATS:
        return rows.view(FLOATS[kind]).float()
    return DECODERS[kind](rows.reshape(-1, FORMATS[kind].size)).reshape(len(rows), -1)
