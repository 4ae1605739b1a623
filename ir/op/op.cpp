#include "ir/op/op.h"

#include <algorithm>

namespace kgen {
namespace {

size_t attribute_index(const OpDef& op, std::string_view name) {
  const auto found = std::ranges::find(op.attributes, name, &AttributeDef::name);
  if (found == op.attributes.end()) bug(strf("{} has no attribute '{}'", op.name, name));
  return found - op.attributes.begin();
}

}  // namespace

Node Node::call(std::string_view name, std::vector<NodeId> operands, const NamedAttributes& attributes) {
  Node node{.op = find_op(name), .operands = std::move(operands)};
  if (!node.op) bug(strf("there is no op '{}'", name));
  node.operands.resize(node.op->operands.size(), kAbsent);
  node.attributes.resize(node.op->attributes.size());
  for (size_t i = 0; i < node.attributes.size(); i++)
    if (const std::optional<int64_t> fallback = node.op->attributes[i].fallback) node.attributes[i] = *fallback;
  for (const auto& [key, value] : attributes) node.attribute(key) = value;
  return node;
}

Node Node::number(double value) {
  Node node = call(ops::kNumber);
  node.type = DType::kF64;
  node.real = value;
  return node;
}

Node Node::whole(int64_t value) {
  Node node = number(static_cast<double>(value));
  node.type = DType::kI64;
  node.integer = value;
  return node;
}

NodeId Node::operand(std::string_view name) const {
  const auto found = std::ranges::find(op->operands, name, &OperandDef::name);
  if (found == op->operands.end()) bug(strf("{} has no operand '{}'", op->name, name));
  return operands[found - op->operands.begin()];
}

NodeId Node::written() const {
  if (is(Access::kRecurrence)) return operand("state");
  return is(Access::kEffect) ? operands[0] : kAbsent;
}

Attribute& Node::attribute(std::string_view name) { return attributes[attribute_index(*op, name)]; }

const Attribute& Node::attribute(std::string_view name) const { return attributes[attribute_index(*op, name)]; }

std::string_view Node::word(std::string_view name) const {
  return has(name) ? op->attributes[attribute_index(*op, name)].words[setting(name)] : "";
}

NodeId OpKernel::viewed(NodeId id) const {
  while (nodes[id].is(Access::kView)) id = nodes[id].operands[0];
  return id;
}

bool OpKernel::is_state(NodeId id) const {
  const Node& base = nodes[viewed(id)];
  return base.is(ops::kParameter) && signature.parameters[base.integer].role == Parameter::kInout;
}

}  // namespace kgen
