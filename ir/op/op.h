// The op IR: a kernel as a list of whole-tensor operations, in program order.
//
// Every node is a value, except an effect. A parameter, and a view of one, stands for memory: an op that uses a view of
// a cache reads it as it stands at that op's place in the list. A recurrence is a value and also writes its state.
#pragma once

#include <variant>

#include "formats/signature.h"
#include "ir/op/definition.h"
#include "ir/source.h"

namespace kgen {

constexpr size_t kMaxNodes = 100'000;

/// Nothing, if it was left out. Integers, types and words are all held as integers.
using Attribute = std::variant<std::monostate, int64_t, Dim, Shape>;
using NamedAttributes = std::vector<std::pair<std::string_view, Attribute>>;

struct Node {
  const OpDef* op = nullptr;
  std::vector<NodeId> operands;       ///< One for each of the op's, kAbsent where left out.
  std::vector<Attribute> attributes;  ///< One for each of the op's.
  size_t result = 0;                  ///< Which of the op's results it is.

  DType type = DType::kF32;
  Shape shape;
  DType operand_type = DType::kF32;  ///< In which a pointwise op combines its operands. A comparison's is not `type`.

  double real = 0;      ///< A number's value.
  int64_t integer = 0;  ///< A whole number's value, or a parameter's index.
  int line = 0;         ///< In the kernel's source. For an inlined op it is the line of the call.

  /// A call that is not yet typed. Missing trailing operands count as absent.
  static Node call(std::string_view name, std::vector<NodeId> operands = {}, const NamedAttributes& attributes = {});
  static Node number(double value);
  static Node whole(int64_t value);

  bool is(std::string_view name) const { return op->name == name; }
  bool is(Access access) const { return op->access == access; }
  /// Numbers and extents take the type of what they meet.
  bool is_literal() const { return is(ops::kNumber) || is(ops::kExtent); }
  bool has_operand(size_t index) const { return index < operands.size() && operands[index] != kAbsent; }
  /// The operand with this name, which the op must define.
  NodeId operand(std::string_view name) const;
  /// The operand that an effect or a recurrence writes. For any other op it is kAbsent.
  NodeId written() const;

  Attribute& attribute(std::string_view name);
  const Attribute& attribute(std::string_view name) const;
  bool has(std::string_view name) const { return attribute(name).index() != 0; }
  int64_t setting(std::string_view name) const { return std::get<int64_t>(attribute(name)); }
  bool flag(std::string_view name) const { return setting(name) != 0; }
  const Dim& dim(std::string_view name) const { return std::get<Dim>(attribute(name)); }
  const Shape& list(std::string_view name) const { return std::get<Shape>(attribute(name)); }
  /// Empty if it was left out.
  std::string_view word(std::string_view name) const;
};

struct OpKernel {
  Signature signature;
  std::vector<Node> nodes;
  /// For each parameter: its node, which for an output is the value that it receives.
  std::vector<NodeId> bindings;
  std::string source;  ///< The name of its file.

  const Node& operator[](NodeId id) const { return nodes[id]; }
  const Node& operand(NodeId id, size_t index) const { return nodes[nodes[id].operands[index]]; }
  /// The node under any views.
  NodeId viewed(NodeId id) const;
  /// Whether it is an inout parameter, or a view of one.
  bool is_state(NodeId id) const;
};

/// Whether a product may round its activations: as written, else for block weights and for fp8.
bool is_fast(const OpKernel& kernel, const Node& product);
/// The [B, H, S, T] that an attention's bias and mask broadcast to. Packed queries count as one sequence.
Shape scores_shape(const OpKernel& kernel, const Node& attention);

/// As source that parses back to the same kernel.
std::string print(const OpKernel& kernel);
/// What `print` calls each value.
std::vector<std::string> value_names(const OpKernel& kernel);

/// Throws a RuleError unless every node follows the rules of its op and every output is given.
void verify(const OpKernel& kernel);

}  // namespace kgen
