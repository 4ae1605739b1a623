// Cuts a trace into kernels, one for each of its stages.
#pragma once

#include "compiler/model/trace.h"

namespace kgen {

struct StageKernel {
  std::string role;
  OpKernel kernel;
  std::vector<Binding> bindings;  ///< For each parameter.
};

/// The last kernel writes `result` as f32, to a parameter `name` that is bound to `destination`. A value that a later
/// stage needs goes through a buffer. Views, and what depends only on weights and settings, are computed again instead.
std::vector<StageKernel> cut_into_stages(const Trace& trace, NodeId result, const std::string& name,
                                         const Binding& destination);

}  // namespace kgen
