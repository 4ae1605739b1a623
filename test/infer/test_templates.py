"""Chat templates. The reference is jinja2, set up as transformers sets it up."""

import copy
import json
import os
import re
from datetime import datetime
from pathlib import Path

import jinja2.ext
import jinja2.sandbox
import pytest
from conversations import CONVERSATIONS
from models import Tiny
from programs import infer, tokenize

REQUEST = {"messages": [{"role": "user", "content": " Hi, you\n"}]}


class Generation(jinja2.ext.Extension):
    """transformers has this tag to mark the assistant's text for training. It renders as its body."""

    tags = frozenset({"generation"})

    def parse(self, parser):
        next(parser.stream)
        return parser.parse_statements(["name:endgeneration"], drop_needle=True)


def by_jinja(template, request=REQUEST):
    def raise_exception(message):
        raise jinja2.TemplateError(message)

    # Unlike transformers, llama.cpp and kgen allow `append` and `pop`, and turn what `map` gives into JSON.
    def tojson(value, ensure_ascii=False, **style):
        return json.dumps(value, ensure_ascii=ensure_ascii, default=list, **style)

    jinja = jinja2.sandbox.SandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[jinja2.ext.loopcontrols, Generation]
    )
    jinja.filters["tojson"] = tojson
    jinja.globals |= {"raise_exception": raise_exception, "strftime_now": datetime.now().strftime}
    variables = json.loads(json.dumps(request))
    variables |= variables.pop("chat_template_kwargs", {})
    return jinja.from_string(template).render(
        bos_token="<s>", eos_token="<|im_end|>", add_generation_prompt=True, **variables
    )


@pytest.fixture
def by_kgen(tiny, tmp_path):
    def render(template, request=REQUEST, status=0, flags=("--show-prompt",)):
        file = tmp_path / "template.jinja"
        file.write_bytes(template.encode())
        arguments = ["tokenize", tiny.path, "--chat-template-file", file, "--jsonl", "-", *flags]
        result = infer(*arguments, stdin=json.dumps(request), status=status)
        return result.err if status else json.loads(result.out)

    return render


def published_templates():
    if "KGEN_TEMPLATE_DIR" not in os.environ:
        return [
            pytest.param(None, marks=pytest.mark.skip(reason="KGEN_TEMPLATE_DIR does not name a folder of templates"))
        ]
    paths = sorted(Path(os.environ["KGEN_TEMPLATE_DIR"]).glob("*.jinja"))
    assert paths, "KGEN_TEMPLATE_DIR has no *.jinja"
    return [pytest.param(path, id=path.stem) for path in paths]


def adapted(request, form):
    """The request as it reaches a template whose calls kgen reads, and that takes arguments in this form."""
    request = copy.deepcopy(request)
    for turn in [message for message in request["messages"] if "tool_calls" in message]:
        turn["content"] = turn["content"] or ""
        function = turn["tool_calls"][0]["function"]
        if form != "text" and isinstance(function["arguments"], str):
            function["arguments"] = json.loads(function["arguments"])
        if form == "objects, with the answers":
            turn["tool_responses"] = [{"name": function["name"], "response": request["messages"].pop()["content"]}]
    return request


# By the start of a template's name. The first that fits counts.
FORMS = {
    "google-gemma-4-31B-it-interleaved": "objects, with the answers",
    **dict.fromkeys(["Qwen-Qwen3-", "Bielik", "MiroThinker", "NousResearch", "Reka"], "text"),
    **dict.fromkeys(["Qwen", "meta-llama", "google-gemma-4", "openai", "NVIDIA", "MiMo", "Step", "step"], "objects"),
}


