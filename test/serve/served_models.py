"""The models that these tests serve. All have one shape, and so one bundle."""

import gguf
import numpy as np
from models import Tiny
from vocabularies import BYTE_TOKENS, add_keys, add_vocabulary, control, finish, normal, user_defined

ROWS = 320
CONTEXT = 32768
END = 2
POISON = ROWS - 1  # The plain model's logits are not finite after this token.


def byte_token(character):
    return 4 + ord(character)


def untrained(path):
    return Tiny(path, vocabulary=ROWS, keys={"context_length": CONTEXT})


def write_plain(path):
    model = untrained(path)
    model.tensors["token_embd.weight"][0][POISON] = np.nan
    # The rows past the vocabulary are never among the likeliest.
    model.tensors["output.weight"][0][260:] = 0
    return model.write()


def write_scripted(path, template, first, second, controls=()):
    """A model that says the pieces of `first` after any prompt. Returns a logit_bias that makes it say `second`.

    Each piece is one token, whose embedding picks the next. Those in `controls` are control tokens.
    """
    pieces = [*first, *second]
    tokens = control("<s>", "<|im_start|>", "<|im_end|>") | normal("▁") | BYTE_TOKENS
    tokens |= user_defined(*pieces) | control(*controls)
    ids = {spelling: i for i, spelling in enumerate(tokens)}
    model = untrained(path)
    weights = {name: data for name, (data, _) in model.tensors.items()}
    for name in ("token_embd", "output", "blk.0.attn_output", "blk.0.ffn_down"):
        weights[f"{name}.weight"][:] = 0
    weights["output_norm.weight"][:] = 1
    states, logits = weights["token_embd.weight"], weights["output.weight"]
    states[:, 0] = 1
    logits[ids[first[0]], 0] = 1
    logits[ids[second[0]], 0] = 0.9
    following = [*first[1:], "<|im_end|>", *second[1:], "<|im_end|>"]
    for state, (piece, successor) in enumerate(zip(pieces, following, strict=True), start=1):
        states[ids[piece]] = np.eye(states.shape[1])[state]
        logits[ids[successor], state] = 1

    writer = gguf.GGUFWriter(path, model.arch)
    add_keys(writer, {f"{model.arch}.{key}": value for key, value in model.keys.items()})
    add_vocabulary(writer, tokens, model="llama", bos_token_id=0, eos_token_id=END)
    writer.add_chat_template(template)
    for name, data in weights.items():
        writer.add_tensor(name, data)
    finish(writer)
    return {str(ids[second[0]]): 2}
