"""Sends a list of requests through the scheduler."""

import json
import os

import numpy as np
from programs import infer, json_lines

# The search for races doubles the simulator's time, and test/gpu has searched these schedules.
DEVICE = os.environ.get("KGEN_TEST_DEVICE", "sim:checks=off")


def answers(path, requests, *flags, status=0):
    """From a file, so that the batches do not depend on when the lines arrive."""
    lines = path.with_suffix(f".{os.getpid()}.jsonl")
    lines.write_text("".join(json.dumps(request) + "\n" for request in requests))
    replies = json_lines(infer("generate", path, "--jsonl", lines, "--device", DEVICE, *flags, status=status).out)
    assert len(replies) == len(requests)
    return replies


def assert_greedy(model, requests, replies):
    for request, reply in zip(requests, replies, strict=True):
        prompt, tokens = request["prompt_ids"], reply["tokens"]
        logits = model.forward(prompt + tokens)[len(prompt) - 1 : -1]
        logits[:, 2] = -np.inf  # The stop token is never part of a reply.
        assert len(tokens) == request["n"]
        assert (logits.max(1) - logits[range(len(tokens)), tokens]).max() < 0.01
