// How far a right result may be from the reference, by the kernel's types and precisions.
#pragma once

#include "ir/op/op.h"

namespace kgen {

/// The normalised squared error that one op may add.
double own_error(const OpKernel& kernel, const Node& node);

struct Tolerance {
  /// A normalised squared error: the sum over the ops that the value depends on, each counted once. 0 for integers.
  double error = 0;
  /// It depends on the argmax of rounded values, so a near tie may fall either way.
  bool picks = false;
  /// It depends on the cast of a rounded value to an integer or to a few bits, which may land a whole step away.
  bool steps = false;
};

/// One for each parameter.
std::vector<Tolerance> tolerances(const OpKernel& kernel);

}  // namespace kgen
