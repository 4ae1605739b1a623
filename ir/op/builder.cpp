#include "ir/op/builder.h"

#include <algorithm>
#include <cmath>

#include "ir/op/rules.h"

namespace kgen {
namespace {

Shape without_ones(Shape shape) {
  std::erase(shape, Dim(1));
  return shape;
}

void drop_dead_nodes(OpKernel& kernel) {
  std::vector<bool> live(kernel.nodes.size());
  for (const NodeId id : kernel.bindings)
    if (id != kAbsent) live[id] = true;
  for (size_t id = live.size(); id-- > 0;) {
    if (kernel.nodes[id].op == Op::kStore) live[id] = true;
    for (const NodeId operand : kernel.nodes[id].operands)
      if (live[id] && operand != kAbsent) live[operand] = true;
  }
  std::vector<NodeId> moved(live.size(), kAbsent);
  std::vector<Node> kept;
  const auto renumber = [&](NodeId& id) { id = id == kAbsent ? id : moved[id]; };
  for (size_t id = 0; id < live.size(); id++) {
    if (!live[id]) continue;
    moved[id] = static_cast<NodeId>(kept.size());
    std::ranges::for_each(kept.emplace_back(std::move(kernel.nodes[id])).operands, renumber);
  }
  std::ranges::for_each(kernel.bindings, renumber);
  kernel.nodes = std::move(kept);
}

/// An output may be the buffer of a dense input of its own type that reaches it element for element.
std::vector<uint32_t> aliases_of(const OpKernel& kernel, NodeId output) {
  std::vector<uint32_t> inputs;
  std::vector<bool> reached(output + 1);
  reached[output] = true;
  for (NodeId id = output; id >= 0; id--) {
    const Node& node = kernel[id];
    if (!reached[id] || product(node.shape) != product(kernel[output].shape)) continue;
    if (info(node.op).kind == OpInfo::kElementwise || node.op == Op::kReshape)
      for (const NodeId operand : node.operands) reached[operand] = true;
    if (node.op != Op::kParameter) continue;
    const Parameter& p = kernel.signature.parameters[node.integer];
    if (p.role == Parameter::kInput && !p.scalar && !p.strided && p.type == kernel[output].type)
      inputs.insert(inputs.begin(), static_cast<uint32_t>(node.integer));
  }
  return inputs;
}

}  // namespace

OpBuilder::OpBuilder(Signature signature) {
  kernel_.signature = std::move(signature);
  for (const Parameter& p : kernel_.signature.parameters) {
    check_tensor(p.type, p.shape, kernel_.signature);
    const int64_t index = std::ssize(kernel_.bindings);
    kernel_.bindings.push_back(p.role == Parameter::kOutput
                                   ? kAbsent
                                   : add({.op = Op::kParameter, .type = p.type, .shape = p.shape, .integer = index}));
  }
}

NodeId OpBuilder::extent(const Dim& dim) {
  return dim.is_fixed() ? integer(dim.factor) : add({.op = Op::kExtent, .type = DType::kI64, .from = dim});
}

NodeId OpBuilder::add(Node node) {
  if (kernel_.nodes.size() >= kMaxNodes)
    throw RuleError(strf("the kernel has more than the limit of {} values", kMaxNodes),
                    "split it into several kernels");
  node.operands.resize(info(node.op).operands.size(), kAbsent);
  if (const std::optional<Node> number = fold_numbers(node, kernel_.nodes)) node = *number;
  if (node.op == Op::kNumber && !std::isfinite(node.real))
    throw RuleError("this number is not finite", "use a value within the range of f64");
  numbers_.settle_operands(node, kernel_.nodes, [&](Node part) { return add(std::move(part)); });
  infer(node, kernel_.nodes, kernel_.signature);
  // A store reads before it writes, so what it takes from its own cache is copied first.
  for (size_t i = 1; node.op == Op::kStore && i < node.operands.size(); i++)
    if (kernel_.viewed(node.operands[i]) == kernel_.viewed(node.operands[0]))
      node.operands[i] = cast(node.operands[i], kernel_[node.operands[i]].type);
  numbers_.note(node);
  kernel_.nodes.push_back(std::move(node));
  return static_cast<NodeId>(kernel_.nodes.size() - 1);
}

void OpBuilder::assign(size_t output, NodeId value) {
  const Parameter p = kernel_.signature.parameters[output];
  const Shape shape = kernel_[value].shape;
  if (kernel_[value].op == Op::kStore) throw RuleError("store gives no value", "write it as a statement of its own");
  if (without_ones(shape) != without_ones(p.shape))
    throw RuleError(
        strf("'{}' is declared {}, but this value has the shape {}", p.name, p.type_text(), shape_text(shape)),
        product(shape) == product(p.shape) ? strf("reshape it to {}", shape_text(p.shape))
                                           : strf("declare it {}{}", name_of(p.type), shape_text(shape)));
  if (shape != p.shape) value = reshape(value, p.shape);
  // An output needs a node of its own that computes it, so views, leaves and other outputs are copied.
  const OpInfo::Kind kind = info(kernel_[value].op).kind;
  const bool taken = std::ranges::count(kernel_.bindings, value) > 0;
  if (kernel_[value].type != p.type || kind == OpInfo::kLeaf || kind == OpInfo::kView || taken ||
      numbers_.contains(value))
    value = cast(value, p.type);
  kernel_.bindings[output] = value;
}

OpKernel OpBuilder::finish() {
  drop_dead_nodes(kernel_);
  verify(kernel_);
  for (size_t i = 0; i < kernel_.bindings.size(); i++) {
    Parameter& p = kernel_.signature.parameters[i];
    if (p.role == Parameter::kOutput && !p.strided) p.may_alias = aliases_of(kernel_, kernel_.bindings[i]);
  }
  return std::move(kernel_);
}

}  // namespace kgen
