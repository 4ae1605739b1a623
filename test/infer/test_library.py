"""The C API, through the program in library_user.c."""

import os
import subprocess

import pytest
from programs import BIN, ROOT, generate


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
            "-pthread",
            "-o",
            program,
        ],
        check=True,
    )
    device = os.environ.get("KGEN_TEST_DEVICE", "sim:checks=off,sms=1")
    return lambda mode: (
        subprocess.run(
            [program, mode, tiny.path],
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


def test_loads_and_tokens_leave_nothing_behind(user):
    assert user("leaks") == "ok\n"
