#include "ir/op/builder.h"
#include "ir/op/passes/passes.h"

namespace kgen {

OpKernel decompose(const OpKernel& kernel, const std::vector<std::optional<DType>>& narrow) {
  std::map<NodeId, size_t> outputs;
  for (size_t i = 0; i < kernel.bindings.size(); i++)
    if (kernel.signature.parameters[i].role == Parameter::kOutput) outputs[kernel.bindings[i]] = i;

  OpBuilder builder(kernel.signature, kernel.source, true);
  std::vector<NodeId> exact(kernel.nodes.size());
  std::vector<NodeId> rounded(kernel.nodes.size());
  const auto add_with = [&](Node node, const std::vector<NodeId>& values) {
    for (NodeId& operand : node.operands)
      if (operand != kAbsent) operand = values[operand];
    return node.is(ops::kParameter) ? builder.parameter(node.integer) : builder.add(std::move(node));
  };
  for (NodeId id = 0; id < std::ssize(kernel.nodes); id++) {
    const Node& node = kernel[id];
    builder.set_line(node.line);
    // All users of a rounded value share it, so that it is stored once and in half the bytes. Only those that ask for
    // exactness, and the views on the way to them, keep the value as it was.
    const bool has_precision = node.is(Access::kContraction) || node.is(Access::kAttention);
    const bool keeps = node.is(Access::kView) || (has_precision && node.word("precision") == "exact");
    exact[id] = add_with(node, keeps ? exact : rounded);
    if (const auto output = outputs.find(id); output != outputs.end()) {
      builder.assign(output->second, exact[id]);
      exact[id] = builder.parameter(output->second);
    }
    rounded[id] = node.is(Access::kView) ? add_with(node, rounded) : exact[id];
    if (const std::optional<DType> type = narrow[id]) rounded[id] = builder.cast(exact[id], *type);
  }
  return builder.finish();
}

}  // namespace kgen
