"""The tensors of a file from synth_gguf.py, and the operations that apply one of them."""

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np
import synth_gguf
import torch
from synth_blocks import Tensor
from synth_models import Model
from torch_blocks import dequantise
from torch_ops import rms_norm, round_to_8_bits

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


class Weights(NamedTuple):
    """Tensors stay as the file's bytes, and are decoded at each use."""

    tensors: dict[str, tuple[Tensor, torch.Tensor]]
    eps: float
    prefix: str = ""
    rounds: bool = False  # each product's activations are rounded to 8 bits

    def of_layer(self, layer: int) -> "Weights":
        return self._replace(prefix=f"blk.{layer}.")

    def has(self, name: str) -> bool:
        return self.prefix + name in self.tensors

    def get(self, name: str, rows: torch.Tensor | slice = np.s_[:]) -> torch.Tensor:
        """As f32, with the contiguous dimension last."""
        tensor, data = self.tensors[self.prefix + name]
        values = dequantise(tensor.kind, data.reshape(math.prod(tensor.dims[1:]), -1)[rows])
        return values if len(tensor.dims) == 2 else values.reshape(tensor.dims[::-1])

    def norm(self, x: torch.Tensor, name: str) -> torch.Tensor:
        return rms_norm(x, self.eps) * self.get(f"{name}.weight")

    def operand(self, x: torch.Tensor) -> torch.Tensor:
        """`x` as a product with a quantised matrix takes it."""
        return round_to_8_bits(x) if self.rounds else x

    def linear(self, x: torch.Tensor, name: str) -> torch.Tensor:
        if self.tensors[f"{self.prefix}{name}.weight"][0].kind != "f32":
            x = self.operand(x)
        bias = self.get(f"{name}.bias") if self.has(f"{name}.bias") else None
        return torch.nn.functional.linear(x, self.get(f"{name}.weight"), bias)


def read_weights(name: str, model: Model, path: Path, kind: str | None) -> Weights:
    table = synth_gguf.tensors(model, kind)
    header = synth_gguf.header(name, model, table, kind)
    file = np.memmap(path, np.uint8, "c")
    if file[: len(header)].tobytes() != header:
        raise ValueError(f"{path} is not {name} with {model.layers} layers, as synth_gguf.py writes it")
    data = torch.from_numpy(file[len(header) :]).to(DEVICE)
    starts = synth_gguf.offsets(table)[:-1]
    tensors = {t.name: (t, data[start : start + t.size]) for t, start in zip(table, starts, strict=True)}
    return Weights(tensors, model.eps)
