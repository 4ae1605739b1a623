"""The operations of a forward pass that need no weights. Heads are laid out as [sequences, tokens, heads, size]."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F

QUERY_BLOCK = 1024  # The scores of a whole long prompt would not fit in memory.
DELTA_BLOCK = 128


def rms_norm(x: torch.Tensor, eps: float) -> torch.Tensor:
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + eps)


def round_to_8_bits(x: torch.Tensor) -> torch.Tensor:
    groups = x.reshape(-1, 32)
    scales = groups.abs().amax(1, keepdim=True).clamp_min(1e-30) / 127
    return ((groups / scales).round() * scales).reshape(x.shape)


class Rope(NamedTuple):
    rates: torch.Tensor  # radians a token, for each pair that turns
    adjacent: bool = False  # a pair is two neighbours, and not one value from each half
    gain: float = 1.0

    def __call__(self, x: torch.Tensor) -> torch.Tensor:
        pairs = len(self.rates)
        angles = torch.arange(x.shape[1], device=x.device)[:, None, None] * self.rates.to(x.device)
        cos = self.gain * angles.cos().float()
        sin = self.gain * angles.sin().float()
        turning, rest = x[..., : 2 * pairs], x[..., 2 * pairs :]
        a, b = (turning[..., 0::2], turning[..., 1::2]) if self.adjacent else turning.chunk(2, -1)
        # Adjacent pairs come out in another order, which no score sees, since queries and keys share it.
        return torch.cat([a * cos - b * sin, b * cos + a * sin, rest], -1)


def rope_rates(base: float, size: int) -> torch.Tensor:
    return base ** (-torch.arange(0, size, 2, dtype=torch.double) / size)


def yarn(base: float, size: int, factor: float, original_context: int) -> Rope:
    """Pairs that turn 32 times in the original context keep their rate; those that turn once are slowed by `factor`."""

    def pair_that_turns(times: int) -> float:
        return size * math.log(original_context / (2 * math.pi * times)) / (2 * math.log(base))

    first, last = math.floor(pair_that_turns(32)), math.ceil(pair_that_turns(1))
    slowed = ((torch.arange(size // 2, dtype=torch.double) - first) / (last - first)).clamp(0, 1)
    return Rope(rope_rates(base, size) * (1 - slowed + slowed / factor), gain=1 + 0.1 * math.log(factor))


def attend(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, window: int = 0, sinks: torch.Tensor | None = None
) -> torch.Tensor:
    """Causal attention of queries that are already scaled. A sink is a head's score for a value of zero."""
    sequences, tokens, heads, _ = q.shape
    places = torch.arange(tokens, device=q.device)
    out = q.new_empty(sequences, tokens, heads, v.shape[-1])
    for sequence in range(sequences):
        queries = q[sequence].transpose(0, 1)
        keys, values = (t[sequence].transpose(0, 1).repeat_interleave(heads // t.shape[2], 0) for t in (k, v))
        for first in range(0, tokens, QUERY_BLOCK):
            asking = slice(first, first + QUERY_BLOCK)
            seen = slice(max(first - window, 0) if window else 0, asking.stop)
            distance = places[asking, None] - places[seen]
            scores = queries[:, asking] @ keys[:, seen].mT
            scores.masked_fill_((distance < 0) | (distance >= (window or tokens)), -math.inf)
            result = scores.softmax(-1) @ values[:, seen]
            if sinks is not None:
                result *= torch.sigmoid(scores.logsumexp(-1) - sinks[:, None])[..., None]
            out[sequence, asking] = result.transpose(0, 1)
    return out


def causal_conv(x: torch.Tensor, taps: torch.Tensor) -> torch.Tensor:
    """Of [sequences, tokens, channels] with [channels, taps]. The last tap meets the current token."""
    count = taps.shape[1]
    padded = F.pad(x, (0, 0, count - 1, 0))
    out = torch.zeros_like(x)
    for tap in range(count):
        out.addcmul_(padded[:, tap : tap + x.shape[1]], taps[:, tap])
    return out


def delta_rule(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, log_decay: torch.Tensor, beta: torch.Tensor
) -> torch.Tensor:
    """For each token: S *= decay; u = beta (v - k S); S += k' u; out = q S.

    A loop over tokens would take seconds. Within a block each u is linear in the earlier ones, so one triangular solve
    gives them all.
    """
    state = q.new_zeros(q.shape[0], q.shape[2], k.shape[-1], v.shape[-1])
    blocks = (t.transpose(1, 2).split(DELTA_BLOCK, 2) for t in (q, k, v, log_decay[..., None], beta[..., None]))
    out = []
    for queries, keys, values, log_decays, betas in zip(*blocks, strict=True):
        total = log_decays.cumsum(2)
        since_start = total.exp()
        between = (total - total.mT).tril().exp().tril()
        coupling = (betas * between * (keys @ keys.mT)).tril(-1)
        alone = betas * (values - since_start * (keys @ state))
        updates = torch.linalg.solve_triangular(coupling, alone, upper=False, unitriangular=True)
        out.append(since_start * (queries @ state) + (between * (queries @ keys.mT)) @ updates)
        state = since_start[:, :, -1:] * state + (between[:, :, -1, :, None] * keys).mT @ updates
    return torch.cat(out, 2).transpose(1, 2)
