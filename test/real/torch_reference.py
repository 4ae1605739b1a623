"""Checks the PyTorch pass that judges the benchmarks' logits against llama.cpp's recorded logits. Needs PyTorch."""

import sys
import tempfile
from pathlib import Path
from statistics import median

import torch

sys.path.append(str(Path(__file__).resolve().parents[1] / "infer"))
import recordings

# isort: split
# Importing recordings has put bench/ on the path.
import torch_ops
from synth_models import TINY
from torch_model import Reference, covers, errors_of

# In the mix it is llama.cpp that rounds activations to 8 bits.
BOUNDS = {"f16": 5e-5, "mix": 1e-2}


def error_of(name, kind, folder):
    path = recordings.write_model(name, kind, folder)
    reference = Reference(name, path, kind=recordings.KINDS[kind])
    prompt = recordings.PROMPT
    # The other sequence is there to show that sequences do not mix.
    logits = reference.logits([prompt[::-1], prompt], last=len(prompt))[1].cpu()
    return median(errors_of(logits[recordings.COLUMNS], torch.from_numpy(recordings.load(path))))


def main():
    # The short prompt must cross blocks, as the benchmarks' do.
    torch_ops.QUERY_BLOCK = 7
    torch_ops.DELTA_BLOCK = 7
    agree = True
    with tempfile.TemporaryDirectory() as folder:
        for name in (name for name, model in TINY.items() if covers(model)):
            for kind, bound in BOUNDS.items():
                error = error_of(name, kind, Path(folder))
                print(f"{name}, {kind}: {error:.1e} ({bound:.0e})", flush=True)
                agree = agree and error <= bound
    if not agree:
        sys.exit("some logits do not agree with llama.cpp's")


if __name__ == "__main__":
    main()
