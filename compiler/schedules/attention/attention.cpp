// The classes of attention's calls, and what the tensor cores can take.
#include "compiler/schedules/attention/attention.h"

namespace kgen {
namespace {

using enum AttentionOperand::Index;

int fixed_size(const Dim& dim) { return dim.is_fixed() && dim.number <= INT32_MAX ? static_cast<int>(dim.number) : 0; }

std::optional<Offer> decline_tensor_cores(const Case& c, const AttentionShape& a) {
  constexpr int kLargestHead = 256;
  if (a.op.type != DType::kF32) return Offer::decline("it sums in f32");
  if (a.op.word("precision") == "exact")
    return Offer::decline("the tensor cores would round queries and weights to 16 bits",
                          "leave out `precision = exact`");
  if (a.type == DType::kBf16 && !c.has(Feature::kWideMma))
    return Offer::decline("the tensor cores of this target do not take bf16", "keep the keys and values as f16");
  for (const auto which : {kK, kV}) {
    const DType type = c.kernel()[a.operand(which)].type;
    if (type != a.type && !is_block(type))
      return Offer::decline(strf("the {} are {}", which == kK ? "keys" : "values", name_of(type)),
                            "cast the keys and values both to f16 or both to bf16");
    if (a.size_of(which) == 0 || a.size_of(which) % 16 != 0 || a.size_of(which) > kLargestHead)
      return Offer::decline(strf("the head size is {}", c.kernel()[a.operand(which)].shape.back().text()),
                            strf("make the head size a number that 16 divides, up to {}", kLargestHead));
  }
  return std::nullopt;
}

}  // namespace

AttentionShape::AttentionShape(const Case& c, Group fused) : group(std::move(fused)), op(c.kernel()[group.anchors[0]]) {
  const Node& keys = c.kernel()[operand(kK)];
  type = keys.type == DType::kBf16 ? DType::kBf16 : DType::kF16;
  size = fixed_size(keys.shape.back());
  value_size = fixed_size(op.shape.back());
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

std::vector<Task> attention_tasks(const Case& c, const Step& step) {
  constexpr int kFewRows = 32;
  constexpr int64_t kManyScores = 1 << 16;
  const AttentionShape a(c, step[0]);
  const bool large = c.bound(rows_of(a.op.shape) * a.capacity) >= kManyScores;
  if (!c.has(Feature::kMma) || c.choose("portable", 0) == 1 || decline_tensor_cores(c, a))
    return {{.work = Work::kManyQueries, .calls = c, .large = large}};
  const auto [fits, rest] =
      c.by_size({rows_of(a.op.shape), rows_of(c.kernel()[a.operand(kK)].shape), a.capacity, a.batch * a.groups},
                kMostAttentionRows);
  const Expr few = a.has(kStarts) ? at_most(Expr(a.queries) * a.share(), Expr(a.batch) * kFewRows)
                                  : at_most(Expr(a.op.shape[1]) * a.share(), kFewRows);
  return {{.work = Work::kOddAttention, .calls = rest},
          {.work = Work::kFewQueries, .calls = fits.where(few), .large = large},
          {.work = Work::kManyQueries, .calls = fits.where(negation(few)), .large = large}};
}

Offer offer_attention(const Case& c, const Step& step, void (*build)(const Case&, const AttentionShape&)) {
  const AttentionShape a(c, step[0]);
  return decline_tensor_cores(c, a).value_or(Offer::take([a, build](const Case& calls) {
    for (const Case& variant : calls.by_alignment({})) build(variant, a);
  }));
}

}  // namespace kgen
