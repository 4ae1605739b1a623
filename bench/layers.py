"""Layers of today's models beside PyTorch: one process, the same inputs, the same timer.

The peer is the faster of eager and `torch.compile`. Needs PyTorch and the kgen Python package. Errors are normalised
squared errors against the same layer in f64, on a sample of the rows.
"""

import argparse
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import kgen
import torch
import torch.nn.functional as F
from harness import ROOT, bench, print_table
from synth_blocks import random_matrix
from tensor_cores import error, race
from torch import Tensor
from torch.nn.attention.flex_attention import create_block_mask, flex_attention
from torch_blocks import dequantise
from torch_peers import copies_of, microseconds, normal

EXPERTS, USED, EXPERT_ROWS, WIDTH = 128, 8, 768, 2048
Layer = Callable[..., Tensor]


@dataclass
class Result:
    work: str
    ours: float
    peer: float
    peer_name: str
    errors: str


def compile_one(source: str, flags: list[str]) -> kgen.Kernel:
    bundle = kgen.compile(source, flags=flags)
    return bundle[next(iter(bundle))]


def weights(dtype: torch.dtype, *shape: int) -> Tensor:
    scaled: Tensor = torch.randn(*shape, device="cuda") / shape[-1] ** 0.5
    return scaled.to(dtype)


def widened(inputs: list[Tensor]) -> list[Tensor]:
    return [x.double() if x.is_floating_point() else x for x in inputs]


def with_compiled(layer: Layer) -> dict[str, Layer]:
    return {"eager": layer, "torch.compile": torch.compile(layer, dynamic=False)}


def contest(work: str, ours: Layer, peers: dict[str, Layer], calls: list[list[Tensor]], wanted: Tensor) -> Result:
    """`wanted` is a corner of the first call's result: the first indices along each axis."""

    def rotating(layer: Layer) -> Callable[[int], object]:
        return lambda i: layer(*calls[i])

    own, *others = race([rotating(layer) for layer in (ours, *peers.values())], len(calls))
    time, name = min(zip(others, peers, strict=True))
    corner = tuple(slice(size) for size in wanted.shape)
    errors = [error(layer(*calls[0])[corner], wanted) for layer in (ours, peers[name])]
    return Result(work, own, time, name, "{:.1e} / {:.1e}".format(*errors))


def bert_block(x: Tensor, lengths: Tensor, *w: Tensor) -> Tensor:
    wq, bq, wk, bk, wv, bv, wo, bo, gamma1, beta1, up, up_bias, down, down_bias, gamma2, beta2 = w
    q, k, v = (F.linear(x, *pair).unflatten(-1, (16, 64)).transpose(1, 2) for pair in ((wq, bq), (wk, bk), (wv, bv)))
    seen = torch.arange(x.shape[1], device="cuda") < lengths[:, None, None, None]
    mixed = F.scaled_dot_product_attention(q, k, v, attn_mask=seen).transpose(1, 2).flatten(-2)
    h = F.layer_norm(x + F.linear(mixed, wo, bo), (1024,), gamma1, beta1, 1e-12)
    return F.layer_norm(h + F.linear(F.gelu(F.linear(h, up, up_bias)), down, down_bias), (1024,), gamma2, beta2, 1e-12)


def bert(flags: list[str]) -> Iterator[Result]:
    def affine(n: int, k: int) -> list[Tensor]:
        return [weights(torch.half, n, k), normal(torch.half, n) / 10]

    def norm() -> list[Tensor]:
        return [1 + normal(torch.half, 1024) / 10, normal(torch.half, 1024) / 10]

    lengths = torch.randint(256, 513, (32,), device="cuda", dtype=torch.int32)
    attention = [w for _ in "qkvo" for w in affine(1024, 1024)]
    rest = [*attention, *norm(), *affine(4096, 1024), *affine(1024, 4096), *norm()]
    calls = [[normal(torch.half, 32, 512, 1024), lengths, *rest] for _ in range(2)]
    wanted = bert_block(*widened([calls[0][0][:2], lengths[:2], *rest]))
    source = (ROOT / "examples/bert.kg").read_text()
    masked = source.replace("lengths = lengths", "mask = iota(S) < reshape(lengths, [B, 1, 1, 1])")
    peers = with_compiled(bert_block)
    for how, text in (("`lengths`", source), ("`mask`", masked)):
        kernel = compile_one(text, flags)
        yield contest(f"BERT-large block, f16, 32 × 512, padded by {how}", kernel, peers, calls, wanted)


