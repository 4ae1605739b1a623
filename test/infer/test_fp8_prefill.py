"""Prefill from fp8 copies of the weights: which passes take them, what they cost, and when they cannot be had."""

import json
import os

import numpy as np
import pytest
from gguf import GGMLQuantizationType as Kind
from models import Tiny, error, tokens_of
from programs import ROOT, generate, ids, infer, run
from serving import DEVICE, answers

FP8 = ["--prefill", "fp8"]
LONG = tokens_of(130)
# This file never changes. It stands for the bundles that users hold with fp8 copies, `accept` and hints.
RELEASED = ["--kernels", ROOT / "test/released/model3-fp8.kgb"]
plays_a_card = pytest.mark.skipif("KGEN_TEST_DEVICE" in os.environ, reason="it plays another card")


def rounded_to_fp8(x):
    """Each row is scaled so that its largest is 448. A value has three bits after its first, and none below 2^-9."""
    scales = np.abs(x).max(-1, keepdims=True) / 448
    steps = 2 ** np.maximum(np.floor(np.log2(np.maximum(np.abs(x / scales), 1e-30))) - 3, -9)
    return np.round(x / scales / steps) * steps * scales


class Wide(Tiny):
    """Its matrices are large enough for copies, but for those of the keys and the values."""

    def __init__(self, path):
        super().__init__(path, width=128, hidden=160, heads=4, kinds=(Kind.Q8_0,), biases=("attn_q", "ffn_down"))
        self.in_fp8 = False

    def times(self, x, name):
        weight = self.weight(name)
        if self.in_fp8 and name.startswith("blk.") and min(weight.shape) >= 128:
            return rounded_to_fp8(x) @ rounded_to_fp8(weight).T
        return x @ weight.T


@pytest.fixture(scope="module")
def wide(tmp_path_factory, environment):
    return Wide(tmp_path_factory.mktemp("wide") / "m.gguf").write().compile(*FP8)


@pytest.mark.parametrize("kernels", [[], RELEASED], ids=["new", "released"])
def test_a_long_pass_rounds_both_operands_to_fp8(wide, kernels):
    got = wide.logits(LONG, *FP8, *kernels)
    rounding = Wide(wide.path)
    rounding.in_fp8 = True
    cost = error(rounding.forward(LONG), wide.forward(LONG))
    assert 1e-4 < cost < 2e-2
    # A value near a tie rounds the other way after any small difference, so the two cannot agree exactly.
    assert error(got, rounding.forward(LONG)) < cost / 2
    assert error(got, wide.forward(LONG)) < cost * 1.2


def test_the_released_bundle_also_verifies_drafts(wide):
    """The penalty grows with each token until it ends the loop that the drafts follow."""
    request = {"prompt_ids": [10] * 20, "logit_bias": [[10, 130], [11, 30]], "frequency_penalty": 4, "temp": 0, "n": 12}
    [plain] = answers(wide.path, [request])
    [reply] = answers(wide.path, [request], "--draft-max", 16, *RELEASED)
    assert reply["tokens"] == plain["tokens"]
    assert 0 < reply["accepted_tokens"] < reply["drafted_tokens"]


def test_short_passes_and_decode_keep_the_files_weights(wide):
    flags = ["--device", DEVICE, "--seed", 0]
    assert np.array_equal(wide.logits(LONG[:128], *flags, *FP8), wide.logits(LONG[:128], *flags))
    assert generate(wide.path, LONG[:9], "-n", 4, *flags, *FP8) == generate(wide.path, LONG[:9], "-n", 4, *flags)


def test_bench_and_perplexity_take_the_flag_and_tell_the_memory(wide):
    done = infer("bench", wide.path, "-p", 129, "-n", 0, "--json", "--no-graphs", "--device", DEVICE, *FP8)
    assert "1 of their fp8 copies" in done.err
    levels = 2 * 128 * 128 + 3 * 128 * 160
    assert levels < json.loads(done.out)["fp8_copy_bytes"] < levels * 1.05
    scoring = ["perplexity", wide.path, "--prompt-ids", ids(LONG), "--json", "--device", DEVICE]
    usual, fp8 = (json.loads(infer(*scoring, *flags).out)["perplexity"] for flags in ([], FP8))
    assert fp8 != usual and fp8 == pytest.approx(usual, rel=0.03)


def test_only_the_flag_adds_kernels(wide):
    def plan(*flags):
        return json.loads(run("kgen", "model", wide.path, "--emit", "plan", *flags).out)

    usual, fp8 = plan(), plan(*FP8)
    assert "fp8" not in usual and "f8e4m3" not in run("kgen", "model", wide.path, "--emit", "ir").out
    assert [[stage["kernel"] for stage in one["stages"]] for one in usual["passes"]] == [
        [stage["kernel"] for stage in one["stages"]] for one in fp8["passes"]
    ]
    copied = [fp8["bindings"][stage["bindings"][0]]["name"] for stage in fp8["fp8"]["copies"]]
    names = ["attn_q", "attn_output", "ffn_gate", "ffn_up", "ffn_down"]
    assert sorted(copied) == sorted(f"blk.0.{name}.weight" for name in names)


def test_a_bundle_without_the_kernels_says_how_to_make_one(tiny):
    message = infer("generate", tiny.path, "-p", "a", *FP8, status=1).err
    assert "lacks the kernels of --prefill fp8" in message and "--prefill fp8 --target sm_" in message


def warning_of(program, *arguments):
    done = run(program, *arguments, "-p", "a", "-n", 1, *FP8)
    assert "--prefill fp8 has no effect" in done.err and "fp8 copies" not in done.err
    return done.err


def test_where_no_pass_could_use_it_there_is_a_warning(wide, tiny):
    assert "-ub is 128" in warning_of("kgen-infer", "generate", wide.path, "-ub", 128)
    assert "no large dense matrix" in warning_of("kgen", "run", tiny.path, "--raw")


@plays_a_card
def test_an_older_card_prefills_as_usual(tiny):
    assert "no fp8 tensor cores" in warning_of("kgen", "run", tiny.path, "--raw", "--device", "sim:sm_61")


@plays_a_card
def test_copies_that_do_not_fit_are_left_out(wide, tmp_path):
    """Kernels are shared by layers, so a deep model costs little to compile."""
    deep = Wide(tmp_path / "m.gguf")
    deep.keys["block_count"] = 64
    layer = {name: tensor for name, tensor in deep.tensors.items() if name.startswith("blk.0.")}
    deep.tensors |= {name.replace(".0.", f".{i}."): tensor for i in range(64) for name, tensor in layer.items()}
    deep.write().compile(*FP8)
    flags = ["generate", deep.path, "-c", 64, "--device"]
    assert "MiB of copies do not fit" in warning_of("kgen-infer", *flags, "sim:checks=off,memory=12")