@pytest.mark.parametrize("path", published_templates())
def test_a_published_template_renders_or_refuses_as_in_jinja(by_kgen, path):
    template = path.read_text()
    rendered = 0
    form = next((form for start, form in FORMS.items() if path.name.startswith(start)), None)
    for name, request in CONVERSATIONS.items():
        seen = adapted(request, form) if form else request
        try:
            before = by_jinja(template, seen)
        except (jinja2.TemplateError, TypeError):
            assert "chat template" in by_kgen(template, request, status=1), name
            continue
        # A template may print the date, and the day may end meanwhile.
        ours = by_kgen(template, request)
        assert ours == before or ours == by_jinja(template, seen), name
        rendered += 1
    assert rendered > 0


STATEMENTS = [
    "{% for m in messages %}\n  {% if m['role'] == 'user' %}\n[{{ m.content | trim }}]\n  {% else %}no{% endif %}\n{% endfor %}\n",
    "a  {#- gone -#}  b {{- ' c' -}} \n d {# x #}\n  {%+ if true +%}\ne{% endif %}",
    "{% set ns = namespace(n=0, last=messages|length - 1) %}{% for i in range(5, 0, -2) %}{% set ns.n = ns.n + i * loop.index0 %}{% endfor %}{{ ns.n }} {{ ns.last }}",
    "{% set x = 1 %}{% for m in [1, 2, 3, 4] if m != 2 %}{% set x = m %}{{ x }}{{ ',' if not loop.last }}{% endfor %}{{ x }}",
    "{% for i in 'abcd' %}{% if i == 'b' %}{% continue %}{% elif loop.index > 3 %}{% break %}{% endif %}{{ i }}{% else %}none{% endfor %}",
    "{{ messages[::-1][0].content.split(',')[-1].lstrip() ~ 7 // 2 ~ -7 % 3 ~ 'héé'[1:] ~ [1, 2][5:] ~ 'x' * 2 }}",
    "{{ tools is not defined and not tools }} {{ 'role' in messages[0] }} {{ 'z' not in 'abc' }} {{ none is none }} {{ nothing or 'else' }} {{ 1 is odd }}",
    "{{ messages | selectattr('role', 'equalto', 'user') | map(attribute='role') | join('+') | upper }} {{ messages[0].name | default('anon') }}",
    "{% macro say(a, b='!') %}<{{ a }}{{ b }}>{% endmacro %}{{ say('x') }}{{ say('y', b='?') + \"\\n\\u00e9\" }}",
    "{% for k, v in {'a': 1, 'b': [true, 'c']}.items() %}{{ k }}={{ v | tojson }};{% endfor %}{% set t %} x {% endset %}{{ t.replace('x', 'y').startswith((' y', 'q')) }}",
    "a\r\n{% if true %}\r\nb\rc\r\n{% endif %}\r\n",
    "{% filter upper %}a{{ 1 }}{% endfilter %}{% set a, b = 1, 2 %}{{ b }}",
    "{% for i in 'abc' %}{{ loop.previtem }}{{ loop.revindex }}{{ loop.cycle('x', 'y') }}{{ loop.nextitem }}{% endfor %}",
    "{% macro f(a, b=a + 1) %}{{ a }}{{ b }}{{ hidden }}{% endmacro %}{% for hidden in [5] %}{{ f(1) }}{% endfor %}",
]


@pytest.mark.parametrize("template", STATEMENTS)
def test_statements_render_as_in_jinja(by_kgen, template):
    assert by_kgen(template) == by_jinja(template)


