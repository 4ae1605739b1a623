// What the type rules of the ops are written with. The builder and the verifier both run them.
#pragma once

#include "ir/op/op.h"

namespace kgen {

/// One node while its rule runs. A broken rule throws RuleError. What can only be known at launch is added to the
/// signature as a condition.
class Typing {
 public:
  Typing(Node& typed, const OpKernel& within, Signature& signature)
      : node(typed), kernel(within), signature_(signature) {}

  Node& node;
  const OpKernel& kernel;

  bool has(size_t i) const { return node.has_operand(i); }
  const Node& in(size_t i) const { return kernel[node.operands[i]]; }
  void result(DType type, Shape shape);

  /// Such as "'w' of linear is f16[8, 4]".
  std::string subject(size_t i) const;
  [[noreturn]] static void reject(size_t operand, std::string message, std::string hint);

  void expect_shape(size_t i, const Shape& shape) const;
  void expect_rank(size_t i, size_t lowest, size_t highest, std::string_view form) const;
  void expect_broadcast(size_t i, const Shape& shape, std::string_view form) const;
  void expect_indices(size_t i) const;
  void expect_condition(size_t i) const;
  /// An optional setting: a number, or a tensor without dimensions.
  void expect_setting(size_t i, double lowest) const;

  /// The type in which these operands are combined. Numbers alone give f32.
  DType common_type(const std::vector<size_t>& which) const;
  DType float_type(const std::vector<size_t>& which) const;
  /// NumPy's broadcasting. A mismatch is blamed on operand `blamed`.
  static Shape broadcast(const Shape& a, const Shape& b, size_t blamed);
  /// The attribute "axis" of the first operand, which from here on counts from 0.
  size_t axis();

  /// Both are false if the condition never holds.
  bool require_multiple(const Dim& whole, const Dim& part);
  bool require_at_most(const Dim& smaller, const Dim& larger);
  bool proves_at_most(const Dim& smaller, const Dim& larger) const;

 private:
  Signature& signature_;
};

/// Such as "f16[8, 4]".
std::string describe(const Node& node);

/// Checks `node` against its operands in `kernel`, and sets its type and shape.
void infer(Node& node, const OpKernel& kernel, Signature& signature);

/// Refuses a tensor that cannot exist: too large, of a negative size, or not made of whole blocks.
void check_tensor(DType type, const Shape& shape, Signature& signature);

}  // namespace kgen
