"""Sampling on the card, against the exact distribution of llama.cpp's chain of samplers."""

import itertools
from collections import Counter

import numpy as np
import pytest
from drafting import assert_hits_and_misses
from models import Tiny
from programs import ROOT
from serving import answers

OFF = {"temp": 1, "top_k": 0, "top_p": 1, "min_p": 0}
DRAWS = 384


@pytest.fixture(scope="module")
def peaked(tiny, tmp_path_factory):
    """A model that the same bundles fit, whose few likeliest tokens have most of the probability."""
    model = Tiny(tmp_path_factory.mktemp("peaked") / "m.gguf")
    weights, kind = model.tensors["output.weight"]
    model.tensors["output.weight"] = (weights * 2, kind)
    model.kernels = tiny.kernels
    return model.write()


def ask(model, requests, *flags, kernels=None):
    return answers(model.path, requests, "--kernels", kernels or model.kernels, *flags)


def edited(logits, history, settings):
    logits = logits.copy()
    for token, bias in settings.get("logit_bias", []):
        logits[token] += -np.inf if bias is False else bias
    window = settings.get("repeat_last_n", 64)
    repeat = settings.get("repeat_penalty", 1)
    for token, count in Counter(history if window < 0 else history[-window:]).items():
        logits[token] *= 1 / repeat if logits[token] > 0 else repeat
        logits[token] -= count * settings.get("frequency_penalty", 0) + settings.get("presence_penalty", 0)
    return logits


def distribution(logits, settings):
    order = np.argsort(-logits, kind="stable")[: settings["top_k"] or None]
    weights = np.exp(logits[order] - logits.max())
    order = order[(weights.cumsum() - weights < settings["top_p"] * weights.sum()) & (weights >= settings["min_p"])]
    chances = np.zeros(len(logits))
    chances[order] = np.exp((logits[order] - logits.max()) / settings["temp"])
    return chances / chances.sum()


def fits(tokens, chances):
    """Pearson's test at a level of 0.001, with the rare tokens in one cell."""
    seen, expected = np.bincount(tokens, minlength=len(chances)), chances * len(tokens)
    if seen[chances == 0].any():
        return False
    order = np.argsort(-expected)
    own = max(min((expected >= 5).sum(), (expected[order][::-1].cumsum() >= 5).sum() - 1), 1)
    seen, expected = (np.append(x[order[:own]], x[order[own:]].sum()) for x in (seen, expected))
    # Wilson and Hilferty's approximation of the quantile.
    limit = own * (1 - 2 / (9 * own) + 3.09 * (2 / (9 * own)) ** 0.5) ** 3
    return ((seen - expected) ** 2 / expected).sum() < limit


def drawn(reply):
    return reply["tokens"][0] if reply["tokens"] else 2  # A stop token is not listed.


PROMPT = [5, 5, 6]
# With this the prompt's tokens are likely, so that a penalty on them shows.
BASE = OFF | {"logit_bias": [[5, 5], [6, 4]]}
SAMPLERS = {
    "cold": {"temp": 0.5},
    "hot": {"temp": 2.5},
    "top-k": {"top_k": 5},
    "top-p": {"top_p": 0.6},
    "min-p": {"min_p": 0.1},
    "repeat": {"repeat_penalty": 1.5},
    "presence": {"presence_penalty": 1.5},
    "frequency": {"frequency_penalty": 0.8},
    "bias": {"logit_bias": [[9, 8], [10, 7.5]]},
    "all": {"temp": 1.6, "top_k": 30, "top_p": 0.8, "min_p": 0.02, "repeat_penalty": 1.2, "logit_bias": [[9, 5]]},
}


@pytest.mark.parametrize("name", SAMPLERS)
def test_frequencies_match_the_exact_distribution(peaked, name):
    settings = BASE | SAMPLERS[name]
    requests = [{"prompt_ids": PROMPT, "n": 1, "seed": seed} | settings for seed in range(DRAWS)]
    tokens = [drawn(reply) for reply in ask(peaked, requests, "-np", 128, "-c", 128 * 64)]
    logits = peaked.forward(PROMPT)[-1]
    assert fits(tokens, distribution(edited(logits, PROMPT, settings), settings))
    assert not fits(tokens, distribution(edited(logits, PROMPT, BASE), BASE)), "this test could not see the sampler"


