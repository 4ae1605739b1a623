"""Speculation changes how many passes a reply takes, and nothing else."""

import json

import numpy as np
import pytest
from drafting import COMMON, RARE, assert_hits_and_misses, assert_same, repetitive, request_of, speculate
from models import Tiny, error, tokens_of
from programs import ROOT, generate, ids, infer, run
from serving import DEVICE, answers

NGRAMS = ["--draft-max", 16]
# The penalty makes the two tokens take turns, with a slip now and then.
ALTERNATING = {"temp": 0, "frequency_penalty": 0.25, "repeat_last_n": 12, "logit_bias": [[COMMON, 31.5], [RARE, 30]]}


def variant(tiny, path, change):
    """A model that the bundle of `tiny` fits. `change` gets its matrices by name."""
    model = Tiny(path)
    change({name.removesuffix(".weight"): data for name, (data, _) in model.tensors.items()})
    path.with_suffix(".kgb").symlink_to(tiny.kernels)
    return model.write()


@pytest.fixture(scope="module")
def helper(tiny, tmp_path_factory):
    """The flags for a draft model that is often right."""

    def blur(weights):
        weights["output"] += np.random.default_rng(2).normal(0, 0.06, weights["output"].shape).astype(np.float16)

    return ["-md", variant(tiny, tmp_path_factory.mktemp("helper") / "m.gguf", blur).path]


@pytest.fixture(params=["n-grams", "model"])
def drafts(request, helper):
    return NGRAMS if request.param == "n-grams" else helper


def test_greedy_and_seeded_replies_are_those_of_plain_decode(tiny, drafts):
    requests = [
        request_of(40, 50, **ALTERNATING),
        request_of(50, 50, seed=1),
        request_of(30, 40, seed=2, repeat_penalty=1.02, presence_penalty=1, repeat_last_n=3, logprobs=3),
    ]
    for reply in speculate(tiny.path, requests, drafts, "-np", 1):
        assert_hits_and_misses([reply])
        assert reply["acceptance_rate"] == reply["accepted_tokens"] / reply["drafted_tokens"]


def test_a_batch_that_shares_prefixes_in_a_tight_cache(tiny, drafts):
    """Each reply crosses the end of a page, where the cache runs out. The last prompt has the first reply's page."""
    requests = [request_of(40, 50, **ALTERNATING), *(request_of(50 + seed, 30, seed) for seed in range(1, 4))]
    [first] = answers(tiny.path, requests[:1])
    requests.append(requests[0] | {"prompt_ids": requests[0]["prompt_ids"] + first["tokens"], "n": 5})
    speculate(tiny.path, requests[:4], drafts, "-c", 5 * 64)
    assert speculate(tiny.path, requests[::4], drafts, "-np", 1)[1]["cached_tokens"] == 64


def test_every_kind_of_end_falls_inside_a_draft(tiny):
    always = {"logit_bias": [[COMMON, 30]], "temp": 0}
    looping = {"prompt_ids": [COMMON] * 20} | always
    requests = [
        looping | {"n": 6},
        looping | {"stop": chr(COMMON - 4) * 5},
        # The penalty grows with each token, until the stop token wins.
        looping | {"logit_bias": [[COMMON, 130], [2, 30]], "frequency_penalty": 4},
        looping,
    ]
    replies = speculate(tiny.path, requests, NGRAMS, "-np", 1, "-c", 50)
    assert [reply["stop_reason"] for reply in replies] == ["length", "string", "end", "context"]
    assert all(reply["accepted_tokens"] > 0 for reply in replies)


def test_a_model_that_drafts_for_itself_always_hits(tiny):
    """This needs the same noise and the same penalties in both."""
    requests = [{"prompt_ids": tokens_of(9, seed), "n": 20, "seed": seed, "repeat_penalty": 2} for seed in range(3)]
    replies = answers(tiny.path, requests, "-md", tiny.path, "--ignore-eos")
    assert [reply["acceptance_rate"] for reply in replies] == [1, 1, 1]
    assert all(reply["drafted_tokens"] >= 14 for reply in replies)


def test_run_compiles_a_draft_model_with_a_padded_vocabulary(tiny, tmp_path):
    padded = Tiny(tmp_path / "padded.gguf")
    for name in ("token_embd.weight", "output.weight"):
        rows, kind = padded.tensors[name]
        padded.tensors[name] = (np.pad(rows, [(0, 60), (0, 0)]), kind)
    flags = ["--prompt-ids", ids(tokens_of(9)), "-n", 20, "--seed", 1, "--ignore-eos", "--json", "--device", DEVICE]
    done = run("kgen", "run", "-md", padded.write().path, tiny.path, "--kernels", tiny.kernels, *flags)
    assert "drafts by llama" in done.err
    assert json.loads(done.out)["acceptance_rate"] == 1


