// Reductions with a fixed order, over the threads that share a row.
#pragma once

#include <map>

#include "ir/thread/builder.h"

namespace kgen {

/// The state of a reduction is one or two registers.
struct Reducer {
  Values identity;
  std::function<Values(const Value& element, const Value& column)> lift;
  std::function<Values(const Values&, const Values&)> combine;
};

/// The lowering of each reduction by its name, given the types of its operand and its result. The result is the last
/// register of the state. A NaN wins in all of them, and of equals the first does.
using ReductionLowering = Reducer (*)(Type element, Type result);
const std::map<std::string_view, ReductionLowering>& reduction_lowerings();

/// Combines the states of `team` consecutive threads, and each gets the result. A team is a power of two within a warp,
/// or else the first warps of the block.
Values reduce_across(Builder& k, const Reducer& reducer, Values state, int team);

struct Prefix {
  Value before;  ///< The sum over the threads with lower numbers.
  Value total;
};
/// Sums one value of each thread of the block. It may stand in a loop.
Prefix prefix_across_block(Builder& k, const Value& own);

/// Waits for the first `threads` threads of the block.
void sync_team(Builder& k, int threads);

}  // namespace kgen
