"""A PyTorch forward pass over the dequantised weights of a model from synth_gguf.py."""

from pathlib import Path

import numpy as np
import synth_gguf
import torch
import torch.nn.functional as F
from torch_blocks import dequantise


class Reference:
    def __init__(self, name: str, path: Path) -> None:
        self.model = synth_gguf.MODELS[name]
        table = list(synth_gguf.tensors(self.model))
        data = torch.from_numpy(
            np.fromfile(path, np.uint8, offset=len(synth_gguf.header(name, self.model, table)))
        ).cuda()
        pieces = data.split([t.size + -t.size % synth_gguf.ALIGN for t in table])
        self.tensors = {t.name: (t, piece[: t.size]) for t, piece in zip(table, pieces, strict=True)}

    def weight(self, name: str) -> torch.Tensor:
        tensor, data = self.tensors[name]
        if tensor.kind == "f32":
            return data.view(torch.float)
        return dequantise(tensor.kind, data.reshape(tensor.dims[1], -1))

    def rope(self, x: torch.Tensor) -> torch.Tensor:
        half = self.model.head_dim // 2
        rates = self.model.rope_base ** (-torch.arange(half, dtype=torch.double, device="cuda") / half)
        angles = torch.arange(len(x), device="cuda")[:, None, None] * rates
        cos, sin = angles.cos().float(), angles.sin().float()
        a, b = (x[..., 0::2], x[..., 1::2]) if self.model.arch == "llama" else (x[..., :half], x[..., half:])
        return torch.cat([a * cos - b * sin, b * cos + a * sin], -1)  # q and k are reordered alike.

    def last_logits(self, ids: list[int], rounds: bool = False) -> torch.Tensor:
        """With `rounds`, each product's activations are rounded to 8 bits in groups of 32."""
        m = self.model

        def norm(x: torch.Tensor, name: str) -> torch.Tensor:
            return F.rms_norm(x, x.shape[-1:], self.weight(f"{name}.weight"), 1e-5)

        def linear(x: torch.Tensor, name: str) -> torch.Tensor:
            if rounds:
                groups = x.reshape(-1, 32)
                scales = groups.abs().amax(1, keepdim=True).clamp_min(1e-30) / 127
                x = ((groups / scales).round() * scales).reshape(x.shape)
            bias = self.weight(f"{name}.bias") if f"{name}.bias" in self.tensors else None
            return F.linear(x, self.weight(f"{name}.weight"), bias)

        x = self.weight("token_embd.weight")[ids]
        for layer in (f"blk.{i}." for i in range(m.layers)):
            h = norm(x, layer + "attn_norm")
            q, k, v = (linear(h, f"{layer}attn_{part}").reshape(len(x), -1, m.head_dim) for part in "qkv")
            if m.arch == "qwen3":
                q, k = norm(q, layer + "attn_q_norm"), norm(k, layer + "attn_k_norm")
            parts = (
                t.repeat_interleave(m.heads // t.shape[1], 1).transpose(0, 1)[None]
                for t in (self.rope(q), self.rope(k), v)
            )
            heads = F.scaled_dot_product_attention(*parts, is_causal=True)[0].transpose(0, 1)
            x = x + linear(heads.reshape(len(x), -1), layer + "attn_output")
            h = norm(x, layer + "ffn_norm")
            x = x + linear(F.silu(linear(h, layer + "ffn_gate")) * linear(h, layer + "ffn_up"), layer + "ffn_down")
        return linear(norm(x[-1:], "output_norm"), "token_embd" if m.tied else "output")[0]

    def judge(self, ids: list[int], logits: np.typing.NDArray[np.float32]) -> tuple[float, float]:
        """The normalised squared error of `logits`, and its bound."""
        torch.backends.cuda.matmul.allow_tf32 = len(ids) > 4096
        wanted = self.last_logits(ids)

        def error(got: torch.Tensor) -> float:
            return float(((got - wanted) ** 2).sum() / (wanted**2).sum())

        own = error(torch.from_numpy(logits).cuda())
        return own, 2e-3 if own <= 2e-3 else max(2e-3, 1.5 * error(self.last_logits(ids, rounds=True)))
