"""Each architecture's tiny models against llama.cpp's recorded logits, and against themselves run in other ways."""

import functools
import os

import numpy as np
import pytest
import recordings
from drafting import COMMON, RARE, request_of, speculate
from models import tokens_of
from programs import ids, infer, run
from recordings import COLUMNS, CONTEXT, KINDS, NAMES, PROMPT
from serving import DEVICE, answers

BOUNDS = {"f16": 5e-4, "mix": 1e-2}
# The models left out are variants of these, so the recordings alone check them.
VARIANTS = ("-long", "-short", "-nextn", "-fused", "-yarn", "-lite")
DISTINCT = [name for name in NAMES if not name.endswith(VARIANTS)]


class Compiled:
    def __init__(self, name, kind, folder):
        self.path = recordings.write_model(name, kind, folder)
        self.bound = BOUNDS[kind]
        run("kgen", "model", self.path, "--target", "native", "--no-cubin")

    def generate(self, *flags, device=DEVICE):
        return infer("generate", self.path, "-c", CONTEXT, "--device", device, *flags)

    def logits(self, tokens, *flags, device=DEVICE):
        out = self.path.with_suffix(".npy")
        self.generate("--prompt-ids", ids(tokens), "-n", 0, "--logits-out", out, *flags, device=device)
        return np.load(out)

    @functools.cached_property
    def prefill(self):
        return self.logits(PROMPT)

    def replies(self, requests, *flags):
        # A random model with tied embeddings repeats its last token whatever came before, unless that is penalised.
        greedy = ["--temp", 0, "--repeat-penalty", 100, "--ignore-eos"]
        return [reply["tokens"] for reply in answers(self.path, requests, "-c", CONTEXT, *greedy, *flags)]


@pytest.fixture(scope="session")
def compiled(tmp_path_factory, environment):
    """Gives the model of a name and kind. Compiling is most of these tests' time, so each is compiled once."""
    folder = tmp_path_factory.mktemp("architectures")
    return functools.cache(lambda name, kind: Compiled(name, kind, folder))


def median_error(got, wanted):
    """The median over tokens, because rounding can tip a router's choice, which moves that token's logits far."""
    assert got.shape == wanted.shape
    return np.median(((got - wanted) ** 2).sum(1) / (wanted**2).sum(1))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", NAMES)
def test_logits_match_llama_cpp(compiled, name, kind):
    model = compiled(name, kind)
    assert median_error(model.prefill[COLUMNS], recordings.load(model.path)) <= model.bound


@pytest.mark.parametrize("name", ["tiny-gemma3", "tiny-qwen35", "tiny-deepseek2"])
def test_prefill_agrees_with_odd_chunks(compiled, name):
    model = compiled(name, "f16")
    # Only the later chunks are compared, as they depend on what the first one left behind.
    assert median_error(model.logits(PROMPT, "-ub", 11)[11:], model.prefill[11:]) <= model.bound


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", DISTINCT)
def test_prefill_agrees_with_token_by_token(compiled, name, kind):
    model = compiled(name, kind)
    # The tokens compared are those that no longer see the first one through a window of 8.
    assert median_error(model.logits(PROMPT[:11], "-ub", 1)[8:], model.prefill[8:11]) <= model.bound


# In the mix, 8-bit activations round differently in a batch, often by enough to change a random model's next token.
@pytest.mark.parametrize("name", DISTINCT)
def test_a_batch_gives_the_tokens_of_its_sequences_alone(compiled, name):
    """There are more requests than places, so the last inherits the pages and states of another."""
    model = compiled(name, "f16")
    lengths = [(9, 2), (1, 3), (2, 2)]
    requests = [{"prompt_ids": tokens_of(prompt, seed), "n": n} for seed, (prompt, n) in enumerate(lengths)]
    alone = model.replies(requests, "-np", 1)
    assert [len(set(tokens)) for tokens in alone] == [request["n"] for request in requests]
    assert model.replies(requests, "-np", 2) == alone


@pytest.mark.skipif("KGEN_TEST_DEVICE" in os.environ, reason="it plays two cards")
@pytest.mark.parametrize("name", DISTINCT)
def test_two_cards_give_the_logits_of_one(compiled, name):
    model = compiled(name, "mix")
    # Two passes, so that each card reads back the states that it wrote.
    one = model.logits(PROMPT[:3], "-ub", 2)
    two = model.logits(PROMPT[:3], "-ub", 2, "-ts", "1,1", device=f"{DEVICE},id=0,{DEVICE},id=1")
    assert np.array_equal(two, one)


@pytest.mark.parametrize("name", ["tiny-gemma3", "tiny-qwen35"])
def test_a_reply_with_a_reused_prefix_equals_one_without(compiled, name):
    """One model has windows, and the other a recurrent state, which goes on from a checkpoint."""
    model = compiled(name, "f16")
    start = tokens_of(66)
    requests = [{"prompt_ids": start + tokens_of(8, seed), "n": 3, "seed": seed, "logprobs": 0} for seed in (1, 2)]
    requests.append(requests[1] | {"cache_prompt": False})
    _, reused, fresh = answers(model.path, requests, "-c", 128, "-np", 1, "--ignore-eos")
    assert (reused["cached_tokens"], fresh["cached_tokens"]) == (64, 0)
    assert reused["tokens"] == fresh["tokens"]
    values = [[entry["logprob"] for entry in reply["logprobs"]] for reply in (reused, fresh)]
    assert values[0] == pytest.approx(values[1], abs=0.01)


@pytest.mark.parametrize("name", ["tiny-qwen35"])
def test_a_recurrent_state_goes_back_after_a_miss(compiled, name):
    """The draft model has such a state too. The second prompt goes on from a checkpoint that lies among drafts."""
    model = compiled(name, "f16")
    first = request_of(54, 20, logit_bias=[[COMMON, 31.5], [RARE, 30]])
    [reply] = answers(model.path, [first], "-c", 128)
    requests = [first, first | {"prompt_ids": first["prompt_ids"] + reply["tokens"], "n": 2}]
    replies = speculate(model.path, requests, ["-md", compiled(name, "mix").path], "-c", 128, "-np", 1)
    assert replies[1]["cached_tokens"] == 64
