"""From text to token ids."""

import json
import os
from pathlib import Path

import pytest
from models import Tiny
from programs import infer, json_lines, tokenize
from vocabularies import ALPHABET, BYTE_TOKENS, control, normal, spelt, user_defined, write_vocabulary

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
    whole = spelt(text)
    pieces = sorted({whole[i:j] for i in range(len(whole)) for j in range(i + 1, len(whole) + 1)})
    merges = [f"{piece[:cut]} {piece[cut:]}" for piece in pieces for cut in range(1, len(piece))]
    path = write_vocabulary(folder / "words.gguf", normal(*pieces), model="gpt2", pre=splitter, merges=merges)
    byte_of = {letter: byte for byte, letter in ALPHABET.items()}
    tokens = tokenize(path, text, "--no-bos")
    return "|".join(bytes(byte_of[letter] for letter in pieces[token]).decode() for token in tokens)


# LostRuins/koboldcpp#1011. test/real/splitters.py compares far more text with llama.cpp.
@pytest.mark.parametrize(
    "splitter, words",
    [
        ("tekken", "my|Name|'s| |1|2|3|4|5|+=(|x|)\n"),
        ("falcon3", "myName|'s| |123|45|+=(|x|)\n"),
        ("deepseek-coder", "myName|'|s| |1|2|3|4|5|+=|(|x|)|\n"),
        ("refact", "myName|'s| |1|2|3|4|5|+=(|x|)|\n"),
        ("tekken", "नमस्ते| cafe\u0301|!\n/"),
        ("gpt-4o", "my|Name's| HTMLTag|.I'LL| |123|45|+=(|x|)\n/"),
        ("gpt-4o", "नमस्ते| | 😀😀| \n\n| | ÉCole"),
        ("qwen2", "नमस|्त|े| cafe|\u0301!| |1|2"),
        ("qwen35", "नमस्ते| cafe\u0301|!| |1|2| I|'LL"),
        ("glm4", "myName|'s| |123|45|+=(|x|)\n| | 中文"),
        ("deepseek-llm", "my|'|s| |12345|+=(|x|)|\r|\n|é|t|é|中文|。|ա|  "),
        ("deepseek-v3", "my|'s| |123|45|+=(|x|.y|~~\n|中文かな|한| cafe\u0301"),
        (None, "myName|'|s| |123|45|+=(|x|)|\n"),
    ],
)
def test_each_splitter_cuts_where_llama_cpp_does(tmp_path, splitter, words):
    assert words_of(words.replace("|", ""), splitter, tmp_path) == words


def spellings_of(text, tokens, folder, **keys):
    path = write_vocabulary(folder / "v.gguf", tokens, **keys)
    (folder / "text").write_bytes(text if isinstance(text, bytes) else text.encode())
    spellings = list(tokens)
    return [spellings[token] for token in json.loads(infer("tokenize", path, "-f", folder / "text").out)]


@pytest.mark.parametrize(
    "splitter, expected",
    [
        ("llama-bpe", ["<s>", "abc"]),
        ("tekken", ["<s>", "abc"]),
        ("glm4", ["abc"]),
        ("dbrx", ["ab", "c"]),
        ("gpt-4o", ["ab", "c"]),
        ("qwen35", ["ab", "c"]),
        ("deepseek-v3", ["ab", "c"]),
    ],
)
def test_the_splitters_name_decides_on_bos_and_on_words_that_no_merge_makes(tmp_path, splitter, expected):
    tokens = control("<s>") | normal(*"abc", "ab", "abc")
    assert spellings_of("abc", tokens, tmp_path, model="gpt2", pre=splitter, merges=["a b"], bos_token_id=0) == expected


def test_bpe_reads_a_byte_that_is_not_utf8_as_the_replacement_character(tmp_path):
    keys = {"model": "gpt2", "pre": "qwen35", "merges": ["x y"]}
    got = spellings_of(b"a\xe4\xb8b\xff", normal(*ALPHABET.values()), tmp_path, **keys)
    assert "".join(got) == spelt("a\ufffd\ufffdb\ufffd")