def test_frequencies_match_with_speculation(peaked, tiny):
    """Of whole replies of three tokens. The second is drafted, by a model with another distribution."""
    alphabet = [5, 6, 7]
    settings = OFF | {"temp": 2, "top_k": 3, "frequency_penalty": 0.5, "logit_bias": [[t, 40] for t in alphabet]}
    requests = [{"prompt_ids": PROMPT, "n": 3, "seed": seed} | settings for seed in range(DRAWS)]
    replies = ask(peaked, requests, "-np", 1, "-md", tiny.path)
    assert_hits_and_misses(replies)
    assert sum(reply["drafted_tokens"] for reply in replies) > DRAWS / 2

    def chance(history, token):
        return distribution(edited(peaked.forward(history)[-1], history, settings), settings)[token]

    texts = [list(text) for text in itertools.product(alphabet, repeat=3)]
    chances = [np.prod([chance(PROMPT + text[:i], text[i]) for i in range(3)]) for text in texts]
    assert fits([texts.index(reply["tokens"]) for reply in replies], np.array(chances))


def test_one_seed_draws_afresh_at_each_position(peaked):
    """At this temperature the logits hardly count, so all tokens of a reply come from one distribution."""
    request = OFF | {"prompt_ids": [5], "n": 120, "seed": 1, "temp": 100, "top_k": 4}
    [reply] = ask(peaked, [request | {"logit_bias": [[token, 200] for token in range(10, 14)]}])
    assert fits(reply["tokens"], np.isin(np.arange(260), range(10, 14)) / 4)


MIXED = [
    {"temp": 0},
    {},
    OFF | {"logprobs": 3},
    {"temp": 0, "repeat_penalty": 3, "repeat_last_n": 2},
    {"temp": 0, "presence_penalty": -4, "frequency_penalty": 1.5, "repeat_last_n": -1, "logit_bias": [[5, 9]]},
    {"temp": 1.5, "top_p": 0.7, "frequency_penalty": -1, "logit_bias": [[6, False], [7, 4]], "logprobs": 0},
]
REQUESTS = [{"prompt_ids": [5, 6, 5], "n": 5 + i, "seed": 2**60 + i} | settings for i, settings in enumerate(MIXED)]


@pytest.fixture(scope="module")
def together(peaked):
    return ask(peaked, REQUESTS, "--ignore-eos")


def test_each_row_of_a_batch_has_its_own_settings(peaked, together):
    alone = ask(peaked, REQUESTS, "--ignore-eos", "-np", 1)
    assert [reply["tokens"] for reply in together] == [reply["tokens"] for reply in alone]


def test_penalties_count_the_tokens_that_the_host_has_not_seen(peaked, together):
    for request, reply in zip(REQUESTS, together, strict=True):
        history = list(request["prompt_ids"])
        for token in reply["tokens"] if request.get("temp") == 0 else []:
            logits = edited(peaked.forward(history)[-1], history, request)
            logits[2] = -np.inf
            assert token == logits.argmax()
            history.append(token)


def test_log_probabilities_are_the_models_own(peaked, together):
    for request, reply in zip(REQUESTS, together, strict=True):
        assert ("logprobs" in reply) == ("logprobs" in request)
        logits = peaked.forward(request["prompt_ids"] + reply["tokens"])[2:-1]
        wanted = logits - np.log(np.exp(logits).sum(1, keepdims=True))
        for row, got in zip(wanted, reply.get("logprobs", []), strict=False):
            assert got["logprob"] == pytest.approx(row[got["token"]], abs=0.02)
            likeliest = np.argsort(-row)[: request["logprobs"]]
            assert [other["token"] for other in got["top_logprobs"]] == likeliest.tolist()
            assert [other["logprob"] for other in got["top_logprobs"]] == pytest.approx(row[likeliest], abs=0.02)


@pytest.mark.parametrize("bundle", ["model1.kgb", "model3.kgb", "model3-sampling.kgb"])
def test_a_released_bundle_draws_the_same_tokens(peaked, together, bundle):
    """The first two have no sampling kernels, so there the host draws."""
    replies = ask(peaked, REQUESTS, "--ignore-eos", kernels=ROOT / "test/released" / bundle)
    assert [reply["tokens"] for reply in replies] == [reply["tokens"] for reply in together]
    values = [[entry["logprob"] for entry in run[2]["logprobs"]] for run in (replies, together)]
    assert values[0] == pytest.approx(values[1], abs=0.02)
