"""One layer of each benchmarked architecture, on [sequences, tokens, width]. It shares nothing with models/*.kg."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from synth_layouts import GEMMA_PERIOD
from synth_models import Model
from torch_ops import Rope, attend, causal_conv, delta_rule, rms_norm, rope_rates, yarn
from torch_weights import Weights

Gating = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]


def swiglu(gate: torch.Tensor, up: torch.Tensor) -> torch.Tensor:
    return F.silu(gate) * up


def geglu(gate: torch.Tensor, up: torch.Tensor) -> torch.Tensor:
    return F.gelu(gate, approximate="tanh") * up


def clamped_swiglu(gate: torch.Tensor, up: torch.Tensor) -> torch.Tensor:
    gate = gate.clamp(max=7)
    return gate * torch.sigmoid(1.702 * gate) * (up.clamp(-7, 7) + 1)


def feed_forward(w: Weights, x: torch.Tensor, gating: Gating = swiglu, suffix: str = "") -> torch.Tensor:
    return w.linear(gating(w.linear(x, f"ffn_gate{suffix}"), w.linear(x, f"ffn_up{suffix}")), f"ffn_down{suffix}")


def route(m: Model, w: Weights, x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Each token's experts, and their shares: a softmax over the chosen."""
    assert m.experts
    best, chosen = w.linear(x, "ffn_gate_inp").topk(m.experts.used)
    return chosen, best.softmax(-1)


def experts(
    w: Weights, x: torch.Tensor, chosen: torch.Tensor, shares: torch.Tensor, gating: Gating = swiglu
) -> torch.Tensor:
    matrices = {"down": w.get("ffn_down_exps.weight")}
    if w.has("ffn_gate_up_exps.weight"):
        matrices["gate"], matrices["up"] = w.get("ffn_gate_up_exps.weight").chunk(2, 1)
    else:
        matrices |= {part: w.get(f"ffn_{part}_exps.weight") for part in ("gate", "up")}
    biases = {part: w.get(f"ffn_{part}_exps.bias") for part in matrices if w.has(f"ffn_{part}_exps.bias")}

    def product(rows: torch.Tensor, part: str, expert: int) -> torch.Tensor:
        return F.linear(rows, matrices[part][expert], biases[part][expert] if biases else None)

    inputs = w.operand(x).flatten(0, 1)
    out = torch.zeros_like(inputs)
    sorted_experts, order = chosen.flatten().sort()
    counts = sorted_experts.bincount().tolist()
    tokens_of = torch.div(order, chosen.shape[-1], rounding_mode="floor").split(counts)
    shares_of = shares.reshape(-1, 1)[order].split(counts)
    for expert, (tokens, share) in enumerate(zip(tokens_of, shares_of, strict=True)):
        if len(tokens):
            rows = inputs[tokens]
            hidden = gating(product(rows, "gate", expert), product(rows, "up", expert))
            out.index_add_(0, tokens, share * product(w.operand(hidden), "down", expert))
    return out.reshape(x.shape)


def heads_of(x: torch.Tensor, size: int) -> torch.Tensor:
    return x.unflatten(-1, (-1, size))


def attention(m: Model, w: Weights, x: torch.Tensor, rope: Rope, window: int = 0) -> torch.Tensor:
    q, k, v = (heads_of(w.linear(x, f"attn_{part}"), m.head_dim) for part in "qkv")
    if w.has("attn_q_norm.weight"):
        q, k = w.norm(q, "attn_q_norm"), w.norm(k, "attn_k_norm")
    sinks = w.get("attn_sinks.weight") if w.has("attn_sinks.weight") else None
    return w.linear(attend(rope(q) * m.head_dim**-0.5, rope(k), v, window, sinks).flatten(2), "attn_output")