@pytest.mark.parametrize(
    "text, expected",
    [
        # The order of the merges decides, and they run across spaces.
        ("abc a b", ["a", "bc", "▁a▁b"]),
        # No merge makes the run of three line ends, and none crosses from a line into its end.
        ("a\n\n\nb\n\n\n\n", ["a", "\n\n\n", "b", "\n\n", "\n\n"]),
        ("é\tü", ["é", "<0x09>", "<0xC3>", "<0xBC>"]),
        (b"a\xc3", ["a", "<0xEF>", "<0xBF>", "<0xBD>"]),
        ("<|turn>a <|channel>b", ["<|turn>", "a", "▁", "<|channel>", "b"]),
    ],
)
def test_gemma4_merges_the_characters_of_each_line(tmp_path, text, expected):
    merges = ["b c", "a b", "▁ a", "▁ b", "▁a ▁b", "a \n", "\n \n"]
    tokens = control("<bos>", "<|turn>") | user_defined("<|channel>") | BYTE_TOKENS
    tokens |= normal(*"abcé▁\n", "\n\n\n", *(pair.replace(" ", "") for pair in merges))
    # The first files that were published wrongly say that there is no BOS.
    keys = {"model": "gemma4", "merges": merges, "bos_token_id": 0, "add_bos_token": False}
    assert spellings_of(text, tokens, tmp_path, **keys) == ["<bos>", *expected]


@pytest.mark.parametrize(
    "keys, text, expected",
    [
        ({}, "a[INST]a", ["▁a", "[INST]", "▁a"]),
        ({}, " a", ["▁", "▁a"]),
        # Mistral's newer files.
        ({"metaspace.prepend_scheme": "first"}, "a[INST]a", ["▁a", "[INST]", "a"]),
        ({"metaspace.prepend_scheme": "first"}, " a", ["▁a"]),
        # Gemma 3, whose runs of white space are tokens that the user defined.
        ({"add_space_prefix": False}, "a     a a", ["a", "   ", "  ", "a", "▁a"]),
    ],
)
def test_where_sentencepiece_adds_a_space(tmp_path, keys, text, expected):
    tokens = control("<unk>", "<s>", "</s>", "[INST]") | user_defined("  ", "   ") | normal("▁", "a", "▁a")
    assert spellings_of(text, tokens, tmp_path, model="llama", **keys) == ["<s>", *expected]


@pytest.mark.parametrize("template", ["{{ bos_token }}{{ messages[0].content }}", "{{ messages[0].content }}"])
def test_a_chat_has_one_bos_and_its_text_starts_after_it(tmp_path, template):
    tokens = control("<unk>", "<s>", "</s>") | normal("▁", "a", "▁a")
    path = write_vocabulary(tmp_path / "v.gguf", tokens, model="llama", **{"metaspace.prepend_scheme": "first"})
    (tmp_path / "t.jinja").write_text(template)
    assert tokenize(path, "a", "--chat-template-file", tmp_path / "t.jinja") == [1, 5]


def test_a_newer_qwen_file_is_read_as_an_older_one(tmp_path):
    keys = {"model": "gpt2", "pre": "qwen35", "merges": ["x y"], "normalizer.nfc": True}
    assert "".join(spellings_of("ée\u0301", normal(*ALPHABET.values()), tmp_path, **keys)) == spelt("ée\u0301")


@pytest.mark.parametrize(
    "keys, named",
    [
        ({"model": "t5"}, "the tokenizer 't5'"),
        ({"model": "gpt2", "pre": "kimi-k2"}, "the splitter 'kimi-k2'"),
        ({"model": "gpt2", "pre": "gemma4"}, "the splitter 'gemma4'"),
        ({"model": "gemma4"}, "tokenizer.ggml.merges"),
        ({"model": "gemma4", "metaspace.prepend_scheme": "always"}, "tokenizer.ggml.metaspace.prepend_scheme"),
        ({"model": "llama", "normalizer.nfc": True}, "tokenizer.ggml.normalizer.nfc"),
    ],
)
def test_a_tokenizer_that_kgen_lacks_is_refused_by_name(tmp_path, keys, named):
    path = write_vocabulary(tmp_path / "v.gguf", normal("a"), **keys)
    assert named in infer("tokenize", path, "-p", "a", status=1).err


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
