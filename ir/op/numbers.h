// Expressions of numbers and dimensions alone, such as N - 1. Like a number, they take the type of what they meet.
#pragma once

#include <map>

#include "ir/op/op.h"

namespace kgen {

/// The result of arithmetic on two numbers; empty for any other node. Whole numbers stay exact as far as i64 reaches.
std::optional<Node> fold_numbers(const Node& node, const std::vector<Node>& nodes);

/// Gives such expressions their type, by building them again with a cast on each number.
class NumberExpressions {
 public:
  using Add = std::function<NodeId(Node)>;

  /// Every node of the kernel comes here, in order.
  void note(const Node& node);
  bool contains(NodeId id) const { return kinds_[id] != kTyped; }

  /// Replaces the operands of `node` that are such expressions, unless it is one itself.
  void settle_operands(Node& node, const std::vector<Node>& nodes, const Add& add);

 private:
  enum Kind : uint8_t { kTyped, kReal, kWhole };

  Kind kind_of(const Node& node) const;
  DType type_met(const Node& node, size_t operand, const std::vector<Node>& nodes) const;
  NodeId rebuild(NodeId root, DType type, const std::vector<Node>& nodes, const Add& add);

  std::vector<Kind> kinds_;
  std::map<std::pair<NodeId, DType>, NodeId> rebuilt_;
};

}  // namespace kgen
