"""The ops mean what NumPy's do. The other tests hold them against kgen's own reference, which could share a mistake."""

import math

import kgen
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

RANDOM = np.random.default_rng(3)
X, Z = RANDOM.standard_normal((2, 4, 6, 8), dtype=np.float32)
W = RANDOM.standard_normal((5, 3, 8), dtype=np.float32)
IDS = RANDOM.integers(0, 5, (4, 6, 2), dtype=np.int32)


def softmax(x, axis=-1):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def attention():
    scores = 2 * np.tanh(np.einsum("shd,thd->hst", X, Z) / math.sqrt(8) / 2) + Z[:, 0, :4]
    weights = np.exp(scores) * (np.arange(4) != 1)
    totals = weights.sum(-1, keepdims=True) + np.exp(X[0, :, 0])[:, None, None]
    return np.einsum("hst,thd->shd", weights / totals, X)[None]


CASES = {
    "x % z + round(floor(x * 4) / 2) + ceil(z)": X % Z + np.round(np.floor(X * 4) / 2) + np.ceil(Z),
    "pow(abs(x), z / 4) + softplus(x) * erf(z)": abs(X) ** (Z / 4) + np.logaddexp(0, X) * np.vectorize(math.erf)(Z),
    "where((x < z) | ~(x < 1) & (z > 0), sin(x), cos(z))": np.where((X < Z) | ~(X < 1) & (Z > 0), np.sin(X), np.cos(Z)),
    "cast((ids - 3) % 2 + (ids << 2 | ids & 0x1e), f32)": np.fmod(IDS - 3, 2) + (IDS << 2 | IDS & 0x1E),
    "transpose(x, [1, 2, 0])": X.transpose(1, 2, 0),
    "pad(concat(x, z, 1), 0, 1, 2)": np.pad(np.concatenate([X, Z], 1), [(1, 2), (0, 0), (0, 0)]),
    "windows(x, 1, 3, 2)": np.moveaxis(sliding_window_view(X, 3, 1)[:, ::2], -1, 2),
    "take_along_axis(x, ids)": np.take_along_axis(X, IDS, -1),
    "mean(x, axis = 1, keep = true) + min(z, axis = 0)": X.mean(1, keepdims=True) + Z.min(0),
    "cumsum(x, axis = 1) + softmax(z, axis = 0)": X.cumsum(1) + softmax(Z, 0),
    "layernorm(x)": (X - X.mean(-1, keepdims=True)) / np.sqrt(X.var(-1, keepdims=True) + 1e-5),
    "matmul(x, transpose(z, [0, 2, 1]))": X @ Z.transpose(0, 2, 1),
    "linear(x, w, experts = ids)": np.einsum("abk,abunk->abun", X, W[IDS]),
    "conv1d(x, w, stride = 2, padding = 1)": np.einsum(
        "blck,okc->blo", sliding_window_view(np.pad(X, [(0, 0), (1, 1), (0, 0)]), 3, 1)[:, ::2], W
    ),
    """attention(reshape(x, [1, 4, 6, 8]), reshape(z, [1, 4, 6, 8]), reshape(x, [1, 4, 6, 8]), causal = false,
        softcap = 2, bias = reshape(slice(slice(z, 1, 0, 1), 2, 0, 4), [4, 4]), mask = iota(4) != 1,
        sinks = reshape(slice(slice(x, 0, 0, 1), 2, 0, 1), [6]))""": attention(),
}


@pytest.mark.parametrize("expression", CASES)
def test_an_expression(expression):
    wanted = CASES[expression]
    inputs = "x: f32[4, 6, 8], z: f32[4, 6, 8], w: f32[5, 3, 8], ids: i32[4, 6, 2]"
    source = f'import "nn.kg"\nkernel k({inputs}) -> (y: f32{list(wanted.shape)}) {{ y = {expression} }}'
    np.testing.assert_allclose(kgen.compile(source).k(X, Z, W, IDS), wanted, rtol=1e-5, atol=1e-5)
