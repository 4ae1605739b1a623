"""The C API, through the program in library_user.c."""

import json
import os
import subprocess

import numpy as np
import pytest
from models import Tiny
from programs import BIN, ROOT, generate, infer


@pytest.fixture(scope="module")
def user(tmp_path_factory, tiny):
    program, lib = tmp_path_factory.mktemp("c") / "user", BIN.parent / "lib"
    includes = [f"-I{ROOT}/{folder}/include" for folder in ("runtime", "executor")]
    subprocess.run(
        [
            "cc",
            "-Wall",
            "-Werror",
            ROOT / "test/infer/library_user.c",
            *includes,
            f"-L{lib}",
            f"-Wl,-rpath,{lib}",
            "-lkgen_infer",
            "-lkgen",
            "-lm",
            "-pthread",
            "-o",
            program,
        ],
        check=True,
    )
    device = os.environ.get("KGEN_TEST_DEVICE", "sim:checks=off,sms=1")
    return lambda mode, model=tiny: (
        subprocess.run(
            [program, mode, model.path],
            env=os.environ | {"KGEN_DEVICE": device},
            check=True,
            stdout=subprocess.PIPE,
            text=True,
        ).stdout
    )


# ggml-org/llama.cpp#11804
def test_tokens_are_the_same_while_another_thread_loads_and_frees_a_model(user, tiny):
    assert [int(word) for word in user("threads").split()] == generate(tiny.path, [5, 6, 7], "-n", 40)["tokens"]


def test_text_logits_cancelling_and_stale_handles(user):
    assert user("calls") == "ok\n"


def test_biases_penalties_and_stop_strings(user):
    assert user("sampling") == "ok\n"


def test_log_probabilities_cached_tokens_and_counts(user):
    assert user("details") == "ok\n"


def test_one_of_256_requests_fails_alone(user, tiny, tmp_path):
    model = Tiny(tmp_path / "m.gguf")
    model.tensors["token_embd.weight"][0][77] = np.nan
    model.path.with_suffix(".kgb").symlink_to(tiny.kernels)
    assert user("faults", model.write()) == "ok\n"


def test_sampling_in_the_earlier_layout_means_what_the_flags_mean(user, tiny):
    flags = ["-n", 8, "--temp", 0.5, "--top-k", 9, "--top-p", 1, "--min-p", 0, "--repeat-penalty", 2, "--seed", 3]
    reply = json.loads(infer("generate", tiny.path, "--prompt-ids", "5,6,7", "--json", *flags).out)
    assert [int(word) for word in user("earlier_layout").split()] == reply["tokens"]


def test_loads_and_tokens_leave_nothing_behind(user):
    assert user("leaks") == "ok\n"
