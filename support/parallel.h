// Spreading independent jobs over the cores.
#pragma once

#include <cstddef>
#include <functional>

namespace kgen {

/// The cores that this process may run on.
int core_count();

/// Runs job(0) to job(count - 1) on up to `threads` threads. Rethrows the failure with the lowest index, so the error
/// that a user sees does not depend on timing.
void parallel_for(size_t count, const std::function<void(size_t)>& job, int threads = core_count());

}  // namespace kgen
