#include <algorithm>

#include "ir/op/typing.h"

namespace kgen {

void verify(const OpKernel& kernel) {
  const auto broken = [&](const std::string& what) {
    throw RuleError(strf("kernel '{}' is malformed: {}", kernel.signature.name, what), "build it with OpBuilder");
  };
  Signature signature = kernel.signature;
  for (NodeId id = 0; id < std::ssize(kernel.nodes); id++) {
    Node node = kernel[id];
    if (node.operands.size() != node.op->operands.size() || node.attributes.size() != node.op->attributes.size() ||
        node.result >= node.op->results.size())
      broken(strf("value {} does not have the form of its op", id));
    if (std::ranges::any_of(node.operands, [&](NodeId operand) { return operand < kAbsent || operand >= id; }))
      broken(strf("value {} uses a value before its definition", id));
    infer(node, kernel, signature);
    if (node.type != kernel[id].type || node.shape != kernel[id].shape)
      broken(strf("the type of value {} does not follow from its operands", id));
  }
  if (signature != kernel.signature) broken("its signature lacks a condition that its ops need");
  if (kernel.bindings.size() != signature.parameters.size()) broken("not every parameter has a value");
  for (size_t i = 0; i < kernel.bindings.size(); i++) {
    const Parameter& p = signature.parameters[i];
    const NodeId id = kernel.bindings[i];
    if (id == kAbsent)
      throw RuleError(strf("the output '{}' is never assigned", p.name), strf("add a line `{} = ...`", p.name), {},
                      static_cast<int>(i));
    if (id >= std::ssize(kernel.nodes) || kernel[id].type != p.type || kernel[id].shape != p.shape)
      broken(strf("'{}' does not have its declared type", p.name));
  }
}

}  // namespace kgen
