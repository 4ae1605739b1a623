// Says where a large product or attention misses its target's tuned schedules, and what would reach them.
#pragma once

#include "compiler/driver/jobs.h"

namespace kgen {

void warn_of_fallbacks(const Program& program, const std::vector<const Target*>& targets, const Build& build);

}  // namespace kgen
