#include "ir/op/numbers.h"

#include <algorithm>
#include <set>

namespace kgen {
namespace {

bool is_arithmetic(Op op) { return op == Op::kAdd || op == Op::kSub || op == Op::kMul || op == Op::kDiv; }

std::optional<int64_t> exact_result(Op op, int64_t a, int64_t b) {
  int64_t result = 0;
  bool inexact = false;
  switch (op) {
    case Op::kAdd: inexact = __builtin_add_overflow(a, b, &result); break;
    case Op::kSub: inexact = __builtin_sub_overflow(a, b, &result); break;
    case Op::kMul: inexact = __builtin_mul_overflow(a, b, &result); break;
    default:
      if (b == -1) return exact_result(Op::kSub, 0, a);
      inexact = b == 0 || a % b != 0;
      result = inexact ? 0 : a / b;
  }
  return inexact ? std::nullopt : std::optional(result);
}

double real_result(Op op, double a, double b) {
  switch (op) {
    case Op::kAdd: return a + b;
    case Op::kSub: return a - b;
    case Op::kMul: return a * b;
    default: return a / b;
  }
}

}  // namespace

std::optional<Node> fold_numbers(const Node& node, const std::vector<Node>& nodes) {
  if (!is_arithmetic(node.op)) return std::nullopt;
  const auto is_number = [&](NodeId id) { return id != kAbsent && nodes[id].op == Op::kNumber; };
  if (!std::ranges::all_of(node.operands, is_number)) return std::nullopt;
  const Node& a = nodes[node.operands[0]];
  const Node& b = nodes[node.operands[1]];
  if (is_integer(a.type) && is_integer(b.type))
    if (const std::optional<int64_t> whole = exact_result(node.op, a.integer, b.integer)) return Node::whole(*whole);
  return Node::number(real_result(node.op, a.real, b.real));
}

NumberExpressions::Kind NumberExpressions::kind_of(const Node& node) const {
  if (node.is_literal()) return is_integer(node.type) ? kWhole : kReal;
  if (!is_arithmetic(node.op) && node.op != Op::kRelu && info(node.op).kind != OpInfo::kView) return kTyped;
  // A quotient is real, so that 1 / N scales a float.
  Kind kind = node.op == Op::kDiv ? kReal : kWhole;
  for (const NodeId operand : node.operands) kind = std::min(kind, operand == kAbsent ? kTyped : kinds_[operand]);
  return kind;
}

void NumberExpressions::note(const Node& node) { kinds_.push_back(kind_of(node)); }

DType NumberExpressions::type_met(const Node& node, size_t operand, const std::vector<Node>& nodes) const {
  if (node.op == Op::kCast) return is_integer(node.type) ? DType::kI64 : DType::kF64;
  if (node.op == Op::kAttention && operand == AttentionOperand::kWindow) return DType::kI64;
  const auto typed = std::ranges::find_if(node.operands, [&](NodeId id) { return id != kAbsent && !contains(id); });
  if (typed == node.operands.end()) return DType::kF32;
  const DType type = compute_type(nodes[*typed].type);
  const bool takes_integers = is_arithmetic(node.op) || node.op == Op::kStore;
  return is_integer(type) && !takes_integers ? DType::kF32 : type;
}

void NumberExpressions::settle_operands(Node& node, const std::vector<Node>& nodes, const Add& add) {
  if (kind_of(node) != kTyped) return;
  const Node original = node;
  for (size_t i = 0; i < node.operands.size(); i++) {
    NodeId& operand = node.operands[i];
    if (operand == kAbsent || !contains(operand) || nodes[operand].is_literal()) continue;
    // The widest type of its class holds every step exactly, and only the result is narrowed.
    const DType met = type_met(original, i, nodes);
    const DType wide = is_integer(met) && kinds_[operand] == kWhole ? DType::kI64 : DType::kF64;
    operand = rebuild(operand, wide, nodes, add);
    if (met != wide && is_integer(met) == is_integer(wide))
      operand = add({.op = Op::kCast, .operands = {operand}, .type = met});
  }
}

NodeId NumberExpressions::rebuild(NodeId root, DType type, const std::vector<Node>& nodes, const Add& add) {
  // An expression may be a chain of thousands of statements, so this walks it without recursion.
  std::set<NodeId> missing;
  for (std::vector<NodeId> pending = {root}; !pending.empty();) {
    const NodeId id = pending.back();
    pending.pop_back();
    if (rebuilt_.contains({id, type}) || !missing.insert(id).second) continue;
    pending.insert(pending.end(), nodes[id].operands.begin(), nodes[id].operands.end());
  }
  for (const NodeId id : missing) {
    Node copy = nodes[id];
    for (NodeId& operand : copy.operands) operand = rebuilt_.at({operand, type});
    rebuilt_[{id, type}] = add(copy.is_literal() ? Node{.op = Op::kCast, .operands = {id}, .type = type} : copy);
  }
  return rebuilt_.at({root, type});
}

}  // namespace kgen
