// Lets two independent steps share a launch, where one is so slight that its launch would cost more than its work.
//
// One token through a mixture with a shared expert is then four launches and not six: the router runs beside the
// shared expert's first products, and topk beside its last.
#pragma once

#include "compiler/plan/fusion.h"

namespace kgen {

/// Whether a step needs only a few SMs, and those briefly.
bool is_slight(const OpKernel& kernel, const Step& step);

/// Two if step `first` shares its launch with the next, and else one.
size_t steps_in_launch(const OpKernel& kernel, const Fusion& fusion, size_t first);

/// Moves steps up, so that those which can share a launch follow one another.
void pair_steps(const OpKernel& kernel, Fusion& fusion);

}  // namespace kgen
