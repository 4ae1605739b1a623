// How far a right result may be from the reference, by the kernel's types and precisions.
#pragma once

#include "ir/op/op.h"

namespace kgen {

/// The normalised squared error that each op may add.
struct OwnError {
  double computing = 0;
  double narrowing = 0;  ///< Its result is rounded to 16 bits, to meet weights or caches on the tensor cores.

  double total() const { return computing + narrowing; }
};
std::vector<OwnError> own_errors(const OpKernel& kernel);

struct Tolerance {
  /// A normalised squared error: the sum over the ops that the value depends on, each counted once. 0 for integers.
  double error = 0;
  /// It depends on the argmax or the topk of rounded values, so a near tie may fall either way.
  bool picks = false;
  /// It depends on a comparison or a coarse rounding of a rounded value, which may land a whole step away.
  bool steps = false;
};

/// One for each parameter.
std::vector<Tolerance> tolerances(const OpKernel& kernel);

/// Whether its result is a condition on sums of floats, which may tip even where its operands are exact.
bool decides_by_a_sum(const Node& node);

}  // namespace kgen
