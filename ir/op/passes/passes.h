// Passes over the op IR, and what they find out. Each is in the file of its name.
#pragma once

#include "ir/op/op.h"

namespace kgen {

/// Notes in the signature which outputs may be the buffer of which inputs.
void mark_aliases(OpKernel& kernel);

/// The most rows of a product's input for which it counts as a GEMV.
constexpr int kGemvTokens = 8;

/// A named dimension that has one value in a variant.
struct FixedDim {
  std::string name;
  int64_t value;
};

/// For each node, the 16-bit type that it is rounded to, so that it meets weights or caches on the tensor cores. That
/// is done to what is computed from tensors of that type alone, unless it only meets GEMVs.
std::vector<std::optional<DType>> narrow_types(const OpKernel& kernel, std::span<const FixedDim> fixed = {});

/// The kernel with only the ops and forms that have a lowering, and with a cast after each node that has a narrow type.
OpKernel decompose(const OpKernel& kernel, const std::vector<std::optional<DType>>& narrow);

/// Puts numbers in the place of these names, in every node. The signature stays as callers know it.
OpKernel specialise(OpKernel kernel, std::span<const FixedDim> fixed);
Dim specialise(Dim dim, std::span<const FixedDim> fixed);

/// The rows of a product's result that share one matrix, at most. With experts it is the number of tokens.
Dim tokens_of(const OpKernel& kernel, const Node& product);

}  // namespace kgen
