"""The two endpoints that generate, through the official client."""

import json

import numpy as np
import pytest
from programs import infer
from served_models import END, byte_token
from servers import HELLO, Server, events_of

# With this the model says only letters, each of which is one token.
LETTERS = {str(byte_token(letter)): 50 for letter in "abcdefghijklmnopqrstuvwxyz"}


def generated(plain, *flags):
    return json.loads(infer("generate", plain.path, "--json", *flags).out)


def streamed_text(chunks, index=0):
    choices = [choice for chunk in chunks for choice in chunk.choices if choice.index == index]
    return "".join(choice.delta.content or "" for choice in choices)


def test_a_chat_equals_generate(server, plain):
    wanted = generated(plain, "--chat", "-p", "Hello", "-n", 8, "--temp", 0)
    reply = server.chat(max_tokens=8)
    assert (reply.object, reply.model) == ("chat.completion", "plain model.gguf")
    assert (reply.choices[0].message.role, reply.choices[0].finish_reason) == ("assistant", "length")
    assert reply.choices[0].message.content == wanted["text"]
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (wanted["prompt_tokens"], 8)
    assert reply.usage.total_tokens == wanted["prompt_tokens"] + 8


def test_sampling_fields_mean_what_the_flags_do(server, plain):
    flags = "-p Hi -n 10 -s 7 --temp 1.5 --top-k 30 --top-p 0.9 --min-p 0.01 --repeat-penalty 1.3 --repeat-last-n 4"
    flags += f" --presence-penalty 0.5 --frequency-penalty -0.7 -l 101+2.5 -l 102-inf -l {END}-inf"
    fields = {"max_tokens": 10, "seed": 7, "temperature": 1.5, "top_p": 0.9}
    fields |= {"presence_penalty": 0.5, "frequency_penalty": -0.7}
    extra = {"top_k": 30, "min_p": 0.01, "repeat_penalty": 1.3, "repeat_last_n": 4}
    extra["logit_bias"] = [[101, 2.5], [102, False], [END, False]]
    assert server.complete("Hi", **fields, extra_body=extra).choices[0].text == generated(plain, *flags.split())["text"]


def test_a_stream_adds_up_to_the_whole_reply(server):
    whole = server.chat(max_completion_tokens=8)
    *chunks, last = server.chat(max_completion_tokens=8, stream=True, stream_options={"include_usage": True})
    assert streamed_text(chunks) == whole.choices[0].message.content
    assert chunks[0].choices[0].delta.role == "assistant"
    assert [chunk.choices[0].finish_reason for chunk in chunks] == [None] * (len(chunks) - 1) + ["length"]
    assert {(chunk.id, chunk.object, chunk.usage) for chunk in chunks} == {(last.id, "chat.completion.chunk", None)}
    assert last.id != whole.id
    assert (last.choices, last.usage.total_tokens) == ([], whole.usage.total_tokens)


def test_a_stream_is_server_sent_events(server):
    body = {"prompt": "a", "max_tokens": 3, "stream": True, "logit_bias": {byte_token("\n"): 100}}
    response = server.fetch("POST", "/v1/completions", body)
    *chunks, done = events_of(response.data)
    assert (response.getheader("Content-Type"), done) == ("text/event-stream", "[DONE]")
    assert "".join(chunk["choices"][0]["text"] for chunk in chunks) == "\n\n\n"
    assert chunks[-1]["timings"]["predicted_n"] == 3


def test_a_reply_ends_before_its_stop_string(server):
    fields = {"max_tokens": 12, "logit_bias": LETTERS, "presence_penalty": 2}
    text = server.chat(**fields).choices[0].message.content
    stop = text[5:8]
    wanted = text[: text.index(stop)]
    choice = server.chat(stop=["never", stop], **fields).choices[0]
    assert (choice.message.content, choice.finish_reason) == (wanted, "stop")
    chunks = list(server.chat(stop=stop, stream=True, **fields))
    assert (streamed_text(chunks), chunks[-1].choices[0].finish_reason) == (wanted, "stop")


def test_the_stop_token_ends_a_reply_unless_it_is_ignored(server):
    fields = {"max_tokens": 3, "logit_bias": {str(END): 100}}
    reply = server.chat(**fields)
    assert (reply.choices[0].message.content, reply.choices[0].finish_reason) == ("", "stop")
    reply = server.chat(**fields, extra_body={"ignore_eos": True})
    assert (reply.usage.completion_tokens, reply.choices[0].finish_reason) == (3, "length")


def test_each_choice_has_the_next_seed(server):
    fields = {"max_tokens": 6, "temperature": 2, "logit_bias": LETTERS}
    reply = server.chat(n=3, seed=5, **fields)
    texts = [choice.message.content for choice in reply.choices]
    assert ([choice.index for choice in reply.choices], len(set(texts))) == ([0, 1, 2], 3)
    alone = server.chat(seed=7, **fields)
    assert alone.choices[0].message.content == texts[2]
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (alone.usage.prompt_tokens, 18)
    chunks = list(server.chat(n=3, seed=5, stream=True, **fields))
    assert [streamed_text(chunks, index) for index in range(3)] == texts


