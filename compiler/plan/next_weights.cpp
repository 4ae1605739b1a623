#include "compiler/plan/next_weights.h"

#include <algorithm>

#include "compiler/plan/case.h"

namespace kgen {

NextWeights weights_after(Lowering& lowering, const Step& step) {
  const std::vector<Step>& steps = lowering.fusion.steps;
  const auto own = std::ranges::find(steps, step[0].root, [](const Step& other) { return other[0].root; });
  const auto next = std::find_if(own + 1, steps.end(), [&](const Step& other) {
    const std::vector<NodeId>& anchors = other[0].anchors;
    return !anchors.empty() && lowering.kernel[anchors[0]].is(Access::kContraction);
  });
  if (next == steps.end())
    return {.address = Expr::named(kNextName),
            .bytes = Expr::named(kNextBytesName),
            .experts = Expr::named(kNextExpertsName)};
  const Node& product = lowering.kernel[next->front().anchors[0]];
  if (!product.is(ops::kLinear)) return {};
  const NodeId id = product.operands[ProductOperand::kWeights];
  const bool has_experts = product.operands[ProductOperand::kExperts] != kAbsent;
  const Node& weights = lowering.kernel[id];
  // Only parameters have their places before their step is built.
  const bool is_const = lowering.storage.contains(id) && lowering.storage.at(id).is_const();
  if (!is_const || weights.shape.size() != (has_experts ? 3U : 2U) || !Case(lowering).dense_storage(id)) return {};
  return {.address = lowering.storage.at(id).address,
          .bytes = bytes_of(weights.type, weights.shape),
          .experts = has_experts ? Expr(weights.shape[0]) : 0};
}

}  // namespace kgen
