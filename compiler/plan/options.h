// What decides a kernel's code, beside its source and its target.
#pragma once

#include <set>

#include "compiler/plan/choices.h"
#include "targets/pairing.h"

namespace kgen {

struct CompileOptions {
  PtxPolicy ptx;
  Choices choices;
  /// The image may meet a later card with less shared memory than its target has, as a bundle's does.
  bool for_any_card = false;
  /// The PTX and the cubin say which line of the source each instruction comes from.
  bool line_info = false;
  /// The kernel can note the times of its phases, for a profiler.
  bool phases = false;
  /// If it is set, it collects the knobs that the schedules ask for.
  std::set<std::string, std::less<>>* asked_knobs = nullptr;
};

}  // namespace kgen
