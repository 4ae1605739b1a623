"""Token ids against llama.cpp's: splitters.py VOCABULARY_FOLDER LLAMA_PREFIX [NAME...]

Each splitter gets a vocabulary that merges any two bytes, so a cut in the wrong place changes the ids. The folder's
vocabularies are taken as they are. The texts are the project's own and random ones. Names choose among the
splitters and the files.

It needs a recent llama.cpp. Build 9222 lacks `glm5`, and differs in `tekken`, `pixtral`, `gpt-4o`, `llama4`, `glm4` and
`deepseek-v3`.
"""

import json
import random
import subprocess
import sys
import tempfile
import unicodedata
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "infer"))
from vocabularies import ALPHABET, control, normal, spelt, write_vocabulary

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
vocabularies, llama = map(Path, sys.argv[1:3])
chosen = sys.argv[3:]
SPLITTERS = """
    llama-bpe llama3 llama-v3 falcon3 falcon-h1 midm-2.0 glm4 glm5 dbrx smaug-bpe chatglm-bpe qwen2 deepseek-r1-qwen
    stablelm2 megrez qwen35 tekken pixtral gpt-4o llama4 gpt-2 phi-2 mpt olmo trillion mellum smollm refact starcoder
    command-r codeshell exaone minerva-7b deepseek-coder deepseek-llm deepseek-v3 falcon default
""".split()
PIECES = [
    *" \n\t\r\v\f\x01\x7f.,!?'\"-_()[]{}\\/$+<=`~|@#^aZsTéÉǅʰ한中文ひカー。、！：～“’ßſ٣½²Ⅷ😀€©дЖაաԱ𝐀กक▁",
    *"\u00a0\u3000\u2003\u2028\u0085\u180e\u200d\ufeff\ufffd\ue000\u0301\u093f\u094d\u0e31\ufe0f",
    *["  ", "   ", "\r\n", "\n\n", " " * 37, "\n" * 35, "'s", "'LL", "'Re", "'d", "1", "2345", "1234567"],
    *["the", " the", " of", "The", "HTML", "नमस्ते", "สวัสดี", "👨‍👩‍👧"],
    *["<|im_start|>", "<|im_end|>", "<|user|>", "<|end|>", "<|endoftext|>", "<|turn>", "<|channel>", "<eos>"],
]


def texts():
    rng = random.Random(1)
    own = [(ROOT / name).read_text() for name in ("LICENSE", "executor/text/splitter.cpp")]
    mixed = ["".join(rng.choices(PIECES, k=rng.randint(0, 30))) for _ in range(3000)]
    # PCRE2 and llama.cpp may know different versions of Unicode, so these are characters that both have.
    codes = [code for code in range(0x21, 0x20000) if unicodedata.ucd_3_2_0.category(chr(code)) not in ("Cn", "Cs")]
    characters = ["a??A ?1?.?".replace("?", chr(code)) for code in codes if not 0x3500 < code < 0x9F00]
    return own + mixed + ["".join(characters[at : at + 50]) for at in range(0, len(characters), 50)]


def with_splitter(name, path):
    pairs = [(left, right) for left in ALPHABET.values() for right in ALPHABET.values()]
    random.Random(2).shuffle(pairs)
    # No merge makes the word, so it shows whether a word that is a token is kept whole.
    tokens = control("<|im_start|>", "<|im_end|>") | normal(*ALPHABET.values(), *map("".join, pairs), spelt(" the"))
    merges = [" ".join(pair) for pair in pairs]
    return write_vocabulary(path, tokens, model="gpt2", pre=name, merges=merges, bos_token_id=0, eos_token_id=1)


def ids(command, requests):
    result = subprocess.run(command, input=requests.encode(), check=True, capture_output=True)
    return [json.loads(line) for line in result.stdout.splitlines()]


def differing(path, reference, parses_special):
    flags = [] if parses_special else ["--no-parse-special"]
    command = [ROOT / "build/bin/kgen-infer", "tokenize", path, "--jsonl", "-", *flags]
    ours = ids(command, "".join(json.dumps(text) + "\n" for text in TEXTS))
    theirs = ids([reference, path, str(int(parses_special))], "".join(text + "\0" for text in TEXTS))
    # llama.cpp gives a second BOS to a text that starts with one, and kgen does not.
    return [text for text, a, b in zip(TEXTS, ours, theirs, strict=True) if b not in (a, a[:1] + a)]


TEXTS = texts()
with tempfile.TemporaryDirectory() as folder:
    reference = Path(folder, "llama_tokens")
    libraries = [f"-L{llama}/lib", f"-Wl,-rpath,{llama}/lib", "-lllama"]
    subprocess.run(["cc", HERE / "llama_tokens.c", f"-I{llama}/include", *libraries, "-o", reference], check=True)
    names = [name for name in SPLITTERS if not chosen or name in chosen]
    files = [path for path in sorted(vocabularies.glob("*.gguf")) if not chosen or path.name in chosen]
    cases = [(with_splitter(name, Path(folder, name)), True) for name in names]
    cases += [(path, parses) for path in files for parses in (True, False)]
    agreed = True
    for path, parses in cases:
        wrong = differing(path, reference, parses)
        agreed &= not wrong
        example = f", such as {min(wrong, key=len)[:200]!r}" if wrong else ""
        print(f"{path.name}: {len(wrong)} of {len(TEXTS)} texts differ{example}", flush=True)
sys.exit(0 if agreed else 1)
