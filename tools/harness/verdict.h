// A device's results against the reference's.
//
// The tolerance assumes that errors neither grow nor change a decision. Where a result misses it, the reference runs
// again with noise the size of each op's allowed error. Those trials show what rounding alone can do to this call:
// which near ties can fall the other way, and how much a cancelling sum or a steep function magnifies an error.
#pragma once

#include "tools/harness/compare.h"
#include "tools/harness/inputs.h"
#include "tools/harness/tolerance.h"

namespace kgen {

CallData run_reference(const OpKernel& kernel, CallData data);

/// One comparison for each tensor that the kernel writes. `wanted` is the reference's result for `inputs`.
std::vector<Comparison> judge(const OpKernel& kernel, const CallData& inputs, const CallData& wanted,
                              const CallData& got);

}  // namespace kgen
