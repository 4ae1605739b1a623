"""Logits against the independent forward pass."""

import os

import numpy as np
import pytest
from models import Kind, Tiny, error, tokens_of
from programs import ROOT, generate, infer

# Two layers of 16-bit operands stay below the first bound, and of 8-bit activations below the second.
DENSE, BLOCKS = 1e-5, 2e-3
YARN = {"rope.scaling.type": "yarn", "rope.scaling.factor": 4.0, "rope.scaling.original_context_length": 256}
MODELS = {
    "llama": (
        DENSE,
        {"layers": 2, "heads": 4, "groups": 2, "kinds": [Kind.F16], "biases": ["attn_output", "ffn_down"]},
    ),
    "dense mix": (BLOCKS, {"kinds": [Kind.BF16, Kind.F32, Kind.F16], "size": 24, "keys": {"rope.scaling.factor": 3.0}}),
    # paiml/aprender#3804: a width that K-quants cannot hold.
    "qwen2": (
        BLOCKS,
        {
            "arch": "qwen2",
            "width": 896,
            "hidden": 256,
            "heads": 7,
            "size": 64,
            "tied": True,
            "keys": YARN,
            "biases": ["attn_q", "attn_k", "attn_v"],
            "kinds": [Kind.Q5_0, Kind.Q8_0, Kind.Q6_K, Kind.Q4_K],
        },
    ),
    # huggingface/candle#3917: the head size is not the width over the heads.
    "qwen3": (
        BLOCKS,
        {
            "arch": "qwen3",
            "width": 256,
            "hidden": 512,
            "heads": 4,
            "groups": 2,
            "size": 128,
            "layers": 2,
            "vocabulary": 263,
            "kinds": [Kind.Q4_K] * 6 + [Kind.Q6_K],
        },
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_prefill_in_any_chunks_and_token_by_token_match_the_forward_pass(name, tmp_path):
    bound, options = MODELS[name]
    model, tokens = Tiny(tmp_path / "m.gguf", **options).write().compile(), tokens_of(75)
    wanted = model.forward(tokens)
    assert error(model.logits(tokens), wanted) < bound
    assert error(model.logits(tokens[:45], "-ub", 20), wanted[:45]) < bound
    assert error(model.logits(tokens[:6], "-ub", 1), wanted[:6]) < bound
    if model.size % 32 == 0:
        assert error(model.logits(tokens[:21], "-ub", 20, "-ctk", "q8_0"), wanted[:21]) < BLOCKS
    else:
        assert "head size" in infer("generate", model.path, "-p", "a", "-ctk", "q8_0", status=1).err


@pytest.mark.skipif("KGEN_TEST_DEVICE" in os.environ, reason="it plays other cards")
@pytest.mark.parametrize("card", ["sm_60", "sm_61", "sm_75", "sm_86"])
def test_older_cards(card, tmp_path):
    device = ["--device", f"sim:{card}"]
    model = Tiny(tmp_path / "m.gguf", arch="qwen2", kinds=[Kind.Q8_0, Kind.Q4_0]).write().compile(*device)
    tokens = tokens_of(41)
    assert error(model.logits(tokens, "-ub", 40, *device), model.forward(tokens)) < BLOCKS


# vllm-project/vllm#7268
def test_rope_factors_count_and_one_bundle_serves_any_settings(tiny, tmp_path):
    model, tokens = (
        Tiny(tmp_path / "m.gguf", keys=YARN | {"rope.freq_base": 9000.0, "attention.layer_norm_rms_epsilon": 0.01}),
        tokens_of(40),
    )
    without = model.forward(tokens)
    model.tensors["rope_freqs.weight"] = (np.linspace(1, 8, 16, dtype=np.float32), Kind.F32)
    got = model.write().logits(tokens, "--kernels", tiny.kernels)
    assert error(got, model.forward(tokens)) < DENSE < 1e-3 < error(got, without)


# ollama/ollama#5245
def test_split_files_and_any_alignment_give_the_same_logits(tiny, tmp_path):
    tokens = tokens_of(5)
    model = Tiny(tmp_path / "m.gguf").write(split_max_tensors=6, small_first_shard=True)
    first, second, last = sorted(tmp_path.glob("*.gguf"))
    model.path = first
    assert np.array_equal(model.logits(tokens, "--kernels", tiny.kernels), tiny.logits(tokens))
    assert first.name in infer("generate", second, "-p", "a", status=1).err
    last.unlink()
    assert f"{last.name}', is missing" in infer("generate", first, "-p", "a", status=1).err

    for model.alignment in (2, 4096):
        model.path = tmp_path / "aligned.gguf"
        assert np.array_equal(model.write().logits(tokens, "--kernels", tiny.kernels), tiny.logits(tokens))


def test_perplexity(tiny):
    tokens = tokens_of(30)
    logits = tiny.forward(tokens)[:-1]
    wanted = np.exp((np.log(np.exp(logits).sum(1)) - logits[range(29), tokens[1:]]).mean())
    words = infer("perplexity", tiny.path, "--prompt-ids", ",".join(map(str, tokens))).out.split()
    assert (float(words[1]), words[3]) == (pytest.approx(wanted, rel=1e-3), "29")


@pytest.mark.parametrize("bundle", ["model1.kgb", "model3.kgb"])
def test_a_released_bundle_still_runs_its_model(tiny, bundle):
    tokens = tokens_of(41)
    got = tiny.logits(tokens, "-ub", 40, "--kernels", ROOT / "test/released" / bundle)
    assert error(got, tiny.forward(tokens)) < DENSE
    reply = generate(tiny.path, tokens[:5], "-n", 4, "--kernels", ROOT / "test/released" / bundle)
    assert reply["tokens"] == generate(tiny.path, tokens[:5], "-n", 4)["tokens"]
