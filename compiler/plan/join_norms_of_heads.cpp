// Gives a delta rule the reductions over each head of its result, such as those of the norm that follows it.
//
// With one token for each sequence, a block computes a whole head, so they need no launch of their own.
#include <algorithm>

#include "compiler/plan/fusion.h"

namespace kgen {
namespace {

bool is_led_by(const OpKernel& kernel, const Step& step, Access access) {
  return !step[0].anchors.empty() && kernel[step[0].anchors[0]].is(access);
}

bool can_join(const OpKernel& kernel, const Fusion& fusion, const Group& rule, const Group& rows) {
  const Node& op = kernel[rule.anchors[0]];
  if (!op.is(ops::kDeltaRule) || op.has_operand(DeltaOperand::kStarts) || rule.anchors.size() > 1) return false;
  const Shape& reduced = kernel.operand(rows.anchors[0], 0).shape;
  if (reduced.back() != op.shape.back() || product(reduced) != product(op.shape) ||
      product(kernel[rows.root].shape) != product(op.shape))
    return false;
  if (std::ranges::count(kernel.bindings, rule.root) > 0) return false;
  for (const Step& step : fusion.steps) {
    for (const Group& group : step) {
      const bool joins = group.root == rows.root;
      for (const Read& read : reads_of(kernel, fusion, group)) {
        if (read.node == rule.root && !(joins && read.in_place)) return false;
        if (read.node == state_of(kernel, rule) && joins) return false;
      }
    }
  }
  return std::ranges::count(reads_of(kernel, fusion, rows), rule.root, &Read::node) > 0;
}

}  // namespace

void join_norms_of_heads(const OpKernel& kernel, Fusion& fusion) {
  std::vector<Step>& steps = fusion.steps;
  for (size_t i = 0; i + 1 < steps.size(); i++) {
    if (!is_led_by(kernel, steps[i], Access::kRecurrence) || !is_led_by(kernel, steps[i + 1], Access::kReduction))
      continue;
    Group& rule = steps[i][0];
    const Group& rows = steps[i + 1][0];
    if (!can_join(kernel, fusion, rule, rows)) continue;
    fusion.stored[rule.root] = false;
    rule.root = rows.root;
    rule.anchors.insert(rule.anchors.end(), rows.anchors.begin(), rows.anchors.end());
    steps.erase(steps.begin() + static_cast<ptrdiff_t>(i) + 1);
  }
}

}  // namespace kgen
