// The verifier's rule for wgmma, whose results belong to the tensor cores until a wait covers their group.
#pragma once

#include "ir/thread/thread.h"

namespace kgen {

/// Throws a RuleError if, on any path, such a result goes anywhere but into a variable or the sums of another wgmma.
void verify_sums_in_flight(const ThreadFunction& function);

}  // namespace kgen
