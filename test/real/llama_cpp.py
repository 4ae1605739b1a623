"""llama.cpp on the CPU, as the peer that kgen's logits are held against."""

import json
import subprocess
from pathlib import Path

import numpy as np


class LlamaCpp:
    def __init__(self, prefix, scratch):
        """`prefix` is where llama.cpp is installed. A small program that uses it is built in the folder `scratch`."""
        self.prefix = Path(prefix).resolve()
        self.program = Path(scratch).resolve() / "llama_logits"
        source = Path(__file__).with_name("llama_logits.c")
        folders = [f"-I{self.prefix}/include", f"-L{self.prefix}/lib", f"-Wl,-rpath,{self.prefix}/lib"]
        subprocess.run(["cc", source, *folders, "-lllama", "-lggml", "-o", self.program], check=True)

    def version(self):
        """The name of conda's package, as its programs report build 1 whatever the release."""
        packages = list(self.prefix.glob("conda-meta/llama.cpp-*.json"))
        if not packages:
            raise RuntimeError(f"{self.prefix} is not a conda environment that holds llama.cpp")
        return packages[0].stem

    def tokenize(self, model, text):
        return json.loads(output(self.prefix / "bin/llama-tokenize", "-m", model, "--ids", "-p", text))

    def logits(self, model, ids):
        return np.frombuffer(output(self.program, model, *ids), "f4").reshape(len(ids), -1)


def output(*command):
    """llama.cpp logs a page for each model, which is shown only if it fails."""
    result = subprocess.run(list(map(str, command)), capture_output=True)
    if result.returncode != 0:
        raise RuntimeError(f"{command[0]} failed:\n{result.stderr.decode(errors='replace')[-2000:]}")
    return result.stdout
