"""Flags, the lines of --jsonl and the model's metadata mean what they mean to llama.cpp."""

import json

import pytest
from conversations import CALL
from models import Tiny
from programs import generate, infer, json_lines, run

PROMPT = [5, 6]


def reply(model, tiny, *flags):
    arguments = ["generate", model.path, "--kernels", tiny.kernels, "--prompt-ids", PROMPT, "--json", *flags]
    return json.loads(infer(*arguments).out)


def favouring(token, path, **options):
    """A model whose likeliest token after PROMPT is `token`."""
    model = Tiny(path, **options)
    rows = model.tensors["output.weight"][0]
    rows[token] = 3 * rows[model.forward(PROMPT)[-1].argmax()]
    return model


# ggml-org/llama.cpp#9798
@pytest.mark.parametrize(
    "spelling, metadata",
    [
        ("<|file_sep|>", {}),
        ("<|fim_pad|>", {}),
        ("<end_of_turn>", {}),
        ("<|next|>", {"tokenizer.ggml.fim_sep_token_id": 1}),
    ],
)
def test_every_token_that_ends_a_turn_or_an_infill_stops_the_reply(tiny, tmp_path, spelling, metadata):
    model = favouring(1, tmp_path / "m.gguf", metadata=metadata)
    model.controls[1] = spelling
    result = reply(model.write(), tiny, "--temp", 0, "-n", 3)
    assert (result["stop_reason"], result["tokens"]) == ("end", [])


# ggml-org/llama.cpp#14710
@pytest.mark.parametrize("temperature", [0, 0.1])
def test_ignore_eos_never_draws_a_stop_token(tiny, tmp_path, temperature):
    model = favouring(2, tmp_path / "m.gguf").write()
    assert reply(model, tiny, "--temp", temperature, "-n", 9)["stop_reason"] == "end"
    tokens = reply(model, tiny, "--temp", temperature, "-n", 9, "--ignore-eos")["tokens"]
    assert len(tokens) == 9 and 2 not in tokens


def test_a_stop_token_that_is_drawn_in_the_middle_of_a_greedy_reply_is_passed_over(tiny, tmp_path):
    usual = generate(tiny.path, PROMPT, "-n", 8)["tokens"]
    model = Tiny(tmp_path / "m.gguf")
    rows = model.tensors["output.weight"][0]
    rows[2] = 1.02 * rows[usual[4]]
    assert len(reply(model.write(), tiny, "--temp", 0, "-n", 8)["tokens"]) <= 4
    assert reply(model, tiny, "--temp", 0, "-n", 8, "--ignore-eos")["tokens"] == usual


def test_tokens_that_the_file_suppresses_are_never_drawn(tiny, tmp_path):
    model = favouring(9, tmp_path / "m.gguf", metadata={"tokenizer.ggml.suppress_tokens": [9]}).write()
    assert 9 not in reply(model, tiny, "--temp", 0, "-n", 4)["tokens"]


# ikawrakow/ik_llama.cpp#2302
@pytest.mark.parametrize(
    "key, value, flags",
    [
        ("top_k", 1, ["--top-k", 40]),
        ("temp", 0.0, ["--temp", 0.8]),
        ("top_p", 0.001, ["--top-p", 0.95]),
        ("min_p", 1.0, ["--min-p", 0.05]),
    ],
)
def test_the_files_sampling_is_the_default_unless_a_flag_is_given(tiny, tmp_path, key, value, flags):
    model = Tiny(tmp_path / "m.gguf", metadata={f"general.sampling.{key}": value}).write()
    common = ["-n", 8, "--seed", 1, "--ignore-eos"]
    greedy = reply(tiny, tiny, *common, "--temp", 0)["tokens"]
    assert reply(model, tiny, *common)["tokens"] == greedy
    assert reply(model, tiny, *common, *flags)["tokens"] == reply(tiny, tiny, *common)["tokens"] != greedy


def test_a_sliding_window_that_holds_the_context_changes_nothing(tiny, tmp_path):
    model = Tiny(tmp_path / "m.gguf", keys={"attention.sliding_window": 64}).write().compile()
    flags = ["--temp", 0, "-n", 4, "--seed", 1]
    assert reply(model, model, *flags, "-c", 64) == reply(tiny, tiny, *flags)


