// Reductions over the last dimension, with the values that are computed from them.
#pragma once

#include "compiler/plan/selection.h"

namespace kgen {

/// A team of threads owns a row, and keeps it in registers if it fits. Each further group of the step, with
/// reductions or with no anchor, has blocks of its own.
Offer whole_rows(const Case& c, const Step& step);
/// One reduction of a few long rows, each by many blocks. A second launch combines their parts.
Offer rows_in_parts(const Case& c, const Step& step);

}  // namespace kgen
