// Reductions with a fixed order, over the threads that share a row.
#pragma once

#include "ir/thread/builder.h"

namespace kgen {

/// The state of a reduction is one or two registers.
struct Reducer {
  Values identity;
  std::function<Values(const Value& element, const Value& column)> lift;
  std::function<Values(const Values&, const Values&)> combine;
};

Reducer sum_reducer(Type type);
/// A NaN wins.
Reducer max_reducer(Type type);
/// Its state is a sort key and a column. The first of equals wins, and NaN counts as largest.
Reducer argmax_reducer(Type type, Type column);

/// Combines the states of `team` consecutive threads, a power of two; each gets the result. A team of more than one
/// warp must be the whole block.
Values reduce_across(Builder& k, const Reducer& reducer, Values state, int team);

}  // namespace kgen