def llama(m: Model, weights: Weights, layer: int, x: torch.Tensor) -> torch.Tensor:
    w = weights.of_layer(layer)
    rope = Rope(rope_rates(m.rope_base, m.head_dim), adjacent=m.arch == "llama")
    x = x + attention(m, w, w.norm(x, "attn_norm"), rope)
    h = w.norm(x, "ffn_norm")
    return x + (experts(w, h, *route(m, w, h)) if m.experts else feed_forward(w, h))


def gpt_oss(m: Model, weights: Weights, layer: int, x: torch.Tensor) -> torch.Tensor:
    w = weights.of_layer(layer)
    rope = yarn(m.rope_base, m.head_dim, factor=32, original_context=4096)
    x = x + attention(m, w, w.norm(x, "attn_norm"), rope, 0 if layer % 2 else m.window)
    h = w.norm(x, "post_attention_norm")
    return x + experts(w, h, *route(m, w, h), clamped_swiglu)


def gemma3(m: Model, weights: Weights, layer: int, x: torch.Tensor) -> torch.Tensor:
    w = weights.of_layer(layer)
    window = m.window if (layer + 1) % GEMMA_PERIOD else 0
    rope = Rope(rope_rates(1e4, m.head_dim) if window else rope_rates(m.rope_base, m.head_dim) / 8)
    x = x + w.norm(attention(m, w, w.norm(x, "attn_norm"), rope, window), "post_attention_norm")
    return x + w.norm(feed_forward(w, w.norm(x, "ffn_norm"), geglu), "post_ffw_norm")


def gemma4_attention(m: Model, weights: Weights, layer: int, x: torch.Tensor) -> torch.Tensor:
    w = weights.of_layer(layer)
    window = m.window if (layer + 1) % GEMMA_PERIOD else 0
    size = m.head_dim if window else 2 * m.head_dim
    rates = rope_rates(1e4, size) if window else rope_rates(m.rope_base, size) / weights.get("rope_freqs.weight").cpu()
    q, k, v = (heads_of(w.linear(x, f"attn_{part}"), size) for part in ("qkv" if window else "qkk"))
    rope = Rope(rates)
    out = attend(rope(w.norm(q, "attn_q_norm")), rope(w.norm(k, "attn_k_norm")), rms_norm(v, m.eps), window)
    return w.linear(out.flatten(2), "attn_output")


def gemma4(m: Model, weights: Weights, layer: int, x: torch.Tensor) -> torch.Tensor:
    w = weights.of_layer(layer)
    x = x + w.norm(gemma4_attention(m, weights, layer, w.norm(x, "attn_norm")), "post_attention_norm")
    out = feed_forward(w, w.norm(x, "ffn_norm"), geglu)
    if m.experts:
        chosen, shares = route(m, w, rms_norm(x, m.eps) * m.width**-0.5 * w.get("ffn_gate_inp.scale"))
        shares = shares * w.get("ffn_down_exps.scale")[chosen]
        routed = experts(w, w.norm(x, "pre_ffw_norm_2"), chosen, shares, geglu)
        out = w.norm(out, "post_ffw_norm_1") + w.norm(routed, "post_ffw_norm_2")
    return (x + w.norm(out, "post_ffw_norm")) * w.get("layer_output_scale.weight")


def gated_attention(m: Model, w: Weights, x: torch.Tensor) -> torch.Tensor:
    q, gate = heads_of(w.linear(x, "attn_q"), 2 * m.head_dim).chunk(2, -1)
    k, v = (heads_of(w.linear(x, f"attn_{part}"), m.head_dim) for part in "kv")
    rope = Rope(rope_rates(m.rope_base, m.rope_dims))
    out = attend(rope(w.norm(q, "attn_q_norm")) * m.head_dim**-0.5, rope(w.norm(k, "attn_k_norm")), v)
    return w.linear((out * gate.sigmoid()).flatten(2), "attn_output")


