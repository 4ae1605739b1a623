// Finds calls that between them run every launch of a kernel's plan.
#pragma once

#include <kgen.hpp>

#include "formats/plan.h"
#include "tools/harness/inputs.h"

namespace kgen {

struct Variants {
  struct Call {
    std::vector<int64_t> dims;
    Layout layout;
  };

  std::vector<Call> calls;
  /// The entry points that none of them runs: those for other cards, and for sizes that would take too long.
  std::vector<std::string> unreached;
};

/// Chooses the dimensions that are -1 in `given`. The plan must be bound.
Variants find_variants(const OpKernel& kernel, const Plan& plan, const kgen_device_info& card,
                       const std::vector<int64_t>& given);

}  // namespace kgen
