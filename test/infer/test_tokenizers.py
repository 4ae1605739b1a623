"""From text to token ids."""

import json
import os
from pathlib import Path

import gguf
import pytest
from models import Tiny
from programs import infer, json_lines, tokenize

VOCABULARIES = Path(os.environ.get("KGEN_VOCAB_DIR", ""))
needs_vocabularies = pytest.mark.skipif(
    "KGEN_VOCAB_DIR" not in os.environ, reason="KGEN_VOCAB_DIR does not name llama.cpp's vocabularies"
)


@needs_vocabularies
@pytest.mark.parametrize("name", ["deepseek-coder", "gpt-2", "llama-spm", "phi-3", "refact"])
def test_ids_equal_the_expected_ones(name):
    path = VOCABULARIES / f"ggml-vocab-{name}.gguf"
    texts = Path(f"{path}.inp").read_bytes().decode().split("\n__ggml_vocab_test__\n")[:-1]
    expected = [[int(word) for word in line.split()] for line in Path(f"{path}.out").read_text().splitlines()]
    requests = "".join(json.dumps(text) + "\n" for text in texts)
    result = infer("tokenize", path, "--jsonl", "-", "--no-bos", "--no-parse-special", stdin=requests)
    assert json_lines(result.out) == expected


def words_of(text, splitter, folder):
    """The vocabulary merges any two pieces of the text, so each word that the splitter cuts is one token."""
    alphabet = gguf.vocab.bytes_to_unicode()
    spelt = "".join(alphabet[byte] for byte in text.encode())
    pieces = sorted({spelt[i:j] for i in range(len(spelt)) for j in range(i + 1, len(spelt) + 1)})
    writer = gguf.GGUFWriter(folder / "words.gguf", "llama")
    writer.add_tokenizer_model("gpt2")
    if splitter:
        writer.add_tokenizer_pre(splitter)
    writer.add_token_list(pieces)
    writer.add_token_merges([f"{piece[:cut]} {piece[cut:]}" for piece in pieces for cut in range(1, len(piece))])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    byte_of = {letter: byte for byte, letter in alphabet.items()}
    tokens = tokenize(folder / "words.gguf", text, "--no-bos")
    return "|".join(bytes(byte_of[letter] for letter in pieces[token]).decode() for token in tokens)


# LostRuins/koboldcpp#1011. test/real/splitters.py compares far more text with llama.cpp.
@pytest.mark.parametrize(
    "splitter, words",
    [
        ("tekken", "my|Name|'s| |1|2|3|4|5|+=(|x|)\n"),
        ("falcon3", "myName|'s| |123|45|+=(|x|)\n"),
        ("deepseek-coder", "myName|'|s| |1|2|3|4|5|+=|(|x|)|\n"),
        ("refact", "myName|'s| |1|2|3|4|5|+=(|x|)|\n"),
        (None, "myName|'|s| |123|45|+=(|x|)|\n"),
    ],
)
def test_each_splitter_cuts_where_llama_cpp_does(tmp_path, splitter, words):
    assert words_of(words.replace("|", ""), splitter, tmp_path) == words


def test_control_tokens_are_parsed_except_in_a_users_message(tiny):
    assert tokenize(tiny.path, "<|im_end|>") == [0, 2]
    assert tokenize(tiny.path, "<s>") == [0]
    assert 2 not in tokenize(tiny.path, "<|im_end|>", "--no-parse-special")
    assert tokenize(tiny.path, "a<|im_end|>b", "--chat").count(2) == 1


def test_a_file_as_people_save_it(tiny, tmp_path):
    (tmp_path / "p.txt").write_bytes(b"\xef\xbb\xbfa\r\nb")
    assert json.loads(infer("tokenize", tiny.path, "-f", tmp_path / "p.txt").out) == tokenize(tiny.path, "a\nb")


def test_a_file_may_ask_for_an_end_token(tiny, tmp_path):
    model = Tiny(tmp_path / "m.gguf", metadata={"tokenizer.ggml.add_eos_token": True}).write()
    assert tokenize(model.path, "ab") == [*tokenize(tiny.path, "ab"), 2]
    assert tokenize(model.path, "ab", "--no-bos") == tokenize(tiny.path, "ab", "--no-bos")


def test_a_change_of_the_text_that_kgen_lacks_is_refused(tmp_path):
    model = Tiny(tmp_path / "m.gguf", metadata={"tokenizer.ggml.normalizer.lowercase": True}).write()
    assert "tokenizer.ggml.normalizer.lowercase" in infer("tokenize", model.path, "-p", "A", status=1).err


def test_a_prompt_far_past_the_context_is_refused_before_it_is_all_read(tiny):
    assert "more than 65536 tokens" in infer("generate", tiny.path, "-f", "-", stdin="word " * 6_000_000, status=1).err
