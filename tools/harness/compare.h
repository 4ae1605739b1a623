// A device's results against the reference's.
#pragma once

#include "tools/harness/inputs.h"

namespace kgen {

/// For each parameter, the normalised squared error that the kernel's types and precisions allow; 0 for integers.
std::vector<double> tolerances(const OpKernel& kernel);

struct Comparison {
  std::string name;
  double tolerance = 0;
  double error = 0;  ///< Σ (got − wanted)² ÷ Σ wanted². Infinite if NaNs or infinities differ.
  /// The element that is furthest off, relative to its own size and the tensor's.
  std::vector<int64_t> worst_at;
  double worst_got = 0;
  double worst_wanted = 0;
  bool passed = true;

  std::string text() const;
};

/// One bad element among many hardly moves the sum, so the worst one has a bound of its own.
Comparison compare(const std::string& name, const HostTensor& got, const HostTensor& wanted, double tolerance);

/// One comparison for each tensor that the kernel writes.
std::vector<Comparison> compare(const OpKernel& kernel, const CallData& got, const CallData& wanted);

CallData run_reference(const OpKernel& kernel, CallData data);

}  // namespace kgen
