"""Requests whose drafts both hit and miss on a model with random weights, and their check against plain decode."""

import numpy as np
import pytest
from serving import answers

# A reply of two tokens, one far likelier than the other, repeats itself often but not always.
COMMON, RARE = 10, 11
TWO_TOKENS = {"logit_bias": [[COMMON, 34.5], [RARE, 30]], "top_k": 0, "top_p": 1, "min_p": 0}


def repetitive(length, seed=0):
    return np.random.default_rng(seed).choice([COMMON, RARE], length, p=[0.85, 0.15]).tolist()


def request_of(length, n, seed=0, **settings):
    """Its log-probabilities show a wrong cache or state, even where that changes no token."""
    return (
        {"prompt_ids": repetitive(length, seed), "n": n, "seed": seed, "temp": 1, "logprobs": 1} | TWO_TOKENS | settings
    )


def assert_same(replies, plain):
    for got, wanted in zip(replies, plain, strict=True):
        for key in ("tokens", "text", "stop_reason"):
            assert got[key] == wanted[key]
        values = [[entry["logprob"] for entry in reply.get("logprobs", [])] for reply in (got, wanted)]
        assert values[0] == pytest.approx(values[1], abs=0.02)


def assert_hits_and_misses(replies):
    drafted, accepted = (sum(reply[key] for reply in replies) for key in ("drafted_tokens", "accepted_tokens"))
    assert 0 < accepted < drafted


def speculate(path, requests, drafts, *flags):
    """The replies with the flags `drafts`, which must be those without."""
    replies = answers(path, requests, *drafts, *flags)
    assert_same(replies, answers(path, requests, *flags))
    assert_hits_and_misses(replies)
    return replies
