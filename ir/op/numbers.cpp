#include "ir/op/numbers.h"

#include <algorithm>
#include <cmath>
#include <set>

namespace kgen {
namespace {

std::optional<int64_t> exact_result(std::string_view op, int64_t a, int64_t b) {
  int64_t result = 0;
  const auto unless = [&](bool overflows) { return overflows ? std::nullopt : std::optional(result); };
  if (op == "+") return unless(__builtin_add_overflow(a, b, &result));
  if (op == "-") return unless(__builtin_sub_overflow(a, b, &result));
  if (op == "*") return unless(__builtin_mul_overflow(a, b, &result));
  if (op == "/" && b == -1) return exact_result("-", 0, a);
  if (op == "/" && b != 0 && a % b == 0) return a / b;
  if (op == "%" && b > 0) return a % b;
  if (op == "&") return a & b;
  if (op == "|") return a | b;
  if (op == "^") return a ^ b;
  if (op == "~") return ~a;
  if (op == "<<" && b >= 0 && b < 63) return exact_result("*", a, int64_t{1} << b);
  if (op == ">>" && b >= 0 && b < 64) return a >> b;
  return std::nullopt;
}

std::optional<double> real_result(std::string_view op, double a, double b) {
  if (op == "+") return a + b;
  if (op == "-") return a - b;
  if (op == "*") return a * b;
  return op == "/" ? std::optional(a / b) : std::nullopt;
}

bool is_condition(const Node& node, size_t operand) {
  return node.op->operands[operand].meaning == Meaning::kCondition;
}

}  // namespace

Node cast_node(NodeId x, DType type) { return Node::call(ops::kCast, {x}, {{"type", static_cast<int64_t>(type)}}); }

std::optional<Node> fold_numbers(const Node& node, const std::vector<Node>& nodes) {
  const auto is_number = [&](NodeId id) { return id != kAbsent && nodes[id].is(ops::kNumber); };
  if (!node.is(Access::kPointwise) || !std::ranges::all_of(node.operands, is_number)) return std::nullopt;
  const Node& a = nodes[node.operands.front()];
  const Node& b = nodes[node.operands.back()];
  if (is_integer(a.type) && is_integer(b.type))
    if (const std::optional<int64_t> whole = exact_result(node.op->name, a.integer, b.integer))
      return Node::whole(*whole);
  const std::optional<double> real = real_result(node.op->name, a.real, b.real);
  if (!real) return std::nullopt;
  if (std::isnan(*real) || (std::isinf(*real) && std::isfinite(a.real) && std::isfinite(b.real)))
    throw RuleError("this number is not finite", "use a value within the range of f64, or inf");
  return Node::number(*real);
}

OfNumbers NumberExpressions::kind_of(const Node& node, const OpKernel& kernel) const {
  if (node.is_literal()) return is_integer(node.type) ? OfNumbers::kWhole : OfNumbers::kReal;
  OfNumbers kind = node.op->of_numbers;
  for (size_t i = 0; i < node.operands.size(); i++) {
    const NodeId operand = node.operands[i];
    // The expression is built again later on, when an inout parameter may have changed.
    if (operand == kAbsent || kernel.is_state(operand)) return OfNumbers::kTensor;
    if (is_condition(node, i) && !contains(operand)) continue;
    if (!contains(operand) || is_condition(node, i)) return OfNumbers::kTensor;
    if (kind == OfNumbers::kWhole) kind = kinds_[operand];
  }
  return kind;
}

void NumberExpressions::note(const Node& node, const OpKernel& kernel) { kinds_.push_back(kind_of(node, kernel)); }

DType NumberExpressions::type_met(const Node& node, size_t operand, const OpKernel& kernel) const {
  if (node.is(ops::kCast)) return is_integer(static_cast<DType>(node.setting("type"))) ? DType::kI64 : DType::kF64;
  if (node.op->operands[operand].is_index() || is_condition(node, operand)) return DType::kI64;
  const bool takes_integers = node.is(Access::kPointwise) || node.is(Access::kEffect) || node.is("concat");
  for (size_t i = 0; i < node.operands.size(); i++) {
    if (!node.has_operand(i) || contains(node.operands[i]) || is_condition(node, i)) continue;
    const DType type = compute_type(kernel[node.operands[i]].type);
    return is_integer(type) && !takes_integers ? DType::kF32 : type;
  }
  if (!node.is(Access::kPointwise) || node.op->of_numbers != OfNumbers::kTensor) return DType::kF32;
  // A comparison or a bit operation on such expressions alone is exact.
  return std::ranges::all_of(node.operands, [&](NodeId id) { return is_whole(id); }) ? DType::kI64 : DType::kF64;
}

void NumberExpressions::settle_operands(Node& node, const OpKernel& kernel, const Add& add) {
  if (kind_of(node, kernel) != OfNumbers::kTensor) return;
  const Node original = node;
  for (size_t i = 0; i < node.operands.size(); i++) {
    NodeId& operand = node.operands[i];
    if (operand == kAbsent || !contains(operand) || kernel[operand].is_literal()) continue;
    // The widest type of its class holds every step exactly, and only the result is narrowed.
    const DType met = type_met(original, i, kernel);
    const DType wide = is_integer(met) && is_whole(operand) ? DType::kI64 : DType::kF64;
    operand = rebuild(operand, wide, kernel, add);
    const bool compares = node.is(Access::kPointwise) && node.op->of_numbers == OfNumbers::kTensor;
    if (met != wide && is_integer(met) == is_integer(wide) && !(compares && is_integer(met)))
      operand = add(cast_node(operand, met));
  }
}

NodeId NumberExpressions::rebuild(NodeId root, DType type, const OpKernel& kernel, const Add& add) {
  // An expression may be a chain of thousands of statements, so this walks it without recursion.
  std::set<NodeId> missing;
  for (std::vector<NodeId> pending = {root}; !pending.empty();) {
    const NodeId id = pending.back();
    pending.pop_back();
    if (!contains(id) || rebuilt_.contains({id, type}) || !missing.insert(id).second) continue;
    pending.insert(pending.end(), kernel[id].operands.begin(), kernel[id].operands.end());
  }
  for (const NodeId id : missing) {
    Node copy = kernel[id];
    for (NodeId& operand : copy.operands)
      if (contains(operand)) operand = rebuilt_.at({operand, type});
    rebuilt_[{id, type}] = add(copy.is_literal() ? cast_node(id, type) : copy);
  }
  return rebuilt_.at({root, type});
}

}  // namespace kgen
