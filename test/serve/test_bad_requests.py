"""Each mistake in a body is a 400 in OpenAI's form, which names the field."""

import openai
import pytest
from served_models import CONTEXT, ROWS
from servers import HELLO

TOOL = {"type": "function", "function": {"name": "f"}}


def user(content):
    return {"messages": [{"role": "user", "content": content}]}


def calling(arguments):
    call = {"id": "1", "type": "function", "function": {"name": "f", "arguments": arguments}}
    return {"messages": [{"role": "assistant", "tool_calls": [call]}]}


def refusal(server, path, body):
    error = server.post(path, body, 400)["error"]
    assert (set(error), error["type"]) == ({"message", "type", "param", "code"}, "invalid_request_error")
    return error


@pytest.mark.parametrize(
    "fields, param",
    [
        ({"response_format": {"type": "json_object"}}, "response_format"),
        (user([{"type": "image_url", "image_url": {"url": "data:,"}}]), "messages[0].content"),
        (user([{"type": "input_audio", "input_audio": {}}]), "messages[0].content"),
        ({"modalities": ["text", "audio"]}, "modalities"),
        ({"grammar": 'root ::= "a"'}, "grammar"),
        ({"mirostat": 2}, "mirostat"),
        ({"store": True}, "store"),
        ({"tools": [TOOL], "tool_choice": "required"}, "tool_choice"),
        ({"tools": [TOOL], "tool_choice": TOOL}, "tool_choice"),
        ({"tools": [TOOL]}, "tools"),
        ({"tools": [{"type": "custom"}]}, "tools[0].type"),
        ({"tools": [{"function": {}}]}, "tools[0].function.name"),
        ({"tools": [{"function": {"name": "f", "strict": True}}]}, "tools[0].function.strict"),
        ({"temprature": 1}, "temprature"),
        ({"prompt": "a"}, "prompt"),
        ({"messages": None}, "messages"),
        ({"messages": []}, "messages"),
        ({"messages": ["Hello"]}, "messages"),
        ({"messages": [{"role": "robot", "content": "a"}]}, "messages[0].role"),
        (user(None), "messages[0].content"),
        (calling("{"), "messages[0].tool_calls[0].function.arguments"),
        (calling("[]"), "messages[0].tool_calls[0].function.arguments"),
        ({"temperature": "hot"}, "temperature"),
        ({"top_p": 1.5}, "top_p"),
        ({"max_tokens": 1.5}, "max_tokens"),
        ({"n": 0}, "n"),
        ({"n": 129}, "n"),
        ({"seed": 0.5}, "seed"),
        ({"stream": "yes"}, "stream"),
        ({"stream_options": {"usage": True}}, "stream_options.usage"),
        ({"stop": [""]}, "stop"),
        ({"stop": ["a"] * 65}, "stop"),
        ({"logit_bias": {"cat": 1}}, "logit_bias"),
        ({"logit_bias": {"5": 1e9}}, "logit_bias"),
        ({"logit_bias": {ROWS: 1}}, "logit_bias"),
        ({"logprobs": 3}, "logprobs"),
        ({"top_logprobs": 3}, "top_logprobs"),
        ({"logprobs": True, "top_logprobs": 21}, "top_logprobs"),
        ({"chat_template_kwargs": {"messages": []}}, "chat_template_kwargs"),
    ],
)
def test_a_chat_s_field_is_named(server, fields, param):
    error = refusal(server, "/v1/chat/completions", {"messages": HELLO, "max_tokens": 1} | fields)
    assert error["param"] == param
    assert f"'{param}'" in error["message"]


@pytest.mark.parametrize(
    "fields, param",
    [
        ({"echo": True}, "echo"),
        ({"suffix": "b"}, "suffix"),
        ({"best_of": 2}, "best_of"),
        ({"logprobs": 21}, "logprobs"),
        ({"prompt": None}, "prompt"),
        ({"prompt": []}, "prompt"),
        ({"prompt": [1, "a"]}, "prompt"),
        ({"prompt": [1, ROWS]}, "prompt"),
        ({"prompt": ["a", {}]}, "prompt[1]"),
        ({"prompt": ["a"] * 65, "n": 2}, "prompt"),
    ],
)
def test_a_completion_s_field_is_named(server, fields, param):
    error = refusal(server, "/v1/completions", {"prompt": "a", "max_tokens": 1} | fields)
    assert error["param"] == param
    assert f"'{param}'" in error["message"]


@pytest.mark.parametrize(
    "body, cause",
    [
        (b"", "not JSON"),
        (b'{"prompt": "a"', "not JSON"),
        (b'{"prompt": "\xff"}', "not JSON"),
        (b'{"prompt": "\\ud800"}', "not JSON"),
        (b'{"temperature": 1e999}', "not JSON"),
        (b"[]", "Give an object"),
        (b"[" * 100_000, "nested more than 32"),
        ({str(key): 0 for key in range(1025)}, "more than 1024 keys"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_body_that_is_no_usable_json(server, body, cause):
    assert cause in refusal(server, "/v1/completions", body)["message"]


@pytest.mark.parametrize("stream", [False, True])
def test_a_prompt_past_the_context_has_the_code_that_clients_look_for(server, stream):
    with pytest.raises(openai.BadRequestError, match=f"holds {CONTEXT}") as raised:
        server.chat(**user("a" * CONTEXT), stream=stream)
    assert (raised.value.code, raised.value.param) == ("context_length_exceeded", "messages")


def test_the_tokenizer_s_paths_name_their_fields(server):
    assert refusal(server, "/tokenize", {"content": 5})["param"] == "content"
    assert refusal(server, "/tokenize", {"text": "a"})["param"] == "text"
    assert refusal(server, "/detokenize", {"tokens": [ROWS]})["param"] == "tokens"
