"""A PyTorch forward pass over the dequantised weights of a model from synth_gguf.py, and its verdict on logits."""

from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np
import torch
from synth_layouts import metadata
from synth_models import MODELS, Model
from torch_layers import LAYERS
from torch_weights import DEVICE, read_weights

BOUND = 2e-3
MOST_BOUND = 0.1  # Past this, the rounded pass has itself gone astray, and to match it would prove nothing.
SOFT_CAP = "final_logit_softcapping"
Batch = tuple[list[list[int]], list[np.ndarray]]  # sequences of one length, and the last logits of each


class Verdict(NamedTuple):
    error: float  # the median of `errors`
    bound: float
    errors: list[float]  # the normalised squared error of each sequence's logits
    rounded_errors: list[float]  # those of this pass with 8-bit activations, where the bound needed them


def covers(m: Model) -> bool:
    """The pass knows the benchmarked models, and not the variants that further keys describe."""
    return m.arch in LAYERS and not m.fused_qkv and set(m.keys) <= {SOFT_CAP}


def errors_of(got: torch.Tensor, wanted: torch.Tensor) -> list[float]:
    """A NaN counts as infinite, so that the errors can be sorted."""
    errors = (got - wanted).square().sum(-1) / wanted.square().sum(-1)
    return list(errors.nan_to_num(nan=torch.inf, posinf=torch.inf).tolist())


class Reference:
    def __init__(self, name: str, path: Path, layers: int | None = None, kind: str | None = None) -> None:
        """`layers` and `kind` are what synth_gguf.py was given."""
        self.model = MODELS[name]._replace(layers=layers or MODELS[name].layers)
        if not covers(self.model):
            raise ValueError(f"there is no PyTorch pass for {name}")
        self.weights = read_weights(name, self.model, path, kind)

    def logits(self, sequences: list[list[int]], last: int = 1, rounds: bool = False) -> torch.Tensor:
        """[sequences, last, vocabulary], after the last tokens of sequences of one length.

        With `rounds`, each product's activations are rounded to 8 bits in groups of 32.
        """
        m, w = self.model, self.weights._replace(rounds=rounds)
        ids = torch.tensor(sequences, device=DEVICE)
        torch.backends.cuda.matmul.allow_tf32 = ids.numel() > 4096
        x = w.get("token_embd.weight", ids.flatten()).reshape(*ids.shape, m.width)
        if m.arch.startswith("gemma"):
            x = x * m.width**0.5
        for layer in range(m.layers):
            x = LAYERS[m.arch](m, w, layer, x)
        logits = w.linear(w.norm(x[:, -last:], "output_norm"), "token_embd" if m.tied else "output")
        cap = metadata(m).get(f"{m.arch}.{SOFT_CAP}")
        return cap * torch.tanh(logits / cap) if isinstance(cap, float) else logits

    def judge_all(self, sequences: list[list[int]], logits: np.ndarray) -> Verdict:
        """Of the last logits of each sequence. The median counts, since rounding can tip a router's choice, which moves
        that token's logits far. Above BOUND, the bound is 1.5 times the error that 8-bit activations give here."""
        # A mixture's errors differ a hundredfold between tokens, so its bound is taken over more of them.
        last = 8 if self.model.experts else 1
        wanted = self.logits(sequences, last)
        if not wanted.isfinite().all():
            raise ValueError("PyTorch's own logits are not all finite")
        errors = errors_of(torch.from_numpy(logits).to(DEVICE), wanted[:, -1])
        if median(errors) <= BOUND and max(errors) < torch.inf:
            return Verdict(error=median(errors), bound=BOUND, errors=errors, rounded_errors=[])
        rounded = errors_of(self.logits(sequences, last, rounds=True).flatten(0, 1), wanted.flatten(0, 1))
        # No tipped router explains a value that is not finite.
        error = median(errors) if max(errors) < torch.inf else torch.inf
        bound = min(max(BOUND, 1.5 * median(rounded)), MOST_BOUND)
        return Verdict(error=error, bound=bound, errors=errors, rounded_errors=rounded)

    def judge(self, ids: list[int], logits: np.ndarray) -> tuple[float, float]:
        """The error of one sequence's last logits, and its bound."""
        verdict = self.judge_all([ids], logits[None])
        return verdict.error, verdict.bound


def judge_batches(name: str, path: Path, layers: int | None, batches: dict[str, Batch]) -> dict[str, Verdict]:
    """Gives the card's memory back afterwards, for the next model that is timed."""
    reference = Reference(name, path, layers)
    verdicts = {label: reference.judge_all(ids, np.stack(logits)) for label, (ids, logits) in batches.items()}
    del reference
    torch.cuda.empty_cache()
    return verdicts
