// Chooses among the schedules of attention.
#include "compiler/schedules/attention/attention.h"

namespace kgen {
namespace {

using enum AttentionOperand::Index;

/// Both caches are 16-bit floats of one type, or blocks.
bool suits_tensor_cores(const Case& c, const AttentionShape& a) {
  const auto suits = [&](NodeId id) { return c.kernel()[id].type == a.type || is_block(c.kernel()[id].type); };
  return c.has(a.type == DType::kBf16 ? Feature::kWideMma : Feature::kMma) && a.op.type == DType::kF32 &&
         suits(a.operand(kK)) && suits(a.operand(kV)) && a.size > 0 && a.size % 16 == 0 && a.size <= 256 &&
         c.choose("portable", 0) == 0;
}

}  // namespace

AttentionShape::AttentionShape(const Case& c, const Group& fused) : group(fused), op(c.kernel()[fused.anchors[0]]) {
  const Node& keys = c.kernel()[operand(kK)];
  type = keys.type == DType::kBf16 ? DType::kBf16 : DType::kF16;
  size =
      op.shape.back().is_fixed() && op.shape.back().factor <= INT32_MAX ? static_cast<int>(op.shape.back().factor) : 0;
  heads = op.shape[op.shape.size() - 2];
  groups = keys.shape[2];
  batch = c.kernel()[operand(has(kPages) ? kPages : kK)].shape[0];
  queries = product(std::span(op.shape).first(op.shape.size() - 2));
  page = keys.shape[1];
  capacity = has(kPages) ? c.kernel()[operand(kPages)].shape[1] * page : page;
}

Expr AttentionShape::items(int rows) const {
  return (has(kStarts) ? Expr(queries) * share() / rows + batch + 2
                       : ceil_div(Expr(op.shape[1]) * share(), rows) * batch) *
         groups;
}

void schedule_attention(const Case& c, const Group& group) {
  const AttentionShape a(c, group);
  if (!suits_tensor_cores(c, a)) {
    attention_portable(c, group);
    return;
  }
  const auto [fits, rest] =
      c.by_size({rows_of(a.op.shape), rows_of(c.kernel()[a.operand(kK)].shape), a.capacity, a.batch * a.groups},
                kMostAttentionRows);
  if (rest.possible()) attention_portable(rest, group);
  if (!fits.possible()) return;
  constexpr int kFewRows = 32;
  const Expr few = a.has(kStarts) ? at_most(Expr(a.queries) * a.share(), Expr(a.batch) * kFewRows)
                                  : at_most(Expr(a.op.shape[1]) * a.share(), kFewRows);
  for (const Case& variant : fits.by_alignment({})) {
    if (const Case split = variant.where(few); split.possible()) attention_split(split, a);
    if (const Case many = variant.where(negation(few)); many.possible())
      (c.has(Feature::kWgmma) && c.choose("wgmma", 1) == 1 ? attention_wgmma : attention_mma)(many, a);
  }
}

}  // namespace kgen