def test_drafts_that_miss_become_rare(tiny, tmp_path):
    contrary = variant(tiny, tmp_path / "m.gguf", lambda weights: np.negative(weights["output"], weights["output"]))
    reply = generate(tiny.path, [5, 6], "-n", 80, "-md", contrary.path, "--device", DEVICE)
    assert reply["accepted_tokens"] == 0
    assert 0 < reply["drafted_tokens"] <= 16


def test_a_large_batch_gets_no_drafts(tiny):
    requests = [{"prompt_ids": [COMMON] * 12, "logit_bias": [[COMMON, 30]], "n": 4}] * 9
    assert [reply["drafted_tokens"] for reply in answers(tiny.path, requests, *NGRAMS, "-c", 1024)] == [0] * 9
    assert [reply["drafted_tokens"] for reply in answers(tiny.path, requests[:8], *NGRAMS)] == [2] * 8


def test_a_draft_with_logits_that_are_not_finite_fails_only_where_it_is_reached(tiny, tmp_path):
    poison = 77

    def poisoned(weights):
        weights["token_embd"][poison] = np.nan
        weights["output"][poison] = weights["output"][COMMON]

    def misleading(weights):
        weights["output"][poison] = weights["output"][RARE]
        weights["output"][RARE] = weights["output"][COMMON]

    # The draft model says the poison where the target says RARE, and the target itself only with the larger bias.
    target = variant(tiny, tmp_path / "target.gguf", poisoned)
    biases = [[[COMMON, 30.1], [RARE, 30], [poison, bias]] for bias in (30, 60)]
    requests = [{"prompt_ids": repetitive(9), "n": 24, "temp": 0, "logit_bias": bias} for bias in biases]
    draft = ["-md", variant(tiny, tmp_path / "draft.gguf", misleading).path]
    replies = answers(target.path, requests, *draft, status=1)
    assert_same(replies, answers(target.path, requests, status=1))
    assert [reply["stop_reason"] for reply in replies] == ["length", "error"]
    assert RARE in replies[0]["tokens"][1:]
    assert replies[0]["drafted_tokens"] > replies[0]["accepted_tokens"]


def test_bench_times_passes_that_verify(tiny, tmp_path):
    flags = ["-p", 0, "-n", 0, "-d", "0,62", "--verify", "1,3,8", "--device", DEVICE]
    tests = json.loads(infer("bench", tiny.path, *flags, "--json", "--logits-out", tmp_path / "l.npy").out)["tests"]
    assert [(test["test"], test["depth"], test["tokens"]) for test in tests] == [
        ("verify", depth, tokens) for depth in (0, 62) for tokens in (1, 3, 8)
    ]
    for test, logits in zip(tests, np.load(tmp_path / "l.npy"), strict=True):
        assert test["milliseconds_per_pass"] > 0 and test["passes_not_replayed"] == 0
        assert error(logits, tiny.forward(test["ids"])[-1]) < 1e-5


def test_refusals(tiny, tmp_path):
    def refusal(*flags, status=1):
        return infer("generate", tiny.path, "-p", "a", "-n", 1, *flags, status=status).err

    other = Tiny(tmp_path / "other.gguf")
    other.controls[1] = "<|user|>"
    assert "its token 1 is '<|user|>', and not '<|im_start|>'" in refusal("-md", other.write().path)
    other.controls = [*tiny.controls, *map(str, range(300))]
    assert "it has 560 tokens, and not 260" in refusal("-md", other.write().path)
    assert "absent.gguf" in refusal("-md", tmp_path / "absent.gguf")
    assert "Give one with -md" in refusal("--kernels-draft", tiny.kernels, status=2)
    assert "--draft-max" in refusal("--draft-n", 65, status=2)
    released = ROOT / "test/released"
    assert "cannot verify drafts" in refusal("--draft", 4, "--kernels", released / "model3-sampling.kgb")
    assert "cannot sample" in refusal("-md", tiny.path, "--kernels-draft", released / "model3.kgb")
    assert "drafted_tokens" not in generate(tiny.path, [5], "-n", 1, "-md", tmp_path / "absent.gguf", "--draft-max", 0)