def delta_net(m: Model, w: Weights, x: torch.Tensor) -> torch.Tensor:
    assert m.delta
    key_heads, value_heads, size, _ = m.delta
    mixed = F.silu(causal_conv(w.linear(x, "attn_qkv"), w.get("ssm_conv1d.weight")))
    q, k, v = heads_of(mixed, size).split([key_heads, key_heads, value_heads], 2)
    # In a GGUF, value head h goes with key head h % key_heads.
    q, k = (F.normalize(t, dim=-1, eps=m.eps).repeat(1, 1, value_heads // key_heads, 1) for t in (q, k))
    log_decay = w.get("ssm_a") * F.softplus(w.linear(x, "ssm_alpha") + w.get("ssm_dt.bias"))
    out = delta_rule(q * size**-0.5, k, v, log_decay, w.linear(x, "ssm_beta").sigmoid())
    return w.linear(swiglu(w.linear(x, "attn_gate"), w.norm(out, "ssm_norm").flatten(2)), "ssm_out")


def qwen35(m: Model, weights: Weights, layer: int, x: torch.Tensor) -> torch.Tensor:
    w = weights.of_layer(layer)
    mixer = delta_net if w.has("ssm_a") else gated_attention
    x = x + mixer(m, w, w.norm(x, "attn_norm"))
    h = w.norm(x, "post_attention_norm")
    if not m.experts:
        return x + feed_forward(w, h)
    shared_gate = torch.sigmoid(h @ w.get("ffn_gate_inp_shexp.weight"))[..., None]
    return x + experts(w, h, *route(m, w, h)) + shared_gate * feed_forward(w, h, suffix="_shexp")


def latent_attention(m: Model, w: Weights, x: torch.Tensor) -> torch.Tensor:
    """With every head's keys and values written out, where kgen attends to the compressed ones."""
    assert m.latent
    rope = Rope(rope_rates(m.rope_base, m.rope_dims), adjacent=True)
    q = heads_of(w.linear(w.norm(w.linear(x, "attn_q_a"), "attn_q_a_norm"), "attn_q_b"), m.head_dim)
    q = torch.cat([q[..., : -m.rope_dims], rope(q[..., -m.rope_dims :])], -1)
    latent, turning = w.linear(x, "attn_kv_a_mqa").split([m.latent.kv_rank, m.rope_dims], -1)
    latent = w.operand(w.norm(latent, "attn_kv_a_norm"))
    k = torch.einsum("str,hrd->sthd", latent, w.get("attn_k_b.weight"))
    k = torch.cat([k, rope(turning[:, :, None]).expand(-1, -1, m.heads, -1)], -1)
    v = torch.einsum("str,hdr->sthd", latent, w.get("attn_v_b.weight"))
    return w.linear(attend(q * m.head_dim**-0.5, k, v).flatten(2), "attn_output")


def deepseek2(m: Model, weights: Weights, layer: int, x: torch.Tensor) -> torch.Tensor:
    """As GLM-4.7-Flash has it."""
    assert m.experts
    w = weights.of_layer(layer)
    x = x + latent_attention(m, w, w.norm(x, "attn_norm"))
    h = w.norm(x, "ffn_norm")
    if layer == 0:
        return x + feed_forward(w, h)
    scores = w.linear(h, "ffn_gate_inp").sigmoid()
    chosen = (scores + w.get("exp_probs_b.bias")).topk(m.experts.used).indices
    shares = 1.8 * F.normalize(scores.gather(-1, chosen), p=1, dim=-1)
    return x + experts(w, h, chosen, shares) + feed_forward(w, h, suffix="_shexp")


LAYERS: dict[str, Callable[[Model, Weights, int, torch.Tensor], torch.Tensor]] = {
    "llama": llama,
    "qwen2": llama,
    "qwen3": llama,
    "qwen3moe": llama,
    "gpt-oss": gpt_oss,
    "gemma3": gemma3,
    "gemma4": gemma4,
    "qwen35": qwen35,
    "qwen35moe": qwen35,
    "deepseek2": deepseek2,
}
