// The classes of attention's calls, and what the tuned schedules can take.
#include "compiler/schedules/attention/attention.h"

#include "compiler/schedules/attention/mma.h"
#include "compiler/tiles/warp_products.h"

namespace kgen {
namespace {

using enum AttentionOperand::Index;

int fixed_size(const Dim& dim) { return dim.is_fixed() && dim.number <= INT32_MAX ? static_cast<int>(dim.number) : 0; }

bool starts_with(const OpKernel& kernel, NodeId whole, NodeId part) {
  const Node& view = kernel[part];
  return part == whole || (view.is(ops::kSlice) && view.operands[0] == whole && view.type == kernel[whole].type &&
                           view.setting("axis") + 1 == std::ssize(view.shape) && view.dim("from") == Dim(0));
}

std::optional<Offer> decline_tiles(const Case& c, const AttentionShape& a) {
  constexpr int kLargestHead = 576;
  if (a.op.type != DType::kF32) return Offer::decline("it sums in f32");
  if (a.op.word("precision") == "exact")
    return Offer::decline("it would round queries and weights to 16 bits", "leave out `precision = exact`");
  for (const auto which : {kK, kV}) {
    const DType type = c.kernel()[a.operand(which)].type;
    if (type != a.type && !is_block(type))
      return Offer::decline(strf("the {} are {}", which == kK ? "keys" : "values", name_of(type)),
                            "cast the keys and values both to f16 or both to bf16");
  }
  // The plain cores also hold the queries as f32.
  const int largest_whole = has_mma_for(c, a.type) ? kLargestWholeHead : 128;
  for (const auto which : {kK, kV}) {
    const int size = a.size_of(which);
    if (size == 0 || size % (a.largest_size() > largest_whole ? 64 : 16) != 0 || size > kLargestHead)
      return Offer::decline(strf("the head size is {}", c.kernel()[a.operand(which)].shape.back().text()),
                            strf("make the head size a number that 16 divides, up to {}, or that 64 divides, up to {}",
                                 largest_whole, kLargestHead));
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
  if (has(kWindow) && c.kernel()[operand(kWindow)].is(ops::kNumber)) {
    const int64_t window = std::min(c.kernel()[operand(kWindow)].integer, kMostAttentionRows);
    window_keys = op.flag("causal") ? window : 2 * window;
  }
  values_in_keys = starts_with(c.kernel(), operand(kK), operand(kV));
}

std::vector<AttentionOperand::Index> AttentionShape::caches() const {
  return values_in_keys ? std::vector{kK} : std::vector{kK, kV};
}

int AttentionShape::step_bytes(int keys) const {
  return layout(kK, keys).bytes() + (values_in_keys ? 0 : layout(kV, keys).bytes());
}

Expr AttentionShape::items(int rows) const {
  return (has(kStarts) ? Expr(queries) * share() / rows + batch + 2
                       : ceil_div(Expr(op.shape[1]) * share(), rows) * batch) *
         groups;
}

std::vector<Task> attention_tasks(const Case& c, const Step& step) {
  constexpr int kFewRows = 32;
  constexpr int kLongestFewRun = 128;
  constexpr int64_t kManyScores = 1 << 16;
  const AttentionShape a(c, step[0]);
  const bool large = c.bound(rows_of(a.op.shape) * a.capacity) >= kManyScores;
  if (c.choose("portable", 0) == 1 || decline_tiles(c, a))
    return {{.work = Work::kManyQueries, .calls = c, .large = large}};
  const auto [fits, rest] =
      c.by_size({rows_of(a.op.shape), rows_of(c.kernel()[a.operand(kK)].shape), a.capacity, a.batch * a.groups},
                kMostAttentionRows);
  // One query is few, however many heads share its keys.
  const Expr few_rows = max(a.share(), kFewRows);
  // A long run of one sequence's queries would read its keys again for each small tile, however many others are short.
  const Expr few = a.has(kStarts) ? both(at_most(Expr(a.queries) * a.share(), Expr(a.batch) * few_rows),
                                         at_most(a.queries, Expr(a.batch) + kLongestFewRun))
                                  : at_most(Expr(a.op.shape[1]) * a.share(), few_rows);
  return {{.work = Work::kOddAttention, .calls = rest},
          {.work = Work::kFewQueries, .calls = fits.where(few), .large = large},
          {.work = Work::kManyQueries, .calls = fits.where(negation(few)), .large = large}};
}

Offer offer_attention(const Case& c, const Step& step, void (*build)(const Case&, const AttentionShape&)) {
  const AttentionShape a(c, step[0]);
  if (std::optional<Offer> declined = decline_tiles(c, a)) return *declined;
  return {.when = has_room_for_attention(c, a),
          .build =
              [a, build](const Case& calls) {
                for (const Case& variant : calls.by_alignment({})) build(variant, a);
              },
          .why_not = "the card has too little shared memory for heads of this size"};
}

}  // namespace kgen
