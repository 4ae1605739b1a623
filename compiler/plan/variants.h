// Splits a kernel's calls where they fuse differently.
//
// With one token, a product can take any norm before it and the rope and the store after it. So a kernel whose tokens
// are open gets a variant for one token, in which that dimension is a number, if that saves a launch or if it has
// experts.
#pragma once

#include <memory>

#include "compiler/plan/selection.h"

namespace kgen {

using Variants = std::vector<std::unique_ptr<Lowering>>;

/// Each is decomposed and fused. Between them they serve every call.
Variants plan_variants(const OpKernel& kernel, const Setting& setting, const ScheduleTable& table);

}  // namespace kgen
