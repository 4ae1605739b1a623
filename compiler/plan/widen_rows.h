// Extends the epilogue of reductions over short rows through ropes, slices and concats, and into stores. In
//
//   store(keys, rope(rmsnorm(k, gamma), positions), slots)
//
// the team that sums the squares of a head then also turns that head and writes it to the cache.
#pragma once

#include "compiler/plan/fusion.h"

namespace kgen {

/// Whether a group reduces rows that a small block can hold, and so loses nothing in a launch with other groups.
bool reduces_short_rows(const OpKernel& kernel, const Group& group);

void widen_rows(const OpKernel& kernel, Fusion& fusion);

}  // namespace kgen
