#include "ir/reference/constants.h"

#include "ir/reference/ops.h"

namespace kgen {

std::optional<double> constant_of(const OpKernel& kernel, NodeId id) {
  // An expression may be a chain of thousands of statements, so this walks it without recursion.
  std::map<NodeId, HostTensor> values;
  for (std::vector<NodeId> pending = {id}; !pending.empty();) {
    const NodeId next = pending.back();
    pending.pop_back();
    const Node& node = kernel[next];
    if (!node.is(ops::kNumber) && !node.is(Access::kPointwise)) return std::nullopt;
    if (values.try_emplace(next).second) pending.insert(pending.end(), node.operands.begin(), node.operands.end());
  }
  static const reference::Ops kOps = reference::elementwise_ops();
  for (auto& [next, value] : values) {
    const Node& node = kernel[next];
    reference::Call call{.node = node};
    for (const NodeId operand : node.operands) call.in.push_back(&values.at(operand));
    if (!node.is(ops::kNumber)) {
      value = kOps.at(node.op->name)(call);
    } else if (is_integer(node.type)) {
      value = call.result(std::span(&node.integer, 1));
    } else {
      value = call.result(std::span(&node.real, 1));
    }
  }
  return decode(values.at(id))[0];
}

}  // namespace kgen
