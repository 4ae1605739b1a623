// The op IR: a kernel as a list of whole-tensor operations, in program order.
//
// Every node is a value, except `store`. A parameter, and a reshape or slice of one, is a view of memory: an op that
// uses a view of a cache reads it as it stands at that op's place in the list.
#pragma once

#include "formats/signature.h"
#include "ir/source.h"

namespace kgen {

enum class Op : uint8_t {
  // clang-format off
  kParameter, kNumber, kExtent,
  kAdd, kSub, kMul, kDiv, kSilu, kGelu, kRelu, kExp, kTanh, kCast,
  kReshape, kSlice, kEmbed, kRope, kStore,
  kMatmul, kLinear, kRmsnorm, kSoftmax, kArgmax, kSum, kMax, kAttention,
  // clang-format on
};

using NodeId = int;
constexpr NodeId kAbsent = -1;
constexpr size_t kMaxNodes = 100'000;

struct Node {
  Op op = Op::kNumber;
  std::vector<NodeId> operands;  ///< One for each value argument of the op, kAbsent where left out.
  DType type = DType::kF32;
  Shape shape;

  /// The op's two-way choice: precision = fast, style = neox, causal = true. Empty asks the builder for the default.
  std::optional<bool> choice;
  double real = 0;      ///< A number's value.
  int64_t integer = 0;  ///< A whole number's value; a parameter's index; a slice's axis.
  Dim from;             ///< Where a slice starts; the dimension that an extent stands for.
  Dim to;

  static Node number(double value) { return {.op = Op::kNumber, .type = DType::kF64, .real = value}; }
  static Node whole(int64_t value) {
    return {.op = Op::kNumber, .type = DType::kI64, .real = static_cast<double>(value), .integer = value};
  }

  bool chosen() const { return choice.value_or(false); }
  /// Numbers and extents take the type of what they meet.
  bool is_literal() const { return op == Op::kNumber || op == Op::kExtent; }
};

constexpr double kDefaultEpsilon = 1e-5;
constexpr double kDefaultTheta = 10000;

// Positions in Node::operands.
struct RopeOperand {
  enum Index : uint8_t { kX, kPositions, kTheta, kFactors, kScale };
};
struct AttentionOperand {
  enum Index : uint8_t { kQ, kK, kV, kScale, kWindow, kLengths, kPages, kStarts };
};

/// One row for each op. It feeds the parser, the printer and fusion.
struct OpInfo {
  enum Kind : uint8_t { kLeaf, kElementwise, kView, kGather, kEffect, kProduct, kRowwise, kAttention };
  struct Choice {
    std::string_view key, off, on;
  };

  std::string_view name;
  Kind kind;
  std::vector<std::string_view> operands;
  size_t required = 0;  ///< This many operands, from the first, must be given. The others are written `name = value`.
  Choice choice = {};
};

const OpInfo& info(Op op);
/// An op that is written as a call.
std::optional<Op> find_op(std::string_view name);
std::vector<std::string> op_names();

struct OpKernel {
  Signature signature;
  std::vector<Node> nodes;
  /// For each parameter: its node, which for an output is the value that it receives.
  std::vector<NodeId> bindings;

  const Node& operator[](NodeId id) const { return nodes[id]; }
  const Node& operand(NodeId id, size_t index) const { return nodes[nodes[id].operands[index]]; }
  /// The node under any reshapes and slices.
  NodeId viewed(NodeId id) const;
};

/// As source that parses back to the same kernel.
std::string print(const OpKernel& kernel);

/// Throws a RuleError unless every node follows the rules of its op and every output is given.
void verify(const OpKernel& kernel);

}  // namespace kgen