def feed_forward_block(x: Tensor, gamma: Tensor, gate: Tensor, up: Tensor, down: Tensor) -> Tensor:
    h = F.rms_norm(x, (4096,), gamma, 1e-5)
    return x + F.linear(F.silu(F.linear(h, gate)) * F.linear(h, up), down)


def feed_forward(flags: list[str]) -> Iterator[Result]:
    source = """import "nn.kg"
    kernel k(x: bf16[M, 4096], const g: bf16[4096], const gate: bf16[14336, 4096], const up: bf16[14336, 4096],
             const down: bf16[4096, 14336]) -> (y: bf16[M, 4096]) { y = x + swiglu(rmsnorm(x, g), gate, up, down) }"""
    gamma = 1 + normal(torch.bfloat16, 4096) / 10
    rest = [gamma, *(weights(torch.bfloat16, *shape) for shape in ((14336, 4096), (14336, 4096), (4096, 14336)))]
    for m in (512, 4096):
        x = normal(torch.bfloat16, m, 4096)
        kernel = compile_one(source, [*flags, f"-DM={m}"])
        wanted = feed_forward_block(*widened([x[:64], *rest]))
        work = f"Llama-3-8B feed-forward block, bf16, M = {m:,}"
        yield contest(work, kernel, with_compiled(feed_forward_block), [[x, *rest]], wanted)


def attention_case(work: str, option: str, change: Layer | None, window: int, flags: list[str]) -> Result:
    """`change` takes a score, its sequence, its head, and the positions of its query and its key."""

    def seen(_sequence: Any, _head: Any, query: Tensor, key: Tensor) -> Tensor:
        return (key <= query) & (query - key < window) if window < 4096 else key <= query

    blocks = create_block_mask(seen, None, None, 4096, 4096)

    def peer(q: Tensor, k: Tensor, v: Tensor, _slopes: Tensor) -> Tensor:
        heads_first = [x.transpose(1, 2) for x in (q, k, v)]
        y: Tensor = flex_attention(*heads_first, score_mod=change, block_mask=blocks, enable_gqa=True)
        return y.transpose(1, 2)

    source = f"""import "nn.kg"
    kernel k(q: f16[1, 4096, 32, 128], k: f16[1, 4096, 8, 128], v: f16[1, 4096, 8, 128], const slopes: f32[32])
        -> (y: f16[1, 4096, 32, 128]) {{ y = attention(q, k, v, {option}) }}"""
    calls = [[*(normal(torch.half, 1, 4096, heads, 128) for heads in (32, 8, 8)), slopes()] for _ in range(2)]
    q, k, v, _ = widened(calls[0])
    positions = torch.arange(4096, device="cuda")
    place = (0, torch.arange(4, device="cuda")[:, None, None], positions[:, None], positions)
    scores = torch.einsum("shd,td->hst", q[0, :, :4], k[0, :, 0]) / 128**0.5
    scores = (change(scores, *place) if change else scores).masked_fill(~seen(*place), -torch.inf)
    wanted = torch.einsum("hst,td->shd", scores.softmax(-1), v[0, :, 0])[None]
    # Uncompiled, FlexAttention stores every score, so only its compiled form is a peer.
    peers = {"FlexAttention": torch.compile(peer, dynamic=False)}
    return contest(f"causal attention at 4,096, {work}", compile_one(source, flags), peers, calls, wanted)


def slopes() -> Tensor:
    return torch.exp2(-torch.arange(1, 33, device="cuda") / 4)


