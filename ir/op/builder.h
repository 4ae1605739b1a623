// Builds a kernel's op IR, checking each op as it is added. An op that is already there is not added again.
#pragma once

#include <unordered_map>

#include "ir/op/numbers.h"

namespace kgen {

class OpBuilder {
 public:
  /// With `expands`, every op is replaced by its expansion, if it has one.
  OpBuilder(Signature signature, std::string source, bool expands = false);

  const OpKernel& kernel() const { return kernel_; }
  const NumberExpressions& numbers() const { return numbers_; }
  /// The line of the nodes that are added from now on.
  void set_line(int line) { line_ = line; }

  NodeId parameter(size_t index) const { return kernel_.bindings[index]; }
  /// Appends an input to the signature.
  NodeId add_parameter(Parameter parameter);
  NodeId real(double value) { return add(Node::number(value)); }
  NodeId integer(int64_t value) { return add(Node::whole(value)); }
  NodeId extent(const Dim& dim);

  /// Arithmetic on two numbers is done at once.
  NodeId add(Node node);
  NodeId add(std::string_view op, std::vector<NodeId> operands, const NamedAttributes& attributes = {}) {
    return add(Node::call(op, std::move(operands), attributes));
  }
  NodeId cast(NodeId x, DType type) { return add(cast_node(x, type)); }
  NodeId reshape(NodeId x, Shape shape) { return add(ops::kReshape, {x}, {{"dims", std::move(shape)}}); }

  /// Later ops are added even if equal ones came before, and so do not depend on those.
  void stop_sharing() { known_.clear(); }

  /// Gives an output its value, converted to the declared type.
  void assign(size_t output, NodeId value);

  /// Drops what no output or effect needs, and verifies the rest.
  OpKernel finish();

 private:
  void bind_next_parameter();
  void type(Node& node);
  NodeId rewritten(const Node& node);
  NodeId append(Node node);
  std::string identity_of(const Node& node) const;

  OpKernel kernel_;
  bool expands_;
  int line_ = 0;
  NumberExpressions numbers_;
  std::unordered_map<std::string, NodeId> known_;
  std::map<NodeId, NodeId> last_effect_;  ///< By inout parameter.
};

}  // namespace kgen
