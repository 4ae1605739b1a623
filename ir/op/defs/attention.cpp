// `attention`, and `rope`, which turns its queries and keys.
#include <cmath>

#include "ir/op/defs/defs.h"

namespace kgen {
namespace {

constexpr double kAboveZero = std::numeric_limits<double>::min();

void rope(Typing& t) {
  using enum RopeOperand::Index;
  t.expect_rank(kX, 3, 4, "[tokens, heads, head size]");
  const Shape& x = t.in(kX).shape;
  const Dim turned = t.node.has("dims") ? t.node.dim("dims") : x.back();
  if (!t.require_at_most(0, turned) || !t.require_at_most(turned, x.back()))
    Typing::reject(kX, t.subject(kX), strf("dims = {} must lie between 0 and the head size", turned.text()));
  if (!t.require_multiple(turned, 2))
    Typing::reject(kX, t.subject(kX),
                   strf("rope turns pairs: {} must be even", t.node.has("dims") ? "dims" : "the head size"));
  t.expect_indices(kPositions);
  t.expect_shape(kPositions, leading(x, 2));
  t.expect_setting(kTheta, kAboveZero);
  t.expect_setting(kScale, 0);
  if (t.has(kFactors)) {
    const Shape& factors = t.in(kFactors).shape;
    if (factors.size() != 1 || (factors[0] * Dim(2) != turned && factors[0] != floor_divide(turned, 2)))
      Typing::reject(kFactors, t.subject(kFactors),
                     strf("it needs one value for each pair: half of {}", turned.text()));
  }
  t.float_type({kFactors});
  t.result(t.float_type({kX}), x);
}

/// A partial rope is a whole one on the first columns, joined to the others.
NodeId expand_rope(OpBuilder& b, const Node& node) {
  if (!node.has("dims")) return kAbsent;
  const Dim& turned = node.dim("dims");
  Node whole = node;
  whole.attribute("dims") = {};
  if (turned == node.shape.back()) return b.add(whole);
  const auto columns = [&](const Dim& from, const Dim& to) {
    const NodeId x = b.cast(node.operands[0], node.type);
    return b.add(ops::kSlice, {x}, {{"axis", int64_t{-1}}, {"from", from}, {"to", to}});
  };
  whole.operands[0] = columns(0, turned);
  return b.add("concat", {b.add(whole), columns(turned, node.shape.back())}, {{"axis", int64_t{-1}}});
}

using enum AttentionOperand::Index;

void check_heads(Typing& t) {
  t.expect_rank(kQ, t.has(kStarts) ? 3 : 4, 4, t.has(kStarts) ? "[tokens, H, D]" : "[B, S, H, D]");
  t.expect_rank(kK, 4, 4, t.has(kPages) ? "[pages, page size, G, D]" : "[B, T, G, D]");
  const Shape& q = t.in(kQ).shape;
  const Shape& k = t.in(kK).shape;
  if (leading(t.in(kV).shape, 1) != leading(k, 1))
    Typing::reject(kV, strf("{}, and {}", t.subject(kK), t.subject(kV)), "they may differ only in their head size");
  if (k[3] != q.back())
    Typing::reject(kK, strf("{}, and {}", t.subject(kQ), t.subject(kK)), "their head sizes must be equal");
  if (!t.require_multiple(q[q.size() - 2], k[2]))
    Typing::reject(kK, strf("{} key heads do not divide {} query heads", k[2].text(), q[q.size() - 2].text()),
                   "G must divide H");
}

void check_sequences(const Typing& t) {
  if (t.has(kPages)) t.expect_rank(kPages, 2, 2, "[B, pages of a sequence]");
  const Dim batch = t.in(t.has(kPages) ? kPages : kK).shape[0];
  if (!t.has(kStarts) && t.in(kQ).shape[0] != batch)
    Typing::reject(kQ, strf("{}, but there are {} sequences of keys", t.subject(kQ), batch.text()),
                   "their B must be equal");
  if (t.has(kLengths)) t.expect_shape(kLengths, {batch});
  if (t.has(kStarts)) t.expect_rank(kStarts, 1, 1, "[B] or [B + 1]");
  for (const size_t i : {kLengths, kPages, kStarts})
    if (t.has(i)) t.expect_indices(i);
  if (t.has(kStarts) && batch.is_fixed() && t.in(kStarts).shape[0].is_fixed() && t.in(kStarts).shape[0] != batch + 1)
    t.expect_shape(kStarts, {batch});
}

void check_scores(const Typing& t) {
  t.expect_setting(kScale, -HUGE_VAL);
  t.expect_setting(kSoftcap, kAboveZero);
  t.expect_setting(kWindow, 1);
  if (t.has(kWindow) && !is_integer(t.in(kWindow).type))
    Typing::reject(kWindow, t.subject(kWindow), "it must be a whole number");
  const Shape scores = scores_shape(t.kernel, t.node);
  for (const size_t i : {kBias, kMask})
    if (t.has(i)) t.expect_broadcast(i, scores, "[B, H, S, T]");
  if (t.has(kMask)) t.expect_condition(kMask);
  if (t.has(kSinks)) t.expect_shape(kSinks, {scores[1]});
  t.float_type({kBias, kSinks});
}

void attention(Typing& t) {
  check_heads(t);
  check_sequences(t);
  check_scores(t);
  Shape shape = t.in(kQ).shape;
  shape.back() = t.in(kV).shape.back();
  t.result(t.float_type({kQ, kK, kV}), shape);
}

OperandDef named(std::string_view name, Meaning meaning = Meaning::kAny) {
  return {.name = name, .given = Given::kByName, .meaning = meaning};
}

}  // namespace

Shape scores_shape(const OpKernel& kernel, const Node& attention) {
  const Shape& q = kernel[attention.operands[kQ]].shape;
  Dim keys = kernel[attention.operands[kK]].shape[1];
  if (attention.has_operand(kPages)) keys = keys * kernel[attention.operands[kPages]].shape[1];
  if (attention.has_operand(kStarts)) return {1, q[q.size() - 2], product(leading(q, 2)), keys};
  return {q[0], q[2], q[1], keys};
}

std::vector<OpDef> attention_ops() {
  using enum Meaning;
  return {
      {.name = ops::kRope,
       .access = Access::kGather,
       .operands = {{.name = "x"},
                    {.name = "positions", .meaning = kPosition},
                    named("theta", kPositive),
                    named("factors", kPositive),
                    named("scale", kPositive)},
       .attributes = {{.name = "style",
                       .kind = AttributeDef::kWord,
                       .given = Given::kByName,
                       .words = {"norm", "neox"},
                       .fallback = 0},
                      {.name = "dims", .kind = AttributeDef::kDim, .given = Given::kByName}},
       .rule = rope,
       .expand = expand_rope},
      {.name = "attention",
       .access = Access::kAttention,
       .operands = {{.name = "q"},
                    {.name = "k"},
                    {.name = "v"},
                    named("scale"),
                    named("window", kKeyCount),
                    named("lengths", kKeyCount),
                    named("pages", kPage),
                    named("starts", kStart),
                    named("softcap", kPositive),
                    named("bias"),
                    named("mask", kCondition),
                    named("sinks")},
       .attributes = {AttributeDef::flag("causal", true), precision_attribute()},
       .rule = attention},
  };
}

}  // namespace kgen
