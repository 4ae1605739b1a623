// The ops of the reference evaluator. Floats come back as f64, whatever the node's type.
#pragma once

#include "ir/reference/reference.h"

namespace kgen::reference {

/// One op with its evaluated operands; null for those left out.
struct Call {
  const Node& node;
  std::vector<int64_t> shape;
  std::vector<const HostTensor*> in;

  /// A scalar operand's value.
  double setting(size_t operand, double fallback) const { return in[operand] ? decode(*in[operand])[0] : fallback; }
  HostTensor result(std::span<const double> values) const { return encode(DType::kF64, shape, values); }
  HostTensor result(std::span<const int64_t> values) const;
};

std::vector<int64_t> integers(const HostTensor& tensor);
HostTensor convert(const HostTensor& from, DType type);

HostTensor elementwise(const Call& call);
HostTensor embed(const Call& call);
HostTensor rope(const Call& call);
HostTensor contraction(const Call& call);
HostTensor rowwise(const Call& call);
HostTensor attention(const Call& call);

}  // namespace kgen::reference
