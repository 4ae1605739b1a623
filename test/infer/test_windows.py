"""A layer with a window keeps little more than that window, and reuses its pages."""

import json

import pytest
from drafting import request_of, speculate
from models import Tiny, error, tokens_of
from programs import infer
from serving import answers, assert_greedy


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
    replies = answers(model.path, requests, "--temp", 0, "--ignore-eos", "-ub", 32, *flags)
    assert_greedy(model, requests, replies)
    return replies


def test_sequences_of_a_batch_take_one_anothers_pages(windowed):
    lengths = [(380, 8), (5, 150), (330, 8), (250, 8)]
    requests = [{"prompt_ids": tokens_of(prompt, seed), "n": n} for seed, (prompt, n) in enumerate(lengths)]
    assert_greedy_replies(windowed, requests, "-np", 2)


def test_a_prefix_is_reused_only_while_its_window_is_cached(windowed):
    first = tokens_of(400)
    prompts = [first, first[:395] + tokens_of(5, 1), first[:90] + tokens_of(5, 2)]
    replies = assert_greedy_replies(windowed, [{"prompt_ids": prompt, "n": 6} for prompt in prompts], "-np", 1)
    assert [reply["cached_tokens"] for reply in replies] == [0, 384, 0]


@pytest.mark.parametrize("drafts", ["--draft-max=16", "--model-draft={}"])
def test_rejected_drafts_leave_the_window_whole(windowed, tmp_path, drafts):
    """The pool is so small that pages behind the window are wanted at once."""
    helper = Tiny(tmp_path / "m.gguf", keys=windowed.keys)
    helper.tensors["output.weight"][0][:] *= 0.3
    helper.path.with_suffix(".kgb").symlink_to(windowed.kernels)
    speculate(windowed.path, [request_of(300, 100)], [drafts.format(helper.write().path)], "-ub", 32)
