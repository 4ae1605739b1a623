"""Tiny GGUF models, and a NumPy forward pass that shares nothing with kgen."""

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Kind
from programs import ids, infer, run

CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def encode(values, kind, rng):
    """The gguf package cannot make K-quants, so those are random blocks with scales of the right size."""
    if kind not in (Kind.Q4_K, Kind.Q6_K):
        return gguf.quantize(values.astype(np.float32), kind)
    blocks = rng.integers(0, 256, (values.size // 256, gguf.GGML_QUANT_SIZES[kind][1]), np.uint8)
    halves, size = blocks.view("<f2"), values.std()
    if kind == Kind.Q4_K:
        halves[:, 0], halves[:, 1] = size / 258, size * 7.5 / 258
    else:
        halves[:, -1] = size / 1367
    return blocks.reshape(len(values), -1)


class Tiny:
    def __init__(
        self,
        path,
        arch="llama",
        width=64,
        hidden=96,
        heads=2,
        groups=1,
        size=32,
        layers=1,
        vocabulary=260,
        kinds=(Kind.F16,),
        biases=(),
        tied=False,
        keys=None,
        metadata=None,
    ):
        self.path, self.arch, self.heads, self.groups, self.size, self.layers = path, arch, heads, groups, size, layers
        self.keys = {
            "block_count": layers,
            "context_length": 512,
            "embedding_length": width,
            "feed_forward_length": hidden,
            "attention.head_count": heads,
            "attention.head_count_kv": groups,
            "attention.key_length": size,
            "attention.layer_norm_rms_epsilon": 1e-4,
            "rope.freq_base": 500.0,
        } | (keys or {})
        self.metadata = metadata or {}  # Keys that do not start with the architecture.
        self.controls = ["<s>", "<|im_start|>", "<|im_end|>"]
        self.template, self.alignment, self.tensors = CHATML, None, {}
        rng = np.random.default_rng(1)

        def vector(name, length, centre=1.0):
            self.tensors[name] = ((centre + 0.2 * rng.standard_normal(length)).astype(np.float32), Kind.F32)

        def matrix(name, rows, columns):
            fitting = [kind for kind in kinds if columns % gguf.GGML_QUANT_SIZES[kind][0] == 0]
            kind = fitting[sum(data.ndim == 2 for data, _ in self.tensors.values()) % len(fitting)]
            self.tensors[f"{name}.weight"] = (
                encode(rng.standard_normal((rows, columns)) / columns**0.5, kind, rng),
                kind,
            )
            if name.split(".")[-1] in biases:
                vector(f"{name}.bias", rows, 0)

        matrix("token_embd", vocabulary, width)
        for i in range(layers):
            for name, rows, columns in [
                ("attn_q", heads * size, width),
                ("attn_k", groups * size, width),
                ("attn_v", groups * size, width),
                ("attn_output", width, heads * size),
                ("ffn_gate", hidden, width),
                ("ffn_up", hidden, width),
                ("ffn_down", width, hidden),
            ]:
                matrix(f"blk.{i}.{name}", rows, columns)
            for name, length in [("attn", width), ("ffn", width)] + [("attn_q", size), ("attn_k", size)] * (
                arch == "qwen3"
            ):
                vector(f"blk.{i}.{name}_norm.weight", length)
        vector("output_norm.weight", width)
        if not tied:
            matrix("output", vocabulary, width)

    def write(self, **split):
        writer = gguf.GGUFWriter(self.path, self.arch, **split)
        if self.alignment:
            writer.add_custom_alignment(self.alignment)
        adders = {
            bool: writer.add_bool,
            int: writer.add_uint32,
            float: writer.add_float32,
            str: writer.add_string,
            list: writer.add_array,
        }
        for key, value in ({f"{self.arch}.{key}": value for key, value in self.keys.items()} | self.metadata).items():
            adders[type(value)](key, value)
        writer.add_tokenizer_model("llama")
        writer.add_token_list([*self.controls, "▁"] + [f"<0x{byte:02X}>" for byte in range(256)])
        writer.add_token_types([3, 3, 3, 1] + [6] * 256)
        writer.add_bos_token_id(0)
        writer.add_eos_token_id(2)
        writer.add_chat_template(self.template)
        for name, (data, kind) in self.tensors.items():
            writer.add_tensor(name, data, raw_dtype=kind)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return self

    def compile(self, *flags):
        run("kgen", "model", self.path, "--target", "native", "--no-cubin", *flags)
        self.kernels = self.path.with_suffix(".kgb")
        return self

    def logits(self, tokens, *flags):
        out = self.path.with_suffix(".npy")
        infer("generate", self.path, "--prompt-ids", ids(tokens), "-n", 0, "--logits-out", out, *flags)
        return np.load(out)

    def weight(self, name):
        return gguf.dequantize(*self.tensors[name]).astype(np.float64)

    def times(self, x, name):
        return x @ self.weight(name).T

    def rates(self):
        """Radians a position for each pair, and what YaRN multiplies q and k by."""
        pairs, base, factor = (
            np.arange(self.size // 2),
            self.keys["rope.freq_base"],
            self.keys.get("rope.scaling.factor", 1),
        )
        rates = base ** (-2 * pairs / self.size)
        if "rope_freqs.weight" in self.tensors:
            rates /= self.weight("rope_freqs.weight")
        if self.keys.get("rope.scaling.type") != "yarn":
            return rates / factor, 1
        fast, slow = (
            self.size
            * np.log(self.keys["rope.scaling.original_context_length"] / (turns * 2 * np.pi))
            / (2 * np.log(base))
            for turns in (32, 1)
        )
        low, high = max(np.floor(fast), 0), min(np.ceil(slow), self.size - 1)
        kept = 1 - np.clip((pairs - low) / (high - low), 0, 1)
        return rates * kept + rates / factor * (1 - kept), 1 + 0.1 * np.log(factor)

    def forward(self, tokens):
        def norm(x, name):
            return (
                x
                / np.sqrt((x * x).mean(-1, keepdims=True) + self.keys["attention.layer_norm_rms_epsilon"])
                * self.weight(f"{name}.weight")
            )

        def linear(x, name):
            return self.times(x, f"{name}.weight") + (
                self.weight(f"{name}.bias") if f"{name}.bias" in self.tensors else 0
            )

        def rope(x):
            rates, gain = self.rates()
            first, second = (
                (np.s_[..., 0::2], np.s_[..., 1::2])
                if self.arch == "llama"
                else (np.s_[..., : self.size // 2], np.s_[..., self.size // 2 :])
            )
            turned = (x[first] + 1j * x[second]) * np.exp(1j * np.arange(len(x))[:, None, None] * rates) * gain
            x[first], x[second] = turned.real, turned.imag
            return x

        x = self.weight("token_embd.weight")[tokens]
        for layer in (f"blk.{i}." for i in range(self.layers)):
            h = norm(x, layer + "attn_norm")
            q, k, v = (linear(h, f"{layer}attn_{name}").reshape(len(x), -1, self.size) for name in "qkv")
            if self.arch == "qwen3":
                q, k = norm(q, layer + "attn_q_norm"), norm(k, layer + "attn_k_norm")
            k, v = (np.repeat(part, self.heads // self.groups, 1) for part in (rope(k), v))
            weights = np.tril(np.exp(np.einsum("shd,thd->hst", rope(q), k) / self.size**0.5))
            weights = np.triu(weights, 1 - self.keys.get("attention.sliding_window", len(x)))
            heads = np.einsum("hst,thd->shd", weights / weights.sum(-1, keepdims=True), v)
            x = x + linear(heads.reshape(len(x), -1), layer + "attn_output")
            h = norm(x, layer + "ffn_norm")
            gate = linear(h, layer + "ffn_gate")
            x = x + linear(gate / (1 + np.exp(-gate)) * linear(h, layer + "ffn_up"), layer + "ffn_down")
        return linear(norm(x, "output_norm"), "output" if "output.weight" in self.tensors else "token_embd")


def error(got, wanted):
    return ((got - wanted) ** 2).sum() / (wanted**2).sum()


def tokens_of(count, seed=0):
    return np.random.default_rng(seed).integers(3, 260, count).tolist()
