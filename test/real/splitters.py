"""Token ids against llama-tokenize for each splitter: splitters.py VOCABULARY_FOLDER LLAMA_PREFIX

The GPT-2 vocabulary is written again under each splitter's name. The texts are the project's own and random ones.
"""

import json
import random
import subprocess
import sys
import tempfile
from pathlib import Path

import gguf

ROOT = Path(__file__).resolve().parents[2]
vocabularies, llama = map(Path, sys.argv[1:])
SPLITTERS = """
    llama-bpe llama3 llama-v3 falcon3 falcon-h1 midm-2.0 smaug-bpe dbrx qwen2 deepseek-r1-qwen stablelm2 megrez tekken
    gpt-2 phi-2 mpt olmo trillion mellum smollm refact starcoder command-r codeshell exaone minerva-7b deepseek-coder
    falcon default
""".split()
PIECES = [
    *" \n\t\r.,!?'\"-_()/$+<=`~|aZéÉ한中文ßſ٣½²😀\u00a0\u3000\u2028\u0085\u180e\u0301",
    "  ",
    "'s",
    "'LL",
    "'Re",
    "1",
    "2345",
    "the",
    " of",
    "\r\n",
]
text = (
    (ROOT / "LICENSE").read_text()
    + (ROOT / "compiler/kernel/frame.h").read_text()
    + "".join(random.Random(1).choices(PIECES, k=20000))
)


def with_splitter(name, path):
    writer = gguf.GGUFWriter(path, "gpt2")
    for key, field in gguf.GGUFReader(vocabularies / "ggml-vocab-gpt-2.gguf").fields.items():
        if not key.startswith(("GGUF.", "general.architecture")):
            value = name if key == "tokenizer.ggml.pre" else field.contents()
            writer.add_key_value(key, value, field.types[0], field.types[-1] if len(field.types) > 1 else None)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    return path


def ids(*command):
    return json.loads(subprocess.run([*command, "--no-bos", "-p", text], check=True, capture_output=True).stdout)


with tempfile.TemporaryDirectory() as folder:
    paths = [with_splitter(name, Path(folder, name)) for name in SPLITTERS]
    agreed = []
    for path in [*paths, *sorted(vocabularies.glob("*.gguf"))]:
        ours = ids(ROOT / "build/bin/kgen-infer", "tokenize", path)
        agreed.append(ours == ids(llama / "bin/llama-tokenize", "-m", path, "--ids", "--no-escape"))
        print(f"{path.name}: {len(ours)} tokens", "equal" if agreed[-1] else "differ from", "llama.cpp's")
sys.exit(0 if all(agreed) else 1)
