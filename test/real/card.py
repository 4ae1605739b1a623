"""A model's logits on the card against the simulator's, in prefill and token by token: card.py MODEL.gguf..."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

KGEN = os.environ.get("KGEN_EXECUTABLE", Path(__file__).resolve().parents[2] / "build/bin/kgen")


def logits(model, device, count, chunk):
    with tempfile.TemporaryDirectory() as folder:
        ids, out = ",".join(str(7 + 37 * i) for i in range(count)), Path(folder, "logits.npy")
        flags = [
            "--device",
            device,
            "--prompt-ids",
            ids,
            "-n",
            "0",
            "-c",
            "256",
            "-ub",
            str(chunk),
            "--logits-out",
            out,
        ]
        subprocess.run([KGEN, "run", model, *flags], check=True, capture_output=True)
        return np.load(out)


errors = []
for model in sys.argv[1:]:
    for count, chunk in ((100, 100), (8, 1)):
        card, simulated = (logits(model, device, count, chunk) for device in ("cuda", "sim:checks=off"))
        errors.append(((card - simulated) ** 2).sum() / (simulated**2).sum())
        print(f"{Path(model).name}, {count} tokens in chunks of {chunk}: error {errors[-1]:.1e}")
sys.exit(0 if max(errors) <= 2e-3 else 1)
