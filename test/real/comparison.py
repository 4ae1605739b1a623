"""kgen's side of a comparison on real weights, and the measure of it."""

import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[2]
KGEN = Path(os.environ.get("KGEN_EXECUTABLE", ROOT / "build/bin/kgen"))
LICENCE = " ".join((ROOT / "LICENSE").read_text().split())


def kgen_run(model, *flags):
    command = [KGEN, "run", model, "-c", 256, *flags]
    return subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE).stdout


def prompt_ids(ids):
    return ["--prompt-ids", ",".join(map(str, ids))]


def kgen_logits(model, ids):
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch) / "logits.npy"
        kgen_run(model, *prompt_ids(ids), "-n", 0, "--logits-out", out)
        return np.load(out)


def log_softmax(logits):
    shifted = logits.astype(np.float64) - logits.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def divergence(wanted, got):
    """The mean, over tokens, of the KL divergence between two sets of logits."""
    p, q = log_softmax(wanted), log_softmax(got)
    return float((np.exp(p) * (p - q)).sum(-1).mean())


def loses_as_little(kind, wanted, own, theirs):
    """Whether kgen's logits for a quantised file diverge from `wanted` at most 1.1 times as much as llama.cpp's."""
    own, theirs = divergence(wanted, own), divergence(wanted, theirs)
    print(f"{kind}: KL from the f16 model {own:.2e}; llama.cpp's {theirs:.2e}; ratio {own / theirs:.2f}", flush=True)
    return own <= 1.1 * theirs
