"""Runs the programs under test."""

import json
import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BIN = Path(os.environ.get("KGEN_EXECUTABLE", ROOT / "build/bin/kgen")).parent


def run(program, *arguments, status=0, stdin=""):
    result = subprocess.run(
        [BIN / program, *map(str, arguments)], input=stdin.encode(), capture_output=True, timeout=900
    )
    result.out, result.err = result.stdout.decode(), result.stderr.decode()
    assert result.returncode == status, result.err
    return result


def infer(*arguments, **options):
    return run("kgen-infer", *arguments, **options)


def ids(tokens):
    return ",".join(map(str, tokens))


def json_lines(text):
    return [json.loads(line) for line in text.split("\n") if line]


def tokenize(path, text, *flags):
    return json.loads(infer("tokenize", path, "-p", text, *flags).out)


def generate(path, tokens, *flags):
    return json.loads(
        infer("generate", path, "--prompt-ids", ids(tokens), "--temp", 0, "--ignore-eos", "--json", *flags).out
    )