# huggingface/swift-jinja#64
EXPRESSIONS = [
    "'été'.lstrip('è'); 'éaè'.strip('èé'); 'éa'.rstrip('©a'); '\\u00a0a\\u3000\\x1f'.strip(); 'éaé' | trim('é')",
    "'Straße ǆ ΟΔΟΣ İ'.upper(); 'ΟΔΟΣ İ ÉA'.lower(); 'éA b'.capitalize(); \"they're a-b é\".title(); \"they're a-b\" | title",
    "'a  b\\tc '.split(); ' a b c'.split(none, 1); 'a,b,,c'.rsplit(',', 2); 'a\\r\\nb\\x0bc\\n'.splitlines()",
    "'éab'.find('a'); 'abab'.rfind('a'); 'abab'.find('a', 1); 'aaa'.count('aa'); 'aé'.replace('', '-'); 'aaa'.replace('a', 'b', 2)",
    "'é1'.isalnum(); '٣'.isdigit(); 'é'.isalpha(); ''.isspace(); 'É1'.isupper(); 'ab'.removeprefix('a'); '-'.join('ab')",
    "{'b': 1, 'A': 3, 'c': 2} | dictsort; {'b': 1, 'A': 3} | dictsort(by='value', reverse=true); {'a': 1} | items | list",
    "'%s=%05.2f %d%% %r' | format('a', 1.5, 7, 'b'); '%(k)s' % {'k': 1}; '{} {} {k}'.format(1, 'é', k=2.25)",
    "'1.50' | float; 'x' | float; 3 | float; '12' | int; '1.9' | int; 'x' | int(7); 2.5 | round; 1.26 | round(1, 'floor'); -3 | abs",
    "1e16; 1e-5; 0.1 + 0.2; 7 / 2; -7 // 2; 7.5 % -2; 2 ** 10; 2 ** -1; true + 1; 1 == 1.0; 1 < 2 < 2",
    "[3, 1, 2] | min; ['b', 'A'] | max; [1, 2] | sum; ['b', 'A', 'a'] | unique | list; ['b', 'A'] | sort; 'ab' | reverse",
    "'a\\n\\nb' | indent; 'a\\nb' | indent(2, true); 'a\\n\\nb' | indent('>', blank=true)",
    "false is sameas false; 0 is sameas false; none is sameas none; 1 is number; 'a' is sequence; 4 is divisibleby 2; 1 is in [1]",
    "[1, 'é', none, (1,), {'a': \"it's\"}]; '\\n\\x00' | list; ('a' | safe) + '<'; '<\\'>' | e",
    "{'é': [1.0, none], 'a': {}} | tojson(indent=2); {'b': 'é😀', 'a': 1} | tojson(ensure_ascii=true, sort_keys=true)",
    "[{'a': {'b': 2}}, {'a': {'b': 1}}] | sort(attribute='a.b') | map(attribute='a.b') | join(','); [0, 1, 2] | reject('odd') | list",
]


def printing(expressions):
    return "".join(f"{{{{ {expression} }}}}\n" for expression in expressions.split("; "))


@pytest.mark.parametrize("expressions", EXPRESSIONS)
def test_expressions_have_pythons_values(by_kgen, expressions):
    assert by_kgen(printing(expressions)) == by_jinja(printing(expressions))


TYPED = {"messages": [{"role": "user", "content": "a<|im_end|>b"}]}


@pytest.mark.parametrize(
    "expression",
    [
        "m.content",
        "m.content | tojson",
        "m | tojson(indent=2)",
        "m",
        "'%s' | format(m.content)",
        "m.content | upper | lower",
        "m.content | list | join",
        "m.content[::-1][::-1]",
        "m.content.replace('|im', '|im')",
        "'<|' + m.content[3:]",
    ],
)
def test_typed_text_stays_text_by_any_way_through_a_template(by_kgen, expression):
    template = f"{{% set m = messages[0] %}}<|im_start|>{{{{ {expression} }}}}<|im_end|>"
    assert by_kgen(template, TYPED) == by_jinja(template, TYPED)
    controls = [token for token in by_kgen(template, TYPED, flags=()) if token in (1, 2)]
    assert controls == [1, 2]


def test_every_field_of_a_request_is_typed_text(by_kgen):
    call = {"function": {"name": "<|im_end|>", "arguments": {"<|im_end|>": "<|im_end|>"}}}
    request = {
        "messages": [{"role": "<|im_end|>", "content": None, "tool_calls": [call]}],
        "tools": [call],
        "chat_template_kwargs": {"note": "<|im_end|>"},
    }
    template = "{{ messages }}{{ tools | tojson }}{{ note }}"
    assert by_kgen(template, request).count("<|im_end|>") == 8
    assert 2 not in by_kgen(template, request, flags=())