def attention(flags: list[str]) -> Iterator[Result]:
    rates = slopes()

    def capped(score: Tensor, _sequence: Any, _head: Any, _query: Any, _key: Any) -> Tensor:
        return 50 * torch.tanh(score / 50)

    def alibi(score: Tensor, _sequence: Any, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
        return score + rates[head] * (key - query)

    yield attention_case("soft cap", "softcap = 50", capped, 4096, flags)
    yield attention_case("ALiBi", "bias = alibi(slopes, 4096, 4096)", alibi, 4096, flags)
    yield attention_case("window of 1,024", "window = 1024", None, 1024, flags)


def batches(flags: list[str]) -> Iterator[Result]:
    source = "kernel k(a: f16[B, N, N], b: f16[B, N, N]) -> (y: f16[B, N, N]) { y = matmul(a, b) }"
    for count, size in ((64, 512), (256, 128)):
        copies = copies_of(4 * count * size * size)
        calls = [[normal(torch.half, count, size, size) for _ in "ab"] for _ in range(copies)]
        kernel = compile_one(source, [*flags, f"-DB={count}", f"-DN={size}"])
        wanted = torch.bmm(*widened(calls[0]))
        yield contest(f"batched products, f16, {count} × {size}³", kernel, {"cuBLAS": torch.bmm}, calls, wanted)


def experts_source(tokens: int, activations: str, stored: str) -> str:
    return f"""kernel k(x: {activations}[{tokens}, {WIDTH}], const w: {stored}[{EXPERTS}, {EXPERT_ROWS}, {WIDTH}],
        ids: i32[{tokens}, {USED}]) -> (y: {activations}[{tokens}, {USED}, {EXPERT_ROWS}]) {{
      y = linear(x, w, experts = ids) }}"""


def one_token_experts(flags: list[str]) -> Result:
    w = torch.from_numpy(random_matrix("q4_k", EXPERTS * EXPERT_ROWS, WIDTH)).cuda().reshape(EXPERTS, EXPERT_ROWS, -1)
    x = normal(torch.float, 1, WIDTH)
    choices = [ids[None].int() for ids in torch.randperm(EXPERTS, device="cuda").split(USED)]
    calls = [(stack, ids) for stack in (w.clone() for _ in range(4)) for ids in choices]
    kernel = compile_one(experts_source(1, "f32", "q4_k"), flags)
    # The graph goes through the calls many times, so that its own start does not count.
    time = microseconds(lambda i: kernel(x, *calls[i % len(calls)]), 16 * len(calls))
    wanted = dequantise("q4_k", w[choices[0][0]].flatten(0, 1)).double() @ x[0].double()
    same_bytes = f"kernel k(const w: u8[{USED * w[0].numel()}]) -> (y: u8[1]) {{ y = slice(w, 0, 0, 1) }}"
    floor = bench(same_bytes)["k"]["read_only_microseconds"]
    errors = f"{error(kernel(x, *calls[0]).flatten(), wanted):.1e}"
    return Result("Q4_K experts, 8 of 128, 768 × 2048, M = 1", time, floor, "a read-only kernel", errors)


def grouped_product(x: Tensor, w: Tensor, ids: Tensor) -> Tensor:
    experts, order = ids.flatten().sort()
    ends = torch.searchsorted(experts, torch.arange(EXPERTS, device="cuda", dtype=ids.dtype), right=True).int()
    sorted_rows = torch._grouped_mm(x[order // USED], w.transpose(1, 2), ends)
    return torch.empty_like(sorted_rows).index_copy_(0, order, sorted_rows).unflatten(0, ids.shape)


def experts(flags: list[str]) -> Iterator[Result]:
    yield one_token_experts(flags)
    x = normal(torch.bfloat16, 4096, WIDTH)
    w = weights(torch.bfloat16, EXPERTS, EXPERT_ROWS, WIDTH)
    ids = torch.rand(4096, EXPERTS, device="cuda").topk(USED).indices.int()
    wanted = torch.einsum("mk,munk->mun", x[:16].double(), w[ids[:16]].double())
    kernel = compile_one(experts_source(4096, "bf16", "bf16"), flags)
    peers = {f"`_grouped_mm`, {how}": layer for how, layer in with_compiled(grouped_product).items()}
    yield contest("bf16 experts, the same, M = 4,096, with the grouping", kernel, peers, [[x, w, ids]], wanted)


PARTS = {"bert": bert, "ffn": feed_forward, "attention": attention, "batches": batches, "experts": experts}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=PARTS, action="append")
    parser.add_argument("--schedule", action="append", default=[], metavar="KEY=VALUE")
    args = parser.parse_args()
    print(torch.cuda.get_device_name(), "PyTorch", torch.__version__)
    torch.manual_seed(0)
    flags = [f"--schedule={pin}" for pin in args.schedule]
    results = [result for part in args.only or PARTS for result in PARTS[part](flags)]
    print_table(
        ["work", "kgen, µs", "peer, µs", "peer", "speed-up", "error, kgen / peer"],
        [[r.work, r.ours, r.peer, r.peer_name, r.peer / r.ours, r.errors] for r in results],
    )


if __name__ == "__main__":
    main()
