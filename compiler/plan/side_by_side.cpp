#include "compiler/plan/side_by_side.h"

#include <algorithm>
#include <utility>

#include "compiler/plan/routing.h"
#include "ir/op/passes/passes.h"

namespace kgen {
namespace {

/// How many steps a step may move up, which keeps fusion linear in the size of the kernel.
constexpr size_t kFarthest = 16;
/// A quarter of the SMs hold so many weights in shared memory before the previous launch ends.
constexpr int64_t kSlightBytes = 3'000'000;

bool is_one_topk(const OpKernel& kernel, const Step& step) {
  if (step[0].anchors.empty()) return false;
  const Node& anchor = kernel[step[0].anchors[0]];
  return is_short_topk(kernel, anchor) && rows_of(anchor.shape) == Dim(1);
}

bool is_plain_gemv(const OpKernel& kernel, const Step& step) {
  if (step[0].anchors.empty()) return false;
  const Node& anchor = kernel[step[0].anchors[0]];
  return anchor.is(ops::kLinear) && rows_of(anchor.shape) == Dim(1) && !anchor.has_operand(ProductOperand::kExperts);
}

bool are_independent(const OpKernel& kernel, const Fusion& fusion, const Step& a, const Step& b) {
  return std::ranges::none_of(a, [&](const Group& one) {
    return std::ranges::any_of(b, [&](const Group& other) { return conflict(kernel, fusion, one, other); });
  });
}

/// The caller may pass an input's buffer for an output, and only the order of the steps then keeps the two apart.
bool may_overwrite(const OpKernel& kernel, const Fusion& fusion, const Step& writer, const Step& reader) {
  for (size_t i = 0; i < kernel.bindings.size(); i++) {
    if (std::ranges::count(writer, kernel.bindings[i], &Group::root) == 0) continue;
    for (const uint32_t input : kernel.signature.parameters[i].may_alias)
      for (const Group& group : reader)
        if (std::ranges::count(reads_of(kernel, fusion, group), kernel.bindings[input], &Read::node) > 0) return true;
  }
  return false;
}

/// Whether the two may run at the same time, and gain from it.
bool can_share_launch(const OpKernel& kernel, const Fusion& fusion, const Step& a, const Step& b) {
  const bool gains =
      (is_slight(kernel, a) && is_plain_gemv(kernel, b)) || (is_slight(kernel, b) && is_plain_gemv(kernel, a));
  return gains && are_independent(kernel, fusion, a, b) && !may_overwrite(kernel, fusion, a, b) &&
         !may_overwrite(kernel, fusion, b, a);
}

}  // namespace

bool is_slight(const OpKernel& kernel, const Step& step) {
  if (!is_plain_gemv(kernel, step)) return is_one_topk(kernel, step);
  int64_t bytes = 0;
  for (const Group& group : step) {
    for (const NodeId anchor : group.anchors) {
      const Node& weights = kernel.operand(anchor, ProductOperand::kWeights);
      const int64_t elements = upper_bound(product(weights.shape), kernel.signature.symbols);
      // Block weights take longer to decode than to read, and so need all of the SMs.
      if (is_block(weights.type) || elements > kSlightBytes) return false;
      bytes += elements * info(weights.type).bytes;
    }
  }
  return bytes <= kSlightBytes;
}

size_t steps_in_launch(const OpKernel& kernel, const Fusion& fusion, size_t first) {
  const std::vector<Step>& steps = fusion.steps;
  return first + 1 < steps.size() && can_share_launch(kernel, fusion, steps[first], steps[first + 1]) ? 2 : 1;
}

void pair_steps(const OpKernel& kernel, Fusion& fusion) {
  const auto end = fusion.steps.end();
  for (auto step = fusion.steps.begin(); step != end; ++step) {
    for (auto later = step + 1; later != end && std::cmp_less_equal(later - step, kFarthest); ++later) {
      const auto lets_pass = [&](const Step& between) { return are_independent(kernel, fusion, between, *later); };
      if (!can_share_launch(kernel, fusion, *step, *later) || !std::all_of(step + 1, later, lets_pass)) continue;
      ++step;
      std::rotate(step, later, later + 1);
      break;
    }
  }
}

}  // namespace kgen
