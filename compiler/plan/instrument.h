// Makes a kernel note when each of its blocks passes from one phase to the next.
#pragma once

#include "ir/thread/thread.h"

namespace kgen {

/// Each function gets one more parameter: the address of its launch's LaunchStamps, or null for none. The start, the
/// wait and the end are found here. A schedule marks the rest with `phase.stream` and `phase.epilogue`.
void instrument(ThreadKernel& kernel);

}  // namespace kgen
