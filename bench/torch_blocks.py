"""Q4_K and Q6_K blocks as PyTorch tensors, decoded independently of kgen."""

import torch


def half_at(blocks: torch.Tensor, offset: int) -> torch.Tensor:
    return blocks[:, offset : offset + 2].contiguous().view(torch.half).float()


def q4_k(blocks: torch.Tensor) -> torch.Tensor:
    low, middle, high = blocks[:, 4:8], blocks[:, 8:12], blocks[:, 12:16]
    scales = half_at(blocks, 0) * torch.cat([low & 63, high & 15 | low >> 6 << 4], 1)
    minimums = half_at(blocks, 2) * torch.cat([middle & 63, high >> 4 | middle >> 6 << 4], 1)
    pairs = blocks[:, 16:].reshape(-1, 4, 1, 32)
    codes = torch.cat([pairs & 15, pairs >> 4], 2).reshape(-1, 8, 32)
    return scales[..., None] * codes - minimums[..., None]


def q6_k(blocks: torch.Tensor) -> torch.Tensor:
    nibbles, crumbs = blocks[:, :128].reshape(-1, 2, 64), blocks[:, 128:192].reshape(-1, 2, 32)
    codes = torch.cat([nibbles & 15, nibbles >> 4], 2) | torch.cat([crumbs >> s & 3 for s in (0, 2, 4, 6)], 2) << 4
    scales = half_at(blocks, 208) * blocks[:, 192:208].view(torch.int8)
    return scales[..., None] * (codes.reshape(-1, 16, 16).float() - 32)


def dequantise(kind: str, rows: torch.Tensor) -> torch.Tensor:
    """From uint8 [rows, bytes a row] to f32."""
    blocks = q4_k(rows.reshape(-1, 144)) if kind == "q4_k" else q6_k(rows.reshape(-1, 210))
    return blocks.reshape(len(rows), -1)
