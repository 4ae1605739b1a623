#include "ir/op/passes/passes.h"

namespace kgen {
namespace {

/// An output may be the buffer of a dense input of its own type that reaches it element for element.
std::vector<uint32_t> aliases_of(const OpKernel& kernel, NodeId output) {
  std::vector<uint32_t> inputs;
  std::vector<bool> reached(output + 1);
  reached[output] = true;
  for (NodeId id = output; id >= 0; id--) {
    const Node& node = kernel[id];
    if (!reached[id] || product(node.shape) != product(kernel[output].shape)) continue;
    if (node.is(Access::kPointwise) || node.is(ops::kReshape))
      for (const NodeId operand : node.operands) reached[operand] = true;
    if (!node.is(ops::kParameter)) continue;
    const Parameter& p = kernel.signature.parameters[node.integer];
    if (p.role == Parameter::kInput && !p.scalar && !p.strided && p.type == kernel[output].type)
      inputs.insert(inputs.begin(), static_cast<uint32_t>(node.integer));
  }
  return inputs;
}

}  // namespace

void mark_aliases(OpKernel& kernel) {
  for (size_t i = 0; i < kernel.bindings.size(); i++) {
    Parameter& p = kernel.signature.parameters[i];
    if (p.role == Parameter::kOutput && !p.strided) p.may_alias = aliases_of(kernel, kernel.bindings[i]);
  }
}

}  // namespace kgen
