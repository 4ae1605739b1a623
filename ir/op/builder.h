// Builds a kernel's op IR, checking each op as it is added.
#pragma once

#include "ir/op/numbers.h"

namespace kgen {

class OpBuilder {
 public:
  explicit OpBuilder(Signature signature);

  const OpKernel& kernel() const { return kernel_; }
  NodeId parameter(size_t index) const { return kernel_.bindings[index]; }
  NodeId real(double value) { return add(Node::number(value)); }
  NodeId integer(int64_t value) { return add(Node::whole(value)); }
  NodeId extent(const Dim& dim);

  /// Missing trailing operands count as absent. Arithmetic on two numbers is done at once.
  NodeId add(Node node);
  NodeId add(Op op, std::vector<NodeId> operands) { return add({.op = op, .operands = std::move(operands)}); }
  NodeId cast(NodeId x, DType type) { return add({.op = Op::kCast, .operands = {x}, .type = type}); }
  NodeId reshape(NodeId x, Shape shape) {
    return add({.op = Op::kReshape, .operands = {x}, .shape = std::move(shape)});
  }

  /// Gives an output its value, converted to the declared type.
  void assign(size_t output, NodeId value);

  /// Drops what no output or store needs, and works out which outputs may share an input's buffer.
  OpKernel finish();

 private:
  OpKernel kernel_;
  NumberExpressions numbers_;
};

}  // namespace kgen
