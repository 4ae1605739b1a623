// Several norms of one value, each with gains of its own, have their statistic in common:
//
//   a = linear(rmsnorm(x, g), v);  b = linear(rmsnorm(x, h), w)
//
// Fusion stores what several ops use. But if only products need it, each can take it again for less than a launch.
#pragma once

#include "compiler/plan/fusion.h"

namespace kgen {

void carry_common_statistics(const OpKernel& kernel, Fusion& fusion);

}  // namespace kgen
