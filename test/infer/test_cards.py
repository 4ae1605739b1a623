"""A model whose layers are shared out among several cards."""

import os
import re

import numpy as np
import pytest
from models import Tiny, tokens_of
from programs import generate, infer

pytestmark = pytest.mark.skipif("KGEN_TEST_DEVICE" in os.environ, reason="it plays several cards")


@pytest.fixture(scope="module")
def deep(tmp_path_factory, environment):
    """Its weights take about 10 MiB."""
    model = Tiny(tmp_path_factory.mktemp("deep") / "m.gguf", width=256, hidden=1536, layers=4, tied=True)
    return model.write().compile()


@pytest.mark.parametrize(
    "flags",
    [
        ["--device", "sim:id=0,sim:id=1,sim:id=2", "-ts", "1,1,2"],
        ["--device", "sim:id=0,sim:id=1", "-ts", "0,1"],
        ["--device", "sim,sim"],
    ],
    ids=["three", "one with no share", "one named twice"],
)
def test_any_split_gives_the_logits_and_the_reply_of_one_card(deep, flags):
    tokens = tokens_of(3)
    assert np.array_equal(deep.logits(tokens, *flags), deep.logits(tokens))
    assert generate(deep.path, tokens, "-n", 4, *flags)["tokens"] == generate(deep.path, tokens, "-n", 4)["tokens"]


def test_layers_go_where_there_is_room(deep):
    flags = ["generate", deep.path, "-p", "a", "-n", 1, "-c", 64, "--device"]
    assert "more cards" in infer(*flags, "sim:memory=10", status=1).err
    unequal = "sim:memory=4,id=0,sim:memory=10,id=1"
    assert "context 64 tokens" in infer(*flags, unequal).err
    assert re.search(r"needs \d+ MiB on .*card 1 of 2", infer(*flags, unequal, "-ts", "1,1", status=1).err)


def test_bad_shares_are_refused(deep):
    flags = ["generate", deep.path, "-p", "a", "--device", "sim,sim", "-ts"]
    assert "one share for each" in infer(*flags, "1,2,3", status=1).err
    for shares in ["0,0", "1,x", "1,nan"]:
        assert "such as 3,1" in infer(*flags, shares, status=2).err