# ggml-org/llama.cpp#11200
def test_llama_cpps_flags_work_or_are_named(tiny):
    command = ["generate", tiny.path, "-p", "a", "-n", 2, "--temp", 0]
    usual = infer(*command).out
    assert infer(*command, "-ngl", 99).out == infer(*command, "-ctk", "f16", "-ctv", "f16").out == usual
    assert "-ctv" in infer(*command, "-ctk", "f16", "-ctv", "q8_0", status=2).err
    for flag in ("-fa", "-sm", "-nkvo"):
        assert f"no flag {flag}." in infer(*command, flag, status=2).err
    assert "kgen-infer generate --help" in infer(*command, "--mirostat", status=2).err
    assert "kgen-infer chat --help" in run("kgen", "run", tiny.path, "--mirostat", status=2).err
    assert infer("tokenize", tiny.path, "-p", "-ngl", "--show-prompt").out == '"-ngl"\n'


def test_both_cache_flags_may_name_one_type(tiny):
    both = tiny.logits(PROMPT, "-ctk", "q8_0", "-ctv", "q8_0").tobytes()
    assert both == tiny.logits(PROMPT, "-ctk", "q8_0").tobytes() != tiny.logits(PROMPT).tobytes()


def test_input_that_is_not_read_is_not_dropped_in_silence(tiny):
    assert "standard input is not read" in infer("generate", tiny.path, "-p", "a", "-n", 1, stdin="more").err
    assert "standard input" not in infer("generate", tiny.path, "-p", "a", "-n", 1).err


# ggml-org/llama.cpp#13471
def test_seed_minus_one_is_a_fresh_seed(tiny):
    lines = '{"prompt": "a", "n": 1, "seed": -1}\n' * 3
    replies = json_lines(infer("generate", tiny.path, "--jsonl", "-", "--seed", 7, stdin=lines).out)
    assert len({one["seed"] for one in replies}) == 3


@pytest.mark.parametrize(
    "line, key",
    [
        ('{"prompt": "a", "n": 1.9}', "'n'"),
        ('{"prompt": "a", "n": "3"}', "'n'"),
        ('{"prompt": "a", "top_k": 1e30}', "'top_k'"),
        ('{"prompt": "a", "seed": -2}', "'seed'"),
        ('{"prompt": "a", "temp": true}', "'temp'"),
        ('{"prompt": 1}', "'prompt'"),
        ('{"prompt_ids": [[1, 2]]}', "'prompt_ids'"),
        ('{"prompt_ids": [1.5]}', "'prompt_ids'"),
        ('{"messages": [{"role": "user", "content": null}]}', "'messages[0].content'"),
        ('{"messages": [{"content": "a"}]}', "'messages[0].role'"),
        ('{"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}', "'messages[0].content'"),
        ('{"prompt": "a", "tools": []}', "'tools'"),
        ('{"prompt": "a", "chat_template_kwargs": {"a": 1}}', "'chat_template_kwargs'"),
        pytest.param("[" * 100000, "nested", id="deep"),
    ],
)
def test_a_loose_request_is_refused_by_key(tiny, line, key):
    result = infer("generate", tiny.path, "--jsonl", "-", stdin=line, status=1)
    assert "-:1: error: " in result.err and key in result.err and "json.exception" not in result.err


# ggml-org/llama.cpp#13160
def test_tool_calls_and_variables_reach_the_template(tiny, tmp_path):
    model = Tiny(tmp_path / "m.gguf")
    model.template = "{{ 'x' * 50 if enable_thinking is not false }}{{ messages[0].tool_calls | default('') }}"
    command = ["generate", model.write().path, "--kernels", tiny.kernels, "--jsonl", "-", "-n", 1]

    def prompt_tokens(request, *flags):
        return json.loads(infer(*command, *flags, stdin=json.dumps(request)).out)["prompt_tokens"]

    calling = {"messages": [{"role": "assistant", "content": None, "tool_calls": [CALL]}]}
    thinking = 2 + 50 + len(str([CALL]).encode())
    off = '{"enable_thinking": false}'
    assert prompt_tokens(calling) == thinking
    assert prompt_tokens(calling | {"chat_template_kwargs": json.loads(off)}) == thinking - 50
    assert prompt_tokens(calling, "--chat-template-kwargs", off) == thinking - 50
    assert "--chat-template-kwargs" in infer(*command, "--chat-template-kwargs", "{", status=1).err


@pytest.mark.parametrize("from_file", [True, False], ids=["a file", "standard input"])
def test_more_requests_than_are_queued_at_once_come_back_in_order(tiny, tmp_path, from_file):
    lines = "".join(json.dumps({"id": i, "prompt_ids": [5], "n": 0}) + "\n" for i in range(700))
    file = tmp_path / "requests.jsonl"
    file.write_text(lines)
    flags = ["--jsonl", file if from_file else "-", "-np", 256, "-c", 256 * 64]
    replies = json_lines(infer("generate", tiny.path, *flags, stdin=lines).out)
    assert [one["id"] for one in replies] == list(range(700))