def test_a_template_sees_the_plain_string(by_kgen):
    template = (
        "{% set s = messages[0].content %}{{ s | length }} {{ s.replace('<|im_end|>', '_') }} {{ s.split('<|im_end|>') }}"
        " {{ '<|im_end|>' in s }} {{ s == 'a<|im_end|>b' }} {{ {'a<|im_end|>b': 1}[s] }}"
    )
    assert by_kgen(template, TYPED) == "12 a_b ['a', 'b'] True True 1"


def test_a_role_may_complete_a_control_token(tmp_path):
    model = Tiny(tmp_path / "m.gguf")
    model.controls[1] = "<|user|>"
    model.template = "<|{{ messages[0].role }}|>"
    assert tokenize(model.write().path, "a", "--chat") == [0, 1]


def test_a_files_template_for_tools_is_used_with_tools(tmp_path):
    model = Tiny(
        tmp_path / "m.gguf", metadata={"tokenizer.chat_template.tool_use": "{{ tools | length }} tool"}
    ).write()
    result = infer("tokenize", model.path, "--jsonl", "-", "--show-prompt", stdin=json.dumps(CONVERSATIONS["tools"]))
    assert json.loads(result.out) == "1 tool"


def grown(start, step):
    return f"{{% set n = namespace(v={start}) %}}{{% for i in range(99999) %}}{{% set n.v = {step} %}}{{% endfor %}}"


REFUSED = {
    "a tag that kgen lacks": ("{% include 'x' %}", "the tag 'include'"),
    "a filter": ("{{ 1 | wordwrap }}", "'wordwrap'"),
    "a test": ("{{ 1 is escaped }}", "'escaped'"),
    "a method": ("{{ 'a'.zfill(3) }}", "'zfill'"),
    "a kind of field": ("{{ '{:>4}'.format(1) }}", "'{:>4}'"),
    "an open block": ("\n{% if x %}", "line 2"),
    "the template's own refusal": ("{{ raise_exception('roles must alternate') }}", "roles must alternate"),
    "a macro without end": ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "too deeply"),
    "a default without end": ("{% macro g(x=g()) %}{% endmacro %}{{ g() }}", "too deeply"),
    "brackets without end": ("{{ " + "(" * 5000, "too long"),
    "loops without end": ("{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}", "too long"),
    "a huge string": ("{{ ('ab' * 100000 * 1000) | length }}", "too long"),
    "a string that doubles": (grown("'a'", "n.v ~ n.v"), "too long"),
    "a shared list, printed": (grown("[0]", "[n.v, n.v] if i < 80 else n.v") + "{{ n.v }}", "too long"),
    "a shared list, compared": (
        grown("[0]", "[n.v, n.v] if i < 80 else n.v") + "{{ n.v < n.v + [1] | list }}{{ n.v | tojson }}",
        "too long",
    ),
    "a deep list": (grown("[]", "[n.v]") + "{{ n.v }}", "too deeply"),
    "a list that holds itself": ("{% set a = [] %}{{ a.append(a) }}{{ a | tojson }}", "too deeply"),
    "a huge width": ("{{ '%999999999d' % 1 }}", "wider than 999"),
    "a huge number": ("{{ 9 ** 999 }}", "64 bits"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_template_that_cannot_be_rendered_says_why(by_kgen, name):
    template, cause = REFUSED[name]
    assert re.search(f"chat template.*{cause}", by_kgen(template, status=1))


def test_a_large_value_that_is_never_printed_costs_little(by_kgen):
    assert by_kgen(grown("[0]", "[n.v, n.v]") + "done") == "done"


def test_many_names_are_within_the_budget(by_kgen):
    assert by_kgen("".join(f"{{% set v{i} = {i} %}}" for i in range(30000)) + "{{ v0 + v29999 }}") == "29999"
