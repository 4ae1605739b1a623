// Expressions of numbers and dimensions alone, such as N - 1. Like a number, they take the type of what they meet.
#pragma once

#include <map>

#include "ir/op/op.h"

namespace kgen {

Node cast_node(NodeId x, DType type);

/// The result of an operator on numbers; empty for any other node. Whole numbers stay exact as far as i64 reaches.
std::optional<Node> fold_numbers(const Node& node, const std::vector<Node>& nodes);

/// Gives such expressions their type, by building them again with a cast on each number.
class NumberExpressions {
 public:
  using Add = std::function<NodeId(Node)>;

  /// Every node of the kernel comes here, in order.
  void note(const Node& node, const OpKernel& kernel);
  bool contains(NodeId id) const { return kinds_[id] != OfNumbers::kTensor; }
  bool is_whole(NodeId id) const { return kinds_[id] == OfNumbers::kWhole; }

  /// The type that an expression takes as this operand of `node`.
  DType type_met(const Node& node, size_t operand, const OpKernel& kernel) const;
  /// Replaces the operands of `node` that are such expressions, unless it is one itself.
  void settle_operands(Node& node, const OpKernel& kernel, const Add& add);

 private:
  OfNumbers kind_of(const Node& node, const OpKernel& kernel) const;
  NodeId rebuild(NodeId root, DType type, const OpKernel& kernel, const Add& add);

  std::vector<OfNumbers> kinds_;
  std::map<std::pair<NodeId, DType>, NodeId> rebuilt_;
};

}  // namespace kgen
