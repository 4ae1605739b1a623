"""Requests that share passes, prefixes and a tight cache give the replies that they give alone."""

import numpy as np
from models import Tiny, tokens_of
from programs import ROOT, infer
from serving import answers, assert_greedy

GREEDY = ["--temp", 0, "--ignore-eos"]


def test_prompts_are_read_in_the_passes_of_other_replies(tiny):
    lengths = [(3, 12), (150, 3), (1, 7), (37, 2), (70, 4), (2, 9)]
    requests = [{"prompt_ids": tokens_of(prompt, seed), "n": n} for seed, (prompt, n) in enumerate(lengths)]
    assert_greedy(tiny, requests, answers(tiny.path, requests, *GREEDY, "-np", 4, "-ub", 24))


def test_256_sequences_run_at_once(tiny):
    requests = [{"prompt_ids": tokens_of(1 + seed % 2, seed), "n": 2 + seed % 2} for seed in range(256)]
    assert_greedy(tiny, requests, answers(tiny.path, requests, *GREEDY, "-np", 256, "-c", 256 * 64))


def test_an_older_bundle_names_its_own_limit(tiny):
    flags = ["bench", tiny.path, "--kernels", ROOT / "test/released/model3.kgb", "-p", 0, "-n", 1, "-np"]
    assert "at most 64 sequences" in infer(*flags, 65, status=1).err


def test_requests_give_way_in_a_full_cache_and_go_on_later(tiny):
    requests = [{"prompt_ids": tokens_of(58 + seed, seed), "n": 10} for seed in range(4)]
    assert_greedy(tiny, requests, answers(tiny.path, requests, *GREEDY, "-c", 4 * 64))


def test_a_reply_with_a_reused_prefix_equals_one_without(tiny):
    first = tokens_of(140)
    [reply] = answers(tiny.path, [{"prompt_ids": first[:120], "n": 10, "seed": 0}], "--ignore-eos")
    prompts = [first[:120], first[:120] + reply["tokens"] + first[:9], first, first, first[:130], first[1:]]
    requests = [
        {"prompt_ids": prompt, "n": 10 if seed == 0 else 3, "seed": seed} for seed, prompt in enumerate(prompts)
    ]
    reused = answers(tiny.path, requests, "--ignore-eos", "-np", 1)
    fresh = answers(tiny.path, [request | {"cache_prompt": False} for request in requests], "--ignore-eos")
    assert [reply["cached_tokens"] for reply in reused] == [0, 128, 64, 128, 64, 0]
    assert [reply["cached_tokens"] for reply in fresh] == [0] * 6
    assert [reply["tokens"] for reply in reused] == [reply["tokens"] for reply in fresh]


def test_requests_that_arrive_together_read_their_common_start_once(tiny):
    requests = [{"prompt_ids": tokens_of(128) + tokens_of(10, seed), "n": 2} for seed in range(1, 5)]
    # Alone, each would take three of the six pages.
    replies = answers(tiny.path, requests, *GREEDY, "-c", 6 * 64)
    assert [reply["cached_tokens"] for reply in replies] == [0, 128, 128, 128]
    assert_greedy(tiny, requests, replies)


def test_a_request_with_logits_that_are_not_finite_fails_alone(tiny, tmp_path):
    model = Tiny(tmp_path / "m.gguf")
    clean = [token for token in tokens_of(90) if token != 77]
    requests = [{"prompt_ids": prompt, "n": 4} for prompt in (clean[:5], clean[:70] + [77] * 9, clean, [77], clean[9:])]
    wanted = answers(tiny.path, requests[::2], *GREEDY, "--logit-bias", "77-inf")
    model.tensors["token_embd.weight"][0][77, 3] = np.nan
    flags = [*GREEDY, "--logit-bias", "77-inf", "--kernels", tiny.kernels, "-np", 3]
    replies = answers(model.write().path, requests, *flags, status=1)
    assert [reply["stop_reason"] for reply in replies] == ["length", "error", "length", "error", "length"]
    assert "is nan" in replies[1]["error"].replace("-nan", "nan")
    assert [reply["tokens"] for reply in replies[::2]] == [reply["tokens"] for reply in wanted]