def test_a_prompt_is_text_or_ids_or_a_list_of_those(server):
    ids = server.post("/tokenize", {"content": "Once", "add_special": True})["tokens"]
    once, twice = (server.complete(text, max_tokens=3).choices[0].text for text in ("Once", "Twice"))
    assert once != twice
    assert server.complete(ids, max_tokens=3).choices[0].text == once
    reply = server.complete([ids, "Twice"], max_tokens=3, n=2)
    assert [choice.text for choice in reply.choices] == [once, once, twice, twice]
    assert reply.usage.prompt_tokens == 2 * len(ids) + 1


def test_log_probabilities_are_the_model_s(server, plain):
    prompt = [0, 50, 60]
    logits = plain.forward(prompt)[-1]
    wanted = np.sort(logits - np.log(np.exp(logits).sum()))[::-1]
    scores = server.complete(prompt, max_tokens=1, logprobs=3).choices[0].logprobs
    assert scores.token_logprobs == pytest.approx(wanted[:1], abs=0.02)
    assert list(scores.top_logprobs[0].values()) == pytest.approx(wanted[:3], abs=0.02)

    fields = {"max_tokens": 3, "logprobs": 0, "logit_bias": LETTERS}
    choice = server.complete(prompt, **fields).choices[0]
    assert (choice.logprobs.tokens, choice.logprobs.text_offset) == (list(choice.text), [0, 1, 2])
    chunks = [chunk.choices[0].logprobs for chunk in server.complete(prompt, stream=True, **fields)]
    assert [offset for chunk in chunks for offset in chunk.text_offset] == [0, 1, 2]


def test_a_token_that_is_no_character_keeps_its_bytes(server):
    fields = {"max_tokens": 2, "logit_bias": {str(byte_token("\xff")): 100}}
    choice = server.chat(logprobs=True, top_logprobs=2, **fields).choices[0]
    assert choice.message.content == "\ufffd\ufffd"
    assert [(entry.bytes, len(entry.top_logprobs)) for entry in choice.logprobs.content] == [([255], 2)] * 2
    chunks = server.chat(logprobs=True, stream=True, **fields)
    assert [entry.bytes for chunk in chunks for entry in chunk.choices[0].logprobs.content] == [[255]] * 2
    assert server.complete("a", logprobs=0, **fields).choices[0].logprobs.tokens == ["bytes:\\xff"] * 2


def test_usage_counts_the_cached_tokens(server):
    prompt = list(range(10, 150))
    first, second = (server.complete(prompt, max_tokens=2) for _ in range(2))
    apart = server.complete(prompt, max_tokens=2, extra_body={"cache_prompt": False})
    cached = [reply.usage.prompt_tokens_details.cached_tokens for reply in (first, second, apart)]
    assert cached[0] == cached[2] == 0 and 128 <= cached[1] < 140
    assert first.choices[0].text == second.choices[0].text == apart.choices[0].text
    assert (second.timings["cache_n"], second.timings["prompt_n"]) == (cached[1], 140 - cached[1])


def test_null_neutral_and_harmless_fields_change_nothing(server):
    body = {"messages": HELLO, "max_tokens": 3, "temperature": 0}
    more = dict.fromkeys(["stop", "seed", "tools", "logprobs", "n", "audio", "stream_options", "unheard_of"])
    more |= {"user": "u", "metadata": {"a": "b"}, "store": False, "response_format": {"type": "text"}}
    more |= {"mirostat": 0, "typical_p": 1.0, "tool_choice": "auto", "seed": -5}
    more["messages"] = [{"role": "user", "content": [{"type": "text", "text": "Hello"}], "name": None}]
    replies = [server.post("/v1/chat/completions", fields)["choices"] for fields in (body, body | more)]
    assert replies[0] == replies[1]


def test_flags_are_the_defaults_and_variables_reach_the_template(plain, tmp_path):
    (tmp_path / "t.jinja").write_text(
        "{% set roles = messages | map(attribute='role') | join(',') %}"
        "{% if tell %}{{ raise_exception(roles ~ ' ' ~ reasoning_effort ~ tell) }}{% endif %}{{ messages[-1].content }}"
    )
    flags = ["--chat-template-file", tmp_path / "t.jinja", "-sys", "Be brief", "-n", 2, "-l", f"{byte_token('x')}+99"]
    with Server(plain.path, *flags, "-c", 64, "--alias", 'a "b"/c', "--jinja") as server:
        reply = server.chat()
        assert (reply.choices[0].message.content, reply.model) == ("xx", 'a "b"/c')
        assert server.client.models.retrieve('a "b"/c').id == 'a "b"/c'
        full = server.complete([5] * 60, max_tokens=50)
        assert full.choices[0].finish_reason == "length" and full.usage.completion_tokens < 10
        for messages in (HELLO, [{"role": "developer", "content": "Be long"}, *HELLO]):
            body = {"messages": messages, "reasoning_effort": "low", "chat_template_kwargs": {"tell": "!"}}
            assert "system,user low!" in server.post("/v1/chat/completions", body, 400)["error"]["message"]
