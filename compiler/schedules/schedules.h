// The table of schedules, and what the pipeline needs beside it.
#pragma once

#include "compiler/plan/selection.h"
#include "compiler/plan/storage.h"

namespace kgen {

const ScheduleTable& schedule_table();

void build_copy(const Case& c, const InputCopy& copy);

/// Whether the op is computed in place or by a schedule. One without a lowering must expand into others.
bool has_lowering(const OpDef& op);

}  // namespace kgen
