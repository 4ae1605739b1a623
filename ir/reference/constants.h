// Values that are known when a kernel is compiled.
#pragma once

#include "ir/op/op.h"

namespace kgen {

/// The value of a node that is computed from numbers alone; empty for any other node.
std::optional<double> constant_of(const OpKernel& kernel, NodeId id);

}  // namespace kgen
