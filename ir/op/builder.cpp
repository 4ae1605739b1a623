#include "ir/op/builder.h"

#include <algorithm>
#include <cmath>

#include "ir/op/typing.h"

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
    if (kernel.nodes[id].written() != kAbsent) live[id] = true;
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

std::string attribute_text(const Attribute& attribute) {
  if (const auto* number = std::get_if<int64_t>(&attribute)) return strf("{}", *number);
  if (const auto* dim = std::get_if<Dim>(&attribute)) return dim->text();
  const auto* shape = std::get_if<Shape>(&attribute);
  return shape ? shape_text(*shape) : "";
}

}  // namespace

OpBuilder::OpBuilder(Signature signature, std::string source, bool expands)
    : kernel_{.signature = std::move(signature), .source = std::move(source)}, expands_(expands) {
  while (kernel_.bindings.size() < kernel_.signature.parameters.size()) bind_next_parameter();
}

void OpBuilder::bind_next_parameter() {
  const Parameter& p = kernel_.signature.parameters[kernel_.bindings.size()];
  check_tensor(p.type, p.shape, kernel_.signature);
  Node node = Node::call(ops::kParameter);
  node.type = p.type;
  node.shape = p.shape;
  node.integer = std::ssize(kernel_.bindings);
  kernel_.bindings.push_back(p.role == Parameter::kOutput ? kAbsent : append(node));
}

NodeId OpBuilder::add_parameter(Parameter parameter) {
  kernel_.signature.parameters.push_back(std::move(parameter));
  bind_next_parameter();
  return kernel_.bindings.back();
}

NodeId OpBuilder::extent(const Dim& dim) {
  if (dim.is_fixed()) return integer(dim.number);
  Node node = Node::call(ops::kExtent, {}, {{"dim", dim}});
  node.type = DType::kI64;
  return add(node);
}

void OpBuilder::type(Node& node) {
  if (const std::optional<Node> number = fold_numbers(node, kernel_.nodes)) node = *number;
  numbers_.settle_operands(node, kernel_, [&](Node part) { return add(std::move(part)); });
  infer(node, kernel_, kernel_.signature);
}

NodeId OpBuilder::rewritten(const Node& node) {
  try {
    const NodeId simpler = node.op->simplify ? node.op->simplify(*this, node) : kAbsent;
    return simpler == kAbsent && expands_ && node.op->expand ? node.op->expand(*this, node) : simpler;
  } catch (RuleError& rule) {
    rule.operand = -1;  // It counts the operands of another op.
    throw;
  }
}

/// Equal for nodes that must have equal values. What reads an inout parameter depends on the last effect on it.
std::string OpBuilder::identity_of(const Node& node) const {
  std::vector<std::string> parts;
  for (const NodeId operand : node.operands) {
    const bool reads = operand != kAbsent && !node.is(Access::kView);
    const auto effect = last_effect_.find(reads ? kernel_.viewed(operand) : kAbsent);
    parts.push_back(strf("{}:{}", operand, effect == last_effect_.end() ? kAbsent : effect->second));
  }
  if (node.is(ops::kAdd) || node.is(ops::kMultiply)) std::ranges::sort(parts);
  for (const Attribute& attribute : node.attributes) parts.push_back(attribute_text(attribute));
  return strf("{} {} {} {} {} {}", node.op->name, node.result, name_of(node.type), node.real, node.integer,
              join(parts, ";"));
}

NodeId OpBuilder::add(Node node) {
  type(node);
  if (const NodeId other = rewritten(node); other != kAbsent) return other;
  const NodeId written = node.written();
  if (written == kAbsent) {
    const std::string identity = identity_of(node);
    const auto found = known_.find(identity);
    return found != known_.end() ? found->second : known_[identity] = append(std::move(node));
  }
  // An op reads before it writes, so what else it takes from its own target is copied first.
  const NodeId target = kernel_.viewed(written);
  const NodeId* const destination = &*std::ranges::find(node.operands, written);
  for (NodeId& operand : node.operands)
    if (&operand != destination && operand != kAbsent && kernel_.viewed(operand) == target)
      operand = cast(operand, kernel_[operand].type);
  return last_effect_[target] = append(std::move(node));
}

NodeId OpBuilder::append(Node node) {
  // One op of the source may expand to ten.
  if (kernel_.nodes.size() >= kMaxNodes * (expands_ ? 16 : 1))
    throw RuleError(strf("the kernel has more than the limit of {} values", kMaxNodes),
                    "split it into several kernels");
  node.line = line_;
  numbers_.note(node, kernel_);
  kernel_.nodes.push_back(std::move(node));
  return static_cast<NodeId>(kernel_.nodes.size() - 1);
}

void OpBuilder::assign(size_t output, NodeId value) {
  const Parameter p = kernel_.signature.parameters[output];
  const Shape shape = kernel_[value].shape;
  if (without_ones(shape) != without_ones(p.shape))
    throw RuleError(
        strf("'{}' is declared {}, but this value has the shape {}", p.name, p.type_text(), shape_text(shape)),
        product(shape) == product(p.shape) ? strf("reshape it to {}", shape_text(p.shape))
                                           : strf("declare it {}{}", name_of(p.type), shape_text(shape)));
  if (shape != p.shape) value = reshape(value, p.shape);
  const auto is_taken = [&](NodeId id) { return std::ranges::count(kernel_.bindings, id) > 0; };
  // An output needs a node of its own that computes it, so views, leaves and other outputs are copied.
  const Node& node = kernel_[value];
  if (node.type != p.type || node.is(Access::kLeaf) || node.is(Access::kView) || is_taken(value) ||
      numbers_.contains(value))
    value = cast(value, p.type);
  if (is_taken(value)) value = append(kernel_[value]);
  kernel_.bindings[output] = value;
}

OpKernel OpBuilder::finish() {
  drop_dead_nodes(kernel_);
  verify(kernel_);
  return std::move(kernel_);
}

}  // namespace kgen
