"""Small GGUF files that hold a vocabulary alone."""

import gguf
from gguf import TokenType

ALPHABET = gguf.vocab.bytes_to_unicode()
BYTE_TOKENS = {f"<0x{byte:02X}>": TokenType.BYTE for byte in range(256)}


def spelt(text):
    """As byte-level BPE spells it."""
    return "".join(ALPHABET[byte] for byte in text.encode())


def normal(*spellings):
    return dict.fromkeys(spellings, TokenType.NORMAL)


def control(*spellings):
    return dict.fromkeys(spellings, TokenType.CONTROL)


def user_defined(*spellings):
    return dict.fromkeys(spellings, TokenType.USER_DEFINED)


def add_keys(writer, keys):
    for key, value in keys.items():
        kind = gguf.GGUFValueType.UINT32 if type(value) is int else gguf.GGUFValueType.get_type(value)
        writer.add_key_value(key, value, kind)


def add_vocabulary(writer, tokens, **keys):
    """`tokens` maps each spelling to its kind. `keys` are those under tokenizer.ggml, and None leaves one out."""
    writer.add_token_list(list(tokens))
    writer.add_token_types([int(kind) for kind in tokens.values()])
    add_keys(writer, {f"tokenizer.ggml.{key}": value for key, value in keys.items() if value is not None})


def finish(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_vocabulary(path, tokens, **keys):
    writer = gguf.GGUFWriter(path, "llama")
    add_vocabulary(writer, tokens, **keys)
    finish(writer)
    return path
