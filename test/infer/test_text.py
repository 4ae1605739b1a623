"""Tokenizers and chat templates."""

import json
import os
from pathlib import Path

import jinja2
import pytest
from models import Tiny
from programs import infer


def tokenize(path, text, *flags):
    return json.loads(infer("tokenize", path, "-p", text, *flags).out)


@pytest.mark.skipif("KGEN_VOCAB_DIR" not in os.environ, reason="KGEN_VOCAB_DIR does not name llama.cpp's vocabularies")
@pytest.mark.parametrize("name", ["gpt-2", "llama-spm"])
def test_ids_equal_the_expected_ones(name):
    path = Path(os.environ["KGEN_VOCAB_DIR"], f"ggml-vocab-{name}.gguf")
    texts = Path(f"{path}.inp").read_bytes().decode().split("\n__ggml_vocab_test__\n")[:-1]
    for text, line in zip(texts, Path(f"{path}.out").read_text().splitlines(), strict=True):
        assert tokenize(path, text, "--no-bos", "--no-parse-special") == [int(word) for word in line.split()], text


def test_control_tokens_are_parsed_except_in_a_users_message(tiny):
    assert tokenize(tiny.path, "<|im_end|>") == [0, 2]
    assert tokenize(tiny.path, "<s>") == [0]
    assert 2 not in tokenize(tiny.path, "<|im_end|>", "--no-parse-special")
    assert tokenize(tiny.path, "a<|im_end|>b", "--chat").count(2) == 1


def test_a_file_as_people_save_it(tiny, tmp_path):
    (tmp_path / "p.txt").write_bytes(b"\xef\xbb\xbfa\r\nb")
    assert json.loads(infer("tokenize", tiny.path, "-f", tmp_path / "p.txt").out) == tokenize(tiny.path, "a\nb")


def rendered(tmp_path, template, status=0):
    model = Tiny(tmp_path / "m.gguf")
    model.template = template
    result = infer("tokenize", model.write().path, "-p", " Hi, you\n", "--chat", status=status)
    return (
        result.err
        if status
        else b"".join(b" " if t == 3 else bytes([t - 4]) for t in json.loads(result.out)[2:]).decode()
    )


@pytest.mark.parametrize(
    "template",
    [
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
    ],
)
def test_templates_render_as_jinja_does(tmp_path, template):
    jinja = jinja2.Environment(trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"])
    assert rendered(tmp_path, template) == jinja.from_string(template).render(
        messages=[{"role": "user", "content": " Hi, you\n"}]
    )


@pytest.mark.parametrize(
    "template, cause",
    [
        ("{% include 'x' %}", "the tag 'include'"),
        ("{{ 1 | wordwrap }}", "'wordwrap'"),
        ("\n{% if x %}", "line 2"),
        ("{{ raise_exception('roles must alternate') }}", "roles must alternate"),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "too deeply"),
        ("{{ " + "(" * 5000, "too long"),
        ("{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}", "too long"),
    ],
)
def test_a_template_that_cannot_be_rendered_says_why(tmp_path, template, cause):
    assert cause in rendered(tmp_path, template, status=1)
