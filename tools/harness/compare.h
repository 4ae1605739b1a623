// One tensor against another.
#pragma once

#include "formats/tensor.h"

namespace kgen {

/// No tolerance goes past this, since a result of zeros has an error of 1.
constexpr double kLoosestTolerance = 0.25;

struct Comparison {
  std::string name;
  double tolerance = 0;
  double error = 0;  ///< Σ (got − wanted)² ÷ Σ wanted². Infinite if NaNs or infinities differ.
  /// The element that is furthest off, relative to its own size and the tensor's.
  std::vector<int64_t> worst_at;
  double worst_got = 0;
  double worst_wanted = 0;
  double worst = 0;  ///< By how much.
  bool passed = true;
  /// False where zeros would have done as well. That passes only if zeros are the answer.
  bool conclusive = true;

  /// Sets `passed`. One bad element among many hardly moves the sum, so the worst one has a bound of its own.
  void judge(double allowed_error, double allowed_worst = 0);
  std::string text() const;
};

/// `before` is what a cache held before the call. The error is then relative to the elements that the call changes.
Comparison compare(const std::string& name, const HostTensor& got, const HostTensor& wanted, double tolerance,
                   const HostTensor* before = nullptr);

}  // namespace kgen
