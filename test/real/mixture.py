"""granite-3.1-1b-a400m-instruct, a real mixture of experts, against llama.cpp: mixture.py FOLDER LLAMA_PREFIX

FOLDER holds f16.gguf from `scripts/get_model.py --model granite`, and Q4_K_M.gguf from llama-quantize. LLAMA_PREFIX is
where llama.cpp is installed. Its logits are kept in FOLDER for the next run. kgen runs on $KGEN_DEVICE.
"""

import argparse
import json
import sys
from pathlib import Path

import numpy as np
from comparison import kgen_logits, kgen_run, loses_as_little
from llama_cpp import LlamaCpp

TOKENS = 96
# Ordinary prose. On a licence, which the model knows by heart, quantising costs three times as much divergence.
TEXT = (
    "The ferry left the harbour a little after six, while the market was still being set up. Most of the passengers "
    "worked on the island and had made the crossing so often that they no longer looked out of the windows. A teacher "
    "marked essays at one of the tables, two builders argued about the price of timber, and a girl with a bicycle "
    "asked the cook whether the weather would hold until the evening. He said that it would not, and that anyone who "
    "wanted to sleep at home should take the early boat back."
)
# The template's own system message would be three times as long as the rest of the prompt.
QUESTION = ["-sys", "Be brief.", "-p", "What is the capital of France?"]
ANSWER = "Paris"


def peer_logits(peer, model, ids):
    kept = model.with_suffix(".llama.npz")
    origin = f"{peer.version()} {model.stat().st_mtime_ns} {ids}"
    if not kept.exists() or np.load(kept)["origin"] != origin:
        np.savez(kept, logits=peer.logits(model, ids), origin=origin)
    return np.load(kept)["logits"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("prefix")
    arguments = parser.parse_args()
    peer = LlamaCpp(arguments.prefix, arguments.folder)
    exact, quantised = arguments.folder / "f16.gguf", arguments.folder / "Q4_K_M.gguf"
    ids = peer.tokenize(exact, TEXT)[:TOKENS]
    wanted, theirs = peer_logits(peer, exact, ids), peer_logits(peer, quantised, ids)

    close = loses_as_little("Q4_K_M", wanted, kgen_logits(quantised, ids), theirs)
    reply = json.loads(kgen_run(quantised, *QUESTION, "-n", 16, "--temp", 0, "--json"))
    print(f"{QUESTION[-1]} {reply['text']}")
    sensible = ANSWER in reply["text"] and reply["stop_reason"] == "end"
    sys.exit(0 if close and sensible else 1)


if __name__ == "__main__":
    main()
