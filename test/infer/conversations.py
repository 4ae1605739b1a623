"""The requests that every chat template is given."""

WEATHER = {
    "type": "function",
    "function": {
        "name": "get_weather",
        "description": "Tells the weather in a city, in <b>degrees</b> & words.",
        "parameters": {
            "type": "object",
            "properties": {
                "city": {"type": "string", "description": "Such as Zürich"},
                "unit": {"type": "string", "description": "The scale", "enum": ["celsius", "fahrenheit"]},
                "days": {"type": "integer", "description": "How far ahead", "default": 1},
            },
            "required": ["city"],
        },
    },
}
CALL = {
    "id": "call12345",
    "type": "function",
    "function": {"name": "get_weather", "arguments": {"city": "Zürich", "days": 2}},
}
QUESTION = {"role": "user", "content": ' Is it "été" in Zürich?\n'}
SYSTEM = {"role": "system", "content": "Answer in one line."}
TURNS = [
    QUESTION,
    {"role": "assistant", "content": "<think>\nIt is July.\n</think>\n\nYes, it's 25 °C."},
    {"role": "user", "content": "And in 東京? 😀"},
]
TOOL_USE = [
    QUESTION,
    {"role": "assistant", "content": "", "tool_calls": [CALL]},
    {"role": "tool", "name": "get_weather", "tool_call_id": "call12345", "content": '{"degrees": 25.5}'},
]
CALL_AS_TEXT = CALL | {"function": {"name": "get_weather", "arguments": '{"city": "Zürich"}'}}

CONVERSATIONS = {
    "one turn": {"messages": [QUESTION]},
    "several turns": {"messages": TURNS},
    "a system message": {"messages": [SYSTEM, *TURNS]},
    "no thinking": {"messages": TURNS, "chat_template_kwargs": {"enable_thinking": False}},
    "tools": {"messages": [SYSTEM, QUESTION], "tools": [WEATHER]},
    "tools as text": {"messages": TURNS, "chat_template_kwargs": {"functions": "[]", "datetime": "Dec 25 2026"}},
    "a tool's answer": {"messages": TOOL_USE, "tools": [WEATHER]},
    "a call as OpenAI writes it": {
        "messages": [QUESTION, {"role": "assistant", "content": None, "tool_calls": [CALL_AS_TEXT]}, TOOL_USE[2]],
        "tools": [WEATHER],
    },
}
