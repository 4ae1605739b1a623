// Op IR to thread IR: fusion, memory planning, and a schedule for each step.
#pragma once

#include "compiler/plan/lowering.h"
#include "ir/text/parser.h"

namespace kgen {

/// A kernel that is already thread IR is only checked against the target's limits.
ThreadKernel lower(const ParsedKernel& kernel, const Target& target, const CompileOptions& options);

}  // namespace kgen
