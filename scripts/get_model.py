#!/usr/bin/env python3
"""Downloads SmolLM2-135M-Instruct (by Hugging Face, Apache-2.0) and writes it as an f16 GGUF file.

Needs the packages gguf and huggingface_hub. With --layers and --vocabulary the model is cut down, and has no tokenizer.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"


def fetch(name: str) -> Path:
    return Path(hf_hub_download(REPOSITORY, name))


def read_bfloat16_tensors(path: Path) -> dict[str, NDArray[np.float32]]:
    """The safetensors package cannot give bfloat16 to NumPy."""
    data = path.read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    tensors = {}
    for name, entry in json.loads(data[8:start]).items():
        if name != "__metadata__":
            first, end = entry["data_offsets"]
            bits = np.frombuffer(data[start + first : start + end], "<u2").astype(np.uint32) << 16
            tensors[name] = bits.view(np.float32).reshape(entry["shape"])
    return tensors


def add_tokenizer(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    tokenizer = json.loads(fetch("tokenizer.json").read_bytes())
    vocabulary = tokenizer["model"]["vocab"]
    special = {token["id"] for token in tokenizer["added_tokens"] if token["special"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(vocabulary, key=vocabulary.get))
    writer.add_token_types(
        [gguf.TokenType.CONTROL if i in special else gguf.TokenType.NORMAL for i in range(len(vocabulary))]
    )
    writer.add_token_merges(
        [merge if isinstance(merge, str) else " ".join(merge) for merge in tokenizer["model"]["merges"]]
    )
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(json.loads(fetch("tokenizer_config.json").read_bytes())["chat_template"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output")
    parser.add_argument("--layers", type=int)
    parser.add_argument("--vocabulary", type=int)
    arguments = parser.parse_args()
    config = json.loads(fetch("config.json").read_bytes())
    layers = arguments.layers or config["num_hidden_layers"]
    head = config["hidden_size"] // config["num_attention_heads"]

    writer = gguf.GGUFWriter(arguments.output, "llama")
    writer.add_name(REPOSITORY.split("/")[1])
    writer.add_block_count(layers)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    if arguments.vocabulary:
        writer.add_tokenizer_model("none")
        writer.add_vocab_size(arguments.vocabulary)
    else:
        add_tokenizer(writer, config)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, layers)
    for source, tensor in read_bfloat16_tensors(fetch("model.safetensors")).items():
        if name := names.get_name(source, try_suffixes=[".weight"]):
            if name.endswith(("attn_q.weight", "attn_k.weight")):
                # In a GGUF of this architecture, the pairs that rope turns are neighbours.
                tensor = tensor.reshape(-1, 2, head // 2, tensor.shape[1]).swapaxes(1, 2).reshape(tensor.shape)
            if name == "token_embd.weight":
                tensor = tensor[: arguments.vocabulary]
            writer.add_tensor(name, tensor.astype(np.float16) if tensor.ndim == 2 else tensor)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()


if __name__ == "__main__":
    main()
