"""The tiny models of bench/synth_gguf.py, and llama.cpp's logits for them as test/real/record_logits.py stored them."""

import hashlib
import sys
from pathlib import Path

import numpy as np

sys.path.append(str(Path(__file__).resolve().parents[2] / "bench"))
import synth_gguf
from synth_models import TINY

FOLDER = Path(__file__).resolve().parent / "recorded"
NAMES = list(TINY)
KINDS = {"f16": "f16", "mix": None}
# Three times as long as the tiny models' windows.
PROMPT = [(37 * place * place + 101 * place + 7) % 509 for place in range(24)]
# The context that llama.cpp ran with. Its size chooses between phi3's two sets of rope factors.
CONTEXT = 512
# Every logit depends on the whole pass, so a third of them tell as much as all.
COLUMNS = np.s_[:, ::3]


def write_model(name, kind, folder):
    path = folder / f"{name}-{kind}.gguf"
    synth_gguf.write(name, path, KINDS[kind])
    return path


def checksum(model):
    return hashlib.sha256(model.read_bytes()).hexdigest()


def store(model, logits, version):
    FOLDER.mkdir(exist_ok=True)
    np.savez_compressed(
        FOLDER / f"{model.stem}.npz",
        logits=logits[COLUMNS].astype(np.float16),
        prompt=PROMPT,
        sha256=checksum(model),
        llama_cpp=version,
    )


def load(model):
    """llama.cpp's logits[COLUMNS] after each token of PROMPT, for a file from write_model."""
    with np.load(FOLDER / f"{model.stem}.npz") as recording:
        same = recording["sha256"] == checksum(model) and recording["prompt"].tolist() == PROMPT
        assert same, f"{model.name} or the prompt is not what was recorded: run test/real/record_logits.py again"
        return recording["logits"].astype(np.float32)
