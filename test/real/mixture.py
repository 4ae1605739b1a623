"""granite-3.1-1b-a400m-instruct, a real mixture of experts, against llama.cpp: mixture.py FOLDER LLAMA_PREFIX

FOLDER holds f16.gguf from `scripts/get_model.py --model granite`, and Q4_K_M.gguf from llama-quantize. LLAMA_PREFIX is
where llama.cpp is installed. kgen runs on $KGEN_DEVICE.
"""

import argparse
import json
import sys
from pathlib import Path

import numpy as np
from comparison import LICENCE, kgen_logits, kgen_run, loses_as_little
from llama_cpp import LlamaCpp

TOKENS = 128  # The most that is taken of each text.
STORY = (
    "The ferry left the harbour a little after six, while the market was still being set up. Most of the passengers "
    "worked on the island and had made the crossing so often that they no longer looked out of the windows. A teacher "
    "marked essays at one of the tables, two builders argued about the price of timber, and a girl with a bicycle "
    "asked the cook whether the weather would hold until the evening. He said that it would not, and that anyone who "
    "wanted to sleep at home should take the early boat back."
)
SCIENCE = (
    "Tides are caused mainly by the Moon, whose gravity pulls harder on the near side of the Earth than on the far "
    "side. The oceans therefore bulge in two places, and most coasts see two high tides a day. The Sun has the same "
    "effect at less than half the strength. At new moon and at full moon the two add up, which gives spring tides; a "
    "week later they work against each other. The shape of a bay matters as much: where its water sloshes at the same "
    "rate as the tide, the range can pass ten metres."
)
CODE = """def merge(left, right):
    result = []
    i = j = 0
    while i < len(left) and j < len(right):
        if left[i] <= right[j]:
            result.append(left[i])
            i += 1
        else:
            result.append(right[j])
            j += 1
    return result + left[i:] + right[j:]


def sort(items):
    if len(items) < 2:
        return items
    middle = len(items) // 2
    return merge(sort(items[:middle]), sort(items[middle:]))
"""
TEXTS = {"story": STORY, "licence": LICENCE, "science": SCIENCE, "code": CODE}
# The template's own system message would be three times as long as the rest of the prompt.
QUESTION = ["-sys", "Be brief.", "-p", "What is the capital of France?"]
ANSWER = "Paris"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("prefix")
    arguments = parser.parse_args()
    peer = LlamaCpp(arguments.prefix, arguments.folder)
    exact, quantised = arguments.folder / "f16.gguf", arguments.folder / "Q4_K_M.gguf"
    wanted, own, theirs = [], [], []
    for name, text in TEXTS.items():
        ids = peer.tokenize(exact, text)[:TOKENS]
        wanted.append(peer.logits(exact, ids))
        own.append(kgen_logits(quantised, ids))
        theirs.append(peer.logits(quantised, ids))
        loses_as_little(f"{name}, {len(ids)} tokens", wanted[-1], own[-1], theirs[-1])

    # A few tokens carry much of one text's divergence, so the texts are judged together.
    close = loses_as_little("all texts", np.concatenate(wanted), np.concatenate(own), np.concatenate(theirs))
    reply = json.loads(kgen_run(quantised, *QUESTION, "-n", 16, "--temp", 0, "--json"))
    print(f"{QUESTION[-1]} {reply['text']}")
    sensible = ANSWER in reply["text"] and reply["stop_reason"] == "end"
    sys.exit(0 if close and sensible else 1)


if __name__ == "__main__":
    main()
