#!/usr/bin/env python3
"""Downloads a small chat model and writes it as an f16 GGUF file.

smollm2 is SmolLM2-135M-Instruct, by Hugging Face. granite is granite-3.1-1b-a400m-instruct, a mixture of experts by IBM
(2.7 GB). Both are under Apache-2.0.
Needs the packages gguf and huggingface_hub. With --layers and --vocabulary the model is cut down, and has no tokenizer.
"""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import gguf
import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray

NamedTensors = Iterator[tuple[str, NDArray[np.float32]]]


class Source(NamedTuple):
    repository: str
    architecture: gguf.MODEL_ARCH
    splitter: str

    def fetch(self, name: str) -> Path:
        return Path(hf_hub_download(self.repository, name))

    def read_json(self, name: str) -> Any:
        return json.loads(self.fetch(name).read_bytes())


SOURCES = {
    "smollm2": Source("HuggingFaceTB/SmolLM2-135M-Instruct", gguf.MODEL_ARCH.LLAMA, "smollm"),
    "granite": Source("ibm-granite/granite-3.1-1b-a400m-instruct", gguf.MODEL_ARCH.GRANITE_MOE, "refact"),
}


def read_bfloat16_tensors(path: Path) -> NamedTensors:
    """The safetensors package cannot give bfloat16 to NumPy."""
    data = np.memmap(path, np.uint8, "r")
    start = 8 + int.from_bytes(data[:8].tobytes(), "little")
    for name, entry in json.loads(data[8:start].tobytes()).items():
        if name != "__metadata__":
            first, end = entry["data_offsets"]
            bits = np.frombuffer(data[start + first : start + end], "<u2").astype(np.uint32) << 16
            yield name, bits.view(np.float32).reshape(entry["shape"])


def split_experts(tensors: NamedTensors) -> NamedTensors:
    """Granite keeps an expert's gate and up matrices in one. The halves take Mixtral's names, which gguf knows."""
    for name, tensor in tensors:
        if name.endswith("input_linear.weight"):
            gate, up = np.split(tensor, 2, axis=1)
            yield name.replace("input_linear", "experts.w1"), gate
            yield name.replace("input_linear", "experts.w3"), up
        else:
            yield name, tensor


def add_shape(writer: gguf.GGUFWriter, config: dict[str, Any], layers: int) -> None:
    writer.add_block_count(layers)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    if config["model_type"] == "granitemoe":
        writer.add_expert_count(config["num_local_experts"])
        writer.add_expert_used_count(config["num_experts_per_tok"])
        writer.add_attention_scale(config["attention_multiplier"])
        writer.add_embedding_scale(config["embedding_multiplier"])
        writer.add_residual_scale(config["residual_multiplier"])
        writer.add_logit_scale(config["logits_scaling"])


def add_tokenizer(writer: gguf.GGUFWriter, source: Source, config: dict[str, Any]) -> None:
    tokenizer = source.read_json("tokenizer.json")
    vocabulary = tokenizer["model"]["vocab"] | {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
    special = {token["id"] for token in tokenizer["added_tokens"] if token["special"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(source.splitter)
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
    writer.add_chat_template(source.read_json("tokenizer_config.json")["chat_template"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output")
    parser.add_argument("--model", choices=SOURCES, default="smollm2")
    parser.add_argument("--layers", type=int)
    parser.add_argument("--vocabulary", type=int)
    arguments = parser.parse_args()
    source = SOURCES[arguments.model]
    config = source.read_json("config.json")
    layers = arguments.layers or config["num_hidden_layers"]
    head = config["hidden_size"] // config["num_attention_heads"]

    writer = gguf.GGUFWriter(arguments.output, gguf.MODEL_ARCH_NAMES[source.architecture])
    writer.add_name(source.repository.split("/")[1])
    add_shape(writer, config, layers)
    if arguments.vocabulary:
        writer.add_tokenizer_model("none")
        writer.add_vocab_size(arguments.vocabulary)
    else:
        add_tokenizer(writer, source, config)

    names = gguf.get_tensor_name_map(source.architecture, layers)
    for original, tensor in split_experts(read_bfloat16_tensors(source.fetch("model.safetensors"))):
        if name := names.get_name(original, try_suffixes=[".weight"]):
            if name.endswith(("attn_q.weight", "attn_k.weight")):
                # In a GGUF of these architectures, the pairs that rope turns are neighbours.
                tensor = tensor.reshape(-1, 2, head // 2, tensor.shape[1]).swapaxes(1, 2).reshape(tensor.shape)
            if name == "token_embd.weight":
                tensor = tensor[: arguments.vocabulary]
            # As in published files, norms and routers stay f32.
            exact = tensor.ndim == 1 or name.endswith("ffn_gate_inp.weight")
            writer.add_tensor(name, tensor if exact else tensor.astype(np.float16))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()


if __name__ == "__main__":
    main()
