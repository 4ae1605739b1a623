// Makes one launch of two. Its first blocks run the code of the slight step, and the others that of its partner.
#pragma once

#include "compiler/plan/output.h"

namespace kgen {

/// `slight` and `partner` each hold the launches of one step, and the steps are independent. Unless each is a single
/// plain launch for the same calls, they are added one after the other.
void add_side_by_side(LoweredKernel& output, const LoweredKernel& slight, const LoweredKernel& partner);

}  // namespace kgen
