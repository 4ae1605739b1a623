"""`linear` on real weights against NumPy. Usage: linear.py MODEL.gguf, on the default device.

It takes the first Q4_K and the first Q6_K `ffn_down` of the file, and decodes them with the gguf package.
"""

import os
import subprocess
import sys
import tempfile

import gguf
import numpy as np

KGEN = os.environ.get("KGEN_EXECUTABLE", "build/bin/kgen")
LIMITS = {"exact": 1e-9, "fast": 1e-4}

model = sys.argv[1]
tensors = [t for t in gguf.GGUFReader(model).tensors if "ffn_down" in t.name]
with tempfile.TemporaryDirectory() as folder:
    for kind in ("Q4_K", "Q6_K"):
        tensor = next(t for t in tensors if t.tensor_type.name == kind)
        weights = gguf.dequantize(tensor.data, tensor.tensor_type).astype(np.float64)
        n, k = weights.shape
        for precision, limit in LIMITS.items():
            source = f"kernel k(x: f32[M, {k}], const w: {kind}[{n}, {k}]) -> (y: f32[M, {n}])"
            source += f" {{ y = linear(x, w, precision = {precision}) }}"
            for rows in (1, 8, 100):
                x = np.random.default_rng(rows).standard_normal((rows, k), dtype=np.float32)
                np.save(f"{folder}/x.npy", x)
                files = [f"--in=x={folder}/x.npy", f"--in=w={model}:{tensor.name}", f"--out=y={folder}/y.npy"]
                subprocess.run([KGEN, "launch", "-", *files], input=source, text=True, check=True)
                expected = x @ weights.T
                error = np.square(np.load(f"{folder}/y.npy") - expected).sum() / np.square(expected).sum()
                print(f"{kind} {precision} M={rows}: {error:.1e}")
                assert error <= limit
