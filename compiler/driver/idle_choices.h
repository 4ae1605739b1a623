// Finds the schedule choices that a user gave and that change nothing.
#pragma once

#include "compiler/driver/jobs.h"

namespace kgen {

/// Warns of the kernels and targets that the tuning file has no entry for, and of pinned knobs that no schedule has.
void warn_of_idle_choices(const Program& program, const std::vector<const Target*>& targets, const Build& build);

}  // namespace kgen
