"""A layer with a window keeps little more than that window, and reuses its pages."""

import json

import numpy as np
import pytest
from models import Tiny, error, tokens_of
from programs import infer, json_lines


@pytest.fixture(scope="module")
def windowed(tmp_path_factory, environment):
    keys = {"attention.sliding_window": 70, "context_length": 1 << 16}
    return Tiny(tmp_path_factory.mktemp("windowed") / "m.gguf", keys=keys).write().compile()


def test_the_cache_does_not_grow_with_the_context(windowed):
    def cache_bytes(context):
        report = infer("bench", windowed.path, "-p", 1, "-n", 0, "-ub", 64, "-c", context, "--json")
        return json.loads(report.out)["cache_bytes"]

    token_bytes = 2 * windowed.size * 2
    assert cache_bytes(1024) == cache_bytes(1 << 16) <= 5 * 64 * token_bytes


def test_a_prompt_far_longer_than_the_cache(windowed):
    tokens = tokens_of(600)
    assert error(windowed.logits(tokens, "-ub", 50), windowed.forward(tokens)) < 1e-5


def assert_greedy_replies(model, requests, *flags):
    lines = "".join(json.dumps(request) + "\n" for request in requests)
    result = infer("generate", model.path, "--jsonl", "-", "--temp", 0, "--ignore-eos", "-ub", 32, *flags, stdin=lines)
    for request, reply in zip(requests, json_lines(result.out), strict=True):
        prompt, tokens = request["prompt_ids"], reply["tokens"]
        logits = model.forward(prompt + tokens)[len(prompt) - 1 : -1]
        logits[:, 2] = -np.inf  # The stop token is never part of a reply.
        assert len(tokens) == request["n"]
        assert (logits.max(1) - logits[range(len(tokens)), tokens]).max() < 0.01


def test_sequences_of_a_batch_take_one_anothers_pages(windowed):
    lengths = [(380, 8), (5, 150), (330, 8), (250, 8)]
    requests = [{"prompt_ids": tokens_of(prompt, seed), "n": n} for seed, (prompt, n) in enumerate(lengths)]
    assert_greedy_replies(windowed, requests, "-np", 2)


def test_a_shared_start_is_read_again_once_its_pages_are_gone(windowed):
    first = tokens_of(400)
    prompts = [first, first[:395] + tokens_of(5, 1), first[:90] + tokens_of(5, 2)]
    assert_greedy_replies(windowed, [{"prompt_ids": prompt, "n": 6} for prompt in prompts], "-np", 1)
