"""Architectures of the user's own, and what `kgen model` prints."""

import json
import re

import numpy as np
import pytest
from models import Tiny, error, tokens_of
from programs import ROOT, infer, run

LAYER = 'import "decoder.kg"\nfn layer(x, index) {{ {} }}'


def test_a_program_of_ones_own_runs_an_architecture_that_kgen_lacks(tmp_path):
    """The program is the one that the docs show, saved as an editor on Windows would."""
    source = re.search(r"```\n(import .*?)```", (ROOT / "docs/models.md").read_text(), re.S)[1]
    assert source in (ROOT / "models/qwen3.kg").read_text()
    (tmp_path / "mine.kg").write_bytes(("\ufeff" + source.replace("\n", "\r\n")).encode())
    model = Tiny(tmp_path / "m.gguf", arch="qwen3")
    tokens = tokens_of(9)
    wanted = model.forward(tokens)
    model.arch = "novel"
    model.write()
    refusal = run("kgen", "model", model.path, "--emit", "ir", status=1).err
    assert "architecture 'novel'" in refusal and "--arch" in refusal and "gemma4" in refusal
    assert error(model.compile("--arch", tmp_path / "mine.kg").logits(tokens), wanted) < 1e-5


def test_a_function_of_ones_own_hides_the_imported_one(tiny, tmp_path):
    (tmp_path / "loud.kg").write_text('import "llama.kg"\nfn logits(x) { return 2 * read_out(x) }')
    flags = ["--raw", "--prompt-ids", "5,6", "-n", 0, "--logits-out", tmp_path / "loud.npy"]
    run("kgen", "run", tiny.path, "--arch", tmp_path / "loud.kg", *flags)
    assert error(np.load(tmp_path / "loud.npy"), 2 * tiny.forward([5, 6])) < 1e-5


@pytest.mark.parametrize(
    "source, named",
    [
        ('import "decoder.kg"', "has no `fn layer(x, index)`"),
        (LAYER.format("return x"), "do not take the tensor 'blk.0."),
        (LAYER.format("return sum(x)"), "returns the shape [T]"),
        (LAYER.format("return x, x"), "does not return one value"),
        (LAYER.format('return x * weight("gone")'), "lacks the tensor 'blk.0.gone'"),
        (LAYER.format('return x * key("gone")'), "llama.gone"),
        (LAYER.format('refuse("three moons") return x'), "needs three moons"),
        (LAYER.format('stage("a b") return x'), "mine.kg:2:"),
        (LAYER.format("return x + slots(x)"), "slots takes a cache"),
        (LAYER.format('c = cache("c", [1, 32], 0) return x'), "the window is not a whole number from 1"),
        ('import "llama.kg"\nfn layer_count() { return 7 }', "from 1 to 1"),
    ],
)
def test_a_wrong_program_is_refused_with_its_cause(tiny, tmp_path, source, named):
    (tmp_path / "mine.kg").write_text(source)
    flags = ["--arch", tmp_path / "mine.kg", "--target", "80", "-o", tmp_path / "m.kgb"]
    assert named in run("kgen", "model", tiny.path, *flags, status=1).err
    assert not (tmp_path / "m.kgb").exists()


def test_layers_that_are_alike_share_their_kernels(tiny, tmp_path):
    def plan(model):
        return json.loads(run("kgen", "model", model.path, "--emit", "plan").out)

    def kernels(plan):
        return {stage["kernel"] for each in plan["passes"] for stage in each["stages"]}

    deep = plan(Tiny(tmp_path / "m.gguf", layers=5).write())
    assert deep["layers"] == 5
    assert kernels(deep) == kernels(plan(tiny))


def test_the_printed_kernels_compile_to_a_bundle_of_the_model(tiny, tmp_path):
    source, bundle = tmp_path / "m.kg", tmp_path / "m.kgb"
    run("kgen", "model", tiny.path, "-o", source)
    run("kgen", "compile", source, "--target", "native", "--no-cubin", "-o", bundle)
    assert np.array_equal(tiny.logits([5, 6], "--kernels", bundle), tiny.logits([5, 6]))

    source.write_text(source.read_text().replace('"layers":1', '"layers":2'))
    assert "model plan" in run("kgen", "compile", source, "--target", "native", "-o", bundle, status=1).err
    other = ROOT / "test/released/format3.kgb"
    assert "kgen model" in infer("generate", tiny.path, "-p", "a", "--kernels", other, status=1).err
