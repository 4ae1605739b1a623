#include "compiler/plan/routing.h"

#include <algorithm>
#include <set>

#include "ir/thread/thread.h"

namespace kgen {
namespace {

/// How many steps a group may move, which keeps fusion linear in the size of the kernel.
constexpr size_t kFarthest = 16;

bool is_around(const OpKernel& kernel, const Step& step, Access access) {
  return step.size() == 1 && !step[0].anchors.empty() && kernel[step[0].anchors[0]].is(access);
}

bool conflicts_with(const OpKernel& kernel, const Fusion& fusion, const Group& group, const Step& step) {
  return std::ranges::any_of(step, [&](const Group& other) { return conflict(kernel, fusion, group, other); });
}

/// Whether `rows` reduces rows like those of `ids`, and each of its elements needs only the id at its own place.
bool follows_ids(const OpKernel& kernel, const Fusion& fusion, const Group& rows, NodeId ids) {
  const Shape& shape = kernel[ids].shape;
  const Shape& reduced = kernel.operand(rows.anchors[0], 0).shape;
  if (reduced.back() != shape.back() || rows_of(reduced) != rows_of(shape) ||
      product(kernel[rows.root].shape) != product(shape))
    return false;
  std::set<NodeId> from_ids = {ids};
  for (const NodeId id : members_of(kernel, fusion, rows)) {
    const Node& node = kernel[id];
    for (size_t i = 0; i < node.operands.size() && !node.is(Access::kReduction); i++) {
      if (!from_ids.contains(node.operands[i])) continue;
      const bool gathers = (node.is("take_along_axis") || node.is("embed")) && i == 1;
      if (product(node.shape) != product(shape) || !(gathers || is_pointwise(node, kernel.operand(id, i))))
        return false;
      from_ids.insert(id);
    }
  }
  return from_ids.size() > 1;
}

/// The value that a group sums over its last axis but one, if it is that sum and an epilogue.
NodeId summed_by(const OpKernel& kernel, const Group& rows) {
  const Node& sum = kernel[rows.anchors[0]];
  const Node& moved = kernel[sum.operands[0]];
  if (rows.anchors.size() > 1 || !sum.is(ops::kSum) || !moved.is(ops::kTranspose) || moved.shape.size() < 2 ||
      product(kernel[rows.root].shape) != product(sum.shape))
    return kAbsent;
  Shape axes = moved.list("axes");
  std::swap(axes[axes.size() - 2], axes.back());
  return std::ranges::is_sorted(axes, {}, &Dim::number) ? moved.operands[0] : kAbsent;
}

std::vector<int> count_uses(const OpKernel& kernel) {
  std::vector<int> uses(kernel.nodes.size());
  for (const NodeId id : kernel.bindings) uses[id]++;
  for (const Node& node : kernel.nodes)
    for (const NodeId operand : node.operands)
      if (operand != kAbsent) uses[operand]++;
  return uses;
}

bool has_experts(const OpKernel& kernel, const Group& group) {
  return !group.anchors.empty() && kernel[group.anchors[0]].is(ops::kLinear) &&
         kernel[group.anchors[0]].has_operand(ProductOperand::kExperts);
}

}  // namespace

bool is_short_topk(const OpKernel& kernel, const Node& node) {
  constexpr int64_t kMostFinalists = 256;
  if (!node.is("topk") || !node.shape.back().is_fixed()) return false;
  const Node& source = kernel[node.operands[0]];
  const int64_t columns = upper_bound(source.shape.back(), kernel.signature.symbols);
  const int64_t taken = node.shape.back().number;
  return info(source.type).bytes <= 4 && columns <= kMaxBlockThreads && taken >= 1 && taken <= kWarpSize &&
         ceil_div(columns, kWarpSize) * taken <= kMostFinalists;
}

void join_chosen(const OpKernel& kernel, Fusion& fusion) {
  std::vector<Step>& steps = fusion.steps;
  for (size_t i = 0; i < steps.size(); i++) {
    if (!is_around(kernel, steps[i], Access::kReduction)) continue;
    const Group rows = steps[i][0];
    for (size_t to = i; to-- > 0 && i - to <= kFarthest;) {
      if (!conflicts_with(kernel, fusion, rows, steps[to])) continue;
      const NodeId ids = steps[to][0].root;
      if (steps[to].size() == 1 && is_short_topk(kernel, kernel[ids]) && follows_ids(kernel, fusion, rows, ids)) {
        steps[to].push_back(rows);
        steps.erase(steps.begin() + static_cast<ptrdiff_t>(i));
        i--;
      }
      break;
    }
  }
}

/// The products move down to the sum, since its epilogue may read what the steps between them write.
void sum_in_products(const OpKernel& kernel, Fusion& fusion, const std::function<bool(const Step&)>& takes) {
  const std::vector<int> uses = count_uses(kernel);
  std::vector<Step>& steps = fusion.steps;
  for (size_t i = 0; i < steps.size(); i++) {
    if (!is_around(kernel, steps[i], Access::kReduction)) continue;
    const Group rows = steps[i][0];
    const NodeId terms = summed_by(kernel, rows);
    if (terms == kAbsent || uses[terms] > 1 || uses[kernel[rows.anchors[0]].operands[0]] > 1) continue;
    size_t from = i;
    while (from > 0 && i - from < kFarthest && steps[from][0].root != terms) from--;
    const Group products = steps[from][0];
    if (products.root != terms || steps[from].size() > 1 || !has_experts(kernel, products) ||
        products.needs != Reach::kElement || kernel[products.anchors[0]].shape != kernel[terms].shape)
      continue;
    const auto blocks = [&](const Step& step) { return conflicts_with(kernel, fusion, products, step); };
    if (std::ranges::any_of(std::span(steps).subspan(from + 1, i - from - 1), blocks)) continue;

    const Step joined = {{.root = rows.root, .anchors = products.anchors, .needs = Reach::kPair}};
    fusion.stored[terms] = false;
    if (!takes(joined)) {
      fusion.stored[terms] = true;
      continue;
    }
    steps[i] = joined;
    steps.erase(steps.begin() + static_cast<ptrdiff_t>(from));
    i--;
  }
}

std::optional<SumOfExperts> sum_of_experts(const OpKernel& kernel, const Fusion& fusion, const Group& group) {
  if (!has_experts(kernel, group) || group.needs == Reach::kElement) return std::nullopt;
  // A sum that does not come after the products is a statistic of their input.
  std::set<NodeId> after = {group.anchors[0]};
  for (const NodeId id : members_of(kernel, fusion, group)) {
    const Node& node = kernel[id];
    if (std::ranges::none_of(node.operands, [&](NodeId operand) { return after.contains(operand); })) continue;
    if (node.is(ops::kSum)) return SumOfExperts{.sum = id, .terms = kernel.operand(id, 0).operands[0]};
    after.insert(id);
  }
  return std::nullopt;
}

}  // namespace kgen
