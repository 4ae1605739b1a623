"""Records llama.cpp's logits for each tiny model, in f16 and in its usual mix, in test/infer/recorded/.

Run it after a change to what bench/synth_*.py write. It needs conda-forge's llama.cpp:
    micromamba create -p PREFIX -c conda-forge 'llama.cpp=*=cpu*'
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
from llama_cpp import LlamaCpp

sys.path.append(str(Path(__file__).resolve().parents[1] / "infer"))
import recordings


def record(peer, names, folder):
    version = peer.version()
    for name in names:
        for kind in recordings.KINDS:
            model = recordings.write_model(name, kind, folder)
            logits = peer.logits(model, recordings.PROMPT)
            if not np.isfinite(logits).all():
                sys.exit(f"llama.cpp's logits for {model.name} are not all finite")
            recordings.store(model, logits, version)
            np.save(model.with_suffix(".npy"), logits)
            print(f"{model.stem}: recorded with {version}", flush=True)
    (folder / "ids.txt").write_text(",".join(map(str, recordings.PROMPT)) + "\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefix", help="where llama.cpp is installed")
    parser.add_argument("--only", nargs="+", choices=recordings.NAMES, default=recordings.NAMES, metavar="MODEL")
    parser.add_argument("--keep", type=Path, help="a folder in which to leave the models, all logits and the prompt")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.keep or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        record(LlamaCpp(arguments.prefix, scratch), arguments.only, folder)


if __name__ == "__main__":
    main()
