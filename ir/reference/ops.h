// The ops of the reference evaluator, by family. Floats come back as f64, whatever the node's type.
//
// It runs a kernel as it was written, so it shares nothing with the expansions that the compiler lowers.
#pragma once

#include <map>

#include "ir/reference/reference.h"

namespace kgen::reference {

using Extents = std::vector<int64_t>;

/// One op with its evaluated operands; null for those left out.
struct Call {
  const Node& node;
  Extents shape;
  std::vector<const HostTensor*> in;
  std::function<int64_t(const Dim&)> value_of;
  HostTensor* states = nullptr;  ///< Where a recurrence leaves the last state of each sequence.

  const HostTensor* operand(size_t index) const { return index < in.size() ? in[index] : nullptr; }
  /// A scalar operand's value.
  double setting(size_t operand, double fallback) const { return in[operand] ? decode(*in[operand])[0] : fallback; }
  int64_t dim(std::string_view attribute) const { return value_of(node.dim(attribute)); }
  HostTensor result(std::span<const double> values) const { return encode(DType::kF64, shape, values); }
  HostTensor result(std::span<const int64_t> values) const;
};

std::vector<int64_t> integers(const HostTensor& tensor);
HostTensor convert(const HostTensor& from, DType type);
/// The index in a broadcast operand of the result's element `index`.
int64_t broadcast(int64_t index, const Extents& result, const Extents& operand);
bool integer_less(DType type, int64_t a, int64_t b);
/// In place. A row that is all -inf gives zeros.
void softmax(std::span<double> row);

using Ops = std::map<std::string_view, std::function<HostTensor(const Call&)>>;
Ops elementwise_ops();
Ops gather_ops();
Ops row_ops();
Ops product_ops();
Ops attention_ops();
Ops recurrence_ops();

/// A view turns positions in its result into positions in its operand, whose shape is `source`.
using ViewMap = std::function<void(const Call& call, const Extents& source, std::vector<int64_t>& positions)>;
const std::map<std::string_view, ViewMap>& view_ops();

}  // namespace kgen::reference
