"""What cannot be run is refused by name."""

import json
import re

import numpy as np
import pytest
from models import Kind, Tiny
from programs import ROOT, infer, json_lines, run


def refusal(model, kernels):
    result = infer("generate", model.write().path, "--kernels", kernels, "-p", "a", "-n", 2, status=1)
    assert result.out == ""
    return result.err


def refusal_to_compile(model):
    result = run("kgen", "model", model.write().path, "--target", "80", status=1)
    assert not model.path.with_suffix(".kgb").exists()
    return result.err


@pytest.mark.parametrize(
    "options, named",
    [
        ({"arch": "gemma"}, "architecture 'gemma'"),
        ({"keys": {"expert_count": 8}}, "lacks the tensor 'blk.0.ffn_gate_inp.weight'"),
        ({"keys": {"rope.dimension_count": 15}}, "cannot turn 15 dimensions"),
        ({"keys": {"rope.scaling.type": "longrope"}}, "longrope"),
        ({"keys": {"attention.max_alibi_bias": 8.0}}, "llama.attention.max_alibi_bias"),
        ({"keys": {"attn_logit_softcapping": 50.0}}, "llama.attn_logit_softcapping"),
        ({"keys": {"attention.value_length": 16}}, "attention.value_length"),
        ({"metadata": {"prism.hadamard.block_size": 64}}, "prism.hadamard.block_size"),
        ({"keys": {"block_count": 2}}, "lacks the tensor 'blk.1."),
        ({"layers": 2, "keys": {"block_count": 1}}, "'blk.1."),
        ({"keys": {"feed_forward_length": 128}}, "feed_forward_length"),
        ({"keys": {"attention.head_count": 0}}, "llama.attention.head_count"),
        ({"keys": {"embedding_length": "wide"}}, "llama.embedding_length"),
        ({"vocabulary": 200}, "tokenizer.ggml.tokens"),
    ],
)
def test_a_model_that_is_inconsistent_or_unsupported(tmp_path, options, named):
    assert named in refusal_to_compile(Tiny(tmp_path / "m.gguf", **options))


@pytest.mark.parametrize("bundle", ["own", "model1.kgb"])
@pytest.mark.parametrize(
    "options, named",
    [
        ({"keys": {"expert_count": 8}}, "llama.expert_count"),
        ({"keys": {"rope.dimension_count": 16}}, "llama.rope.dimension_count"),
        ({"keys": {"attention.layer_norm_rms_epsilon": -1.0}}, "layer_norm_rms_epsilon"),
        ({"hidden": 128}, "blk.0.ffn_"),
        ({"biases": ["attn_k"]}, "blk.0.attn_k.bias"),
        ({"arch": "qwen2"}, "do not fit"),
    ],
)
def test_a_model_that_is_not_the_bundles(tiny, tmp_path, bundle, options, named):
    kernels = tiny.kernels if bundle == "own" else ROOT / "test/released" / bundle
    assert named in refusal(Tiny(tmp_path / "m.gguf", **options), kernels)


def test_kernels_with_no_window_never_run_past_a_models_window(tiny, tmp_path):
    model = Tiny(tmp_path / "m.gguf", keys={"attention.sliding_window": 64})
    assert "sliding_window" in refusal(model, tiny.kernels)
    flags = ["generate", model.path, "--kernels", ROOT / "test/released/model1.kgb", "-p", "a", "-n", 1]
    assert "context 64 tokens" in infer(*flags).err
    assert "1 to 64" in infer(*flags, "-c", 65, status=1).err


def test_a_type_that_kgen_lacks(tmp_path):
    model = Tiny(tmp_path / "m.gguf", hidden=256)
    model.tensors["blk.0.ffn_down.weight"] = (np.zeros((64, 66), np.uint8), Kind.TQ2_0)
    assert re.search("'blk.0.ffn_down.weight' .* is TQ2_0", refusal_to_compile(model))


def test_tensors_for_images_are_skipped(tiny, tmp_path):
    model = Tiny(tmp_path / "m.gguf")
    model.tensors["v.blk.0.attn_q.weight"] = (np.zeros((64, 66), np.uint8), Kind.TQ2_0)
    assert np.array_equal(model.write().compile().logits([5, 6]), tiny.logits([5, 6]))


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_logits_that_are_not_finite_stop_generation(tiny, tmp_path, value):
    model = Tiny(tmp_path / "m.gguf")
    model.tensors["output.weight"][0][77, 5] = value
    assert "logit of token 77" in refusal(model, tiny.kernels)


def test_a_request_with_such_logits_fails_alone(tiny, tmp_path):
    model = Tiny(tmp_path / "m.gguf")
    model.tensors["token_embd.weight"][0][77] = np.nan
    lines = [json.dumps({"id": token, "prompt_ids": [5, token], "n": 3, "temp": 0}) for token in (6, 77, 7)]
    (tmp_path / "r.jsonl").write_text("\n".join(lines))
    flags = ["--kernels", tiny.kernels, "--jsonl", tmp_path / "r.jsonl", "--ignore-eos"]
    result = infer("generate", model.write().path, *flags, status=1)
    first, failed, last = json_lines(result.out)
    assert (len(first["tokens"]), len(last["tokens"])) == (3, 3)
    assert (failed["id"], failed["stop_reason"], failed["tokens"]) == (77, "error", [])
    assert "logit of token" in failed["error"] and f"r.jsonl:2: error: {failed['error']}" in result.err
    assert "logit of token" in infer("chat", model.path, "--kernels", tiny.kernels, stdin=chr(77 - 4), status=1).err


def test_every_truncation_names_what_it_cuts(tiny, tmp_path):
    data = tiny.path.read_bytes()
    for size in [*range(5, 6000, 397), len(data) // 2, len(data) - 40]:
        (tmp_path / "m.gguf").write_bytes(data[:size])
        assert re.search("ends inside (the |'|tensor)", infer("generate", tmp_path / "m.gguf", "-p", "a", status=1).err)


def test_bad_prompts_say_where(tiny, tmp_path):
    assert "260 at position 2" in infer("generate", tiny.path, "--prompt-ids", "1,2,260", status=1).err
    assert "'x', at position 1" in infer("generate", tiny.path, "--prompt-ids", "1,x", status=1).err
    assert "raise -c" in infer("generate", tiny.path, "-p", "a" * 70, "-c", 64, status=1).err
    for line, cause in [
        ("{", "parse error"),
        ('{"prompt": "a", "tmp": 1}', "did you mean 'temp'"),
        ('{"prompt_ids": [-1]}', "position 0"),
        ('{"prompt": "a", "logit_bias": [[260, 1]]}', "logit bias"),
    ]:
        (tmp_path / "r.jsonl").write_text('"fine"\n\n' + line)
        result = infer("generate", tiny.path, "--jsonl", tmp_path / "r.jsonl", status=1)
        assert "r.jsonl:3: error" in result.err and cause in result.err and result.out == ""
    infer("generate", tiny.path, status=2)


def test_too_little_memory_is_told_with_a_context_that_fits(tiny):
    flags = ["generate", tiny.path, "-p", "a", "-n", 1, "--device", "sim:memory=8"]
    fits = re.search(r"needs \d+ MiB.* use -c (\d+)", infer(*flags, "-c", 1000000, status=1).err)[1]
    assert f"context {fits} tokens" in infer(*flags, "-c", fits).err
    assert "context 512 tokens" in infer(*flags).err
