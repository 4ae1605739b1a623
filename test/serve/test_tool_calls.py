"""A call of a tool, its result, and the answer, through the official client."""

import json
import os
from pathlib import Path

import pytest
from served_models import write_scripted
from servers import Server

QUESTION = [{"role": "user", "content": "Rain?"}]
CITY = {"type": "object", "properties": {"city": {"type": "string", "description": "Where"}}, "required": ["city"]}
TOOLS = [{"type": "function", "function": {"name": "weather", "description": "Tells it", "parameters": CITY}}]

# It fails unless the call and its result come back as they should.
CHECKING_TEMPLATE = """
{%- if tools %}{{ tools[0].function.name }} <tool_call> <think>{% endif %}
{%- if messages | length > 1 %}
  {%- set call = messages[1].tool_calls[0] %}
  {%- if call.function.arguments.city != 'Oslo' or messages[1].reasoning_content != 'Hm.'
      or messages[2].tool_call_id != call.id or messages[2].content != 'wet' %}
    {{- raise_exception('the history is wrong') }}
  {%- endif %}
{%- endif %}:"""
HERMES = ["<think>", "Hm.", "</think>", "<tool_call>", '\n{"name": "weather", ', '"arguments": {"city": "Oslo"}}\n']
HERMES += ["</tool_call>"]
SECOND_CALL = '\n<tool_call>\n{"name": "weather", "arguments": {"city": "Rome"}}\n</tool_call>'


def round_trip(server, second_script, reasoning="Hm.", **fields):
    choice = server.chat(QUESTION, tools=TOOLS, **fields).choices[0]
    call = choice.message.tool_calls[0]
    assert (choice.finish_reason, choice.message.content) == ("tool_calls", None)
    assert getattr(choice.message, "reasoning_content", None) == reasoning
    assert (call.type, call.function.name) == ("function", "weather")
    assert json.loads(call.function.arguments) == {"city": "Oslo"}
    history = [*QUESTION, choice.message.model_dump(), {"role": "tool", "tool_call_id": call.id, "content": "wet"}]
    choice = server.chat(history, tools=TOOLS, logit_bias=second_script, **fields).choices[0]
    assert (choice.finish_reason, choice.message.content, choice.message.tool_calls) == ("stop", "It.", None)


@pytest.fixture(scope="module")
def caller(plain, tmp_path_factory):
    path = tmp_path_factory.mktemp("caller") / "caller.gguf"
    marks = ["<think>", "</think>", "<tool_call>", "</tool_call>"]
    bias = write_scripted(path, CHECKING_TEMPLATE, [*HERMES, SECOND_CALL], ["It."], controls=marks)
    with Server(path, "--kernels", plain.kernels, "-np", 2) as server:
        server.second_script = bias
        yield server


def test_a_round_trip(caller):
    round_trip(caller, caller.second_script)


def test_the_client_collects_streamed_calls(caller):
    with caller.client.chat.completions.stream(model="any", messages=QUESTION, tools=TOOLS, temperature=0) as stream:
        choice = stream.get_final_completion().choices[0]
    calls = choice.message.tool_calls
    assert [json.loads(call.function.arguments)["city"] for call in calls] == ["Oslo", "Rome"]
    assert (choice.finish_reason, choice.message.reasoning_content) == ("tool_calls", "Hm.")
    assert calls[0].id != calls[1].id


def test_without_parallel_calls_the_reply_ends_at_the_first(caller):
    reply = caller.chat(QUESTION, tools=TOOLS, parallel_tool_calls=False)
    assert (len(reply.choices[0].message.tool_calls), reply.choices[0].finish_reason) == (1, "tool_calls")
    assert reply.usage.completion_tokens == len(HERMES)
    caller.wait_for_idle()


def test_a_choice_of_none_hides_the_tools(caller):
    reply = caller.chat(QUESTION, tools=TOOLS, tool_choice="none")
    assert (reply.choices[0].message.tool_calls, reply.choices[0].finish_reason) == (None, "stop")
    assert reply.usage.prompt_tokens == caller.chat(QUESTION).usage.prompt_tokens


def test_a_call_that_is_cut_short_is_content(caller):
    choice = caller.chat(QUESTION, tools=TOOLS, max_tokens=5).choices[0]
    assert (choice.message.tool_calls, choice.finish_reason) == (None, "length")
    assert '{"name": "weather",' in choice.message.content


PUBLISHED = {
    "Qwen-Qwen3-0.6B": (HERMES, "It.", "Hm."),
    "meta-llama-Llama-3.1-8B-Instruct": (['{"name": "weather", "para', 'meters": {"city": "Oslo"}}'], "It.", None),
    "google-gemma-4-31B-it": (
        ["<|channel>thought\nHm.", "<channel|><|tool_call>call:", 'weather{city:<|"|>Oslo<|"|>}<tool_call|>'],
        "It.",
        "Hm.",
    ),
    "openai-gpt-oss-120b": (
        [
            "<|channel|>analysis<|message|>Hm.",
            "<|end|><|start|>assistant<|channel|>commentary to=functions.weather",
            ' <|constrain|>json<|message|>{"city": "Oslo"}',
        ],
        "<|channel|>final<|message|>It.",
        "Hm.",
    ),
}


@pytest.mark.parametrize("name", PUBLISHED)
def test_a_round_trip_through_a_published_template(plain, tmp_path, name):
    template = Path(os.environ.get("KGEN_TEMPLATE_DIR", ""), f"{name}.jinja")
    if not template.is_file():
        pytest.skip(f"$KGEN_TEMPLATE_DIR has no {name}.jinja")
    call, answer, reasoning = PUBLISHED[name]
    bias = write_scripted(tmp_path / "m.gguf", template.read_text(), call, [answer])
    with Server(tmp_path / "m.gguf", "--kernels", plain.kernels, "-np", 1) as server:
        round_trip(server, bias, reasoning, extra_body={"chat_template_kwargs": {"enable_thinking": True}})
