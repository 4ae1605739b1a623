// Functions of floats, and reductions across lanes, in thread IR.
#pragma once

#include "ir/op/op.h"
#include "ir/thread/builder.h"

namespace kgen {

Value exponential(Builder& k, const Value& x);
/// Of a positive f64.
Value logarithm(Builder& k, const Value& x);
Value reciprocal(Builder& k, const Value& x);
Value inverse_root(Builder& k, const Value& x);

struct SineCosine {
  Value sine, cosine;
};
/// Of the angle a × b, in turns and in f64, so that large positions lose nothing.
SineCosine sine_cosine(Builder& k, const Value& a, const Value& b, Type result);

/// One elementwise op of the language; `b` is unused for a unary one.
Value apply_elementwise(Builder& k, Op op, const Value& a, const Value& b);

using Combine = std::function<Value(const Value&, const Value&)>;
inline Value add(const Value& a, const Value& b) { return a + b; }

/// Combines the lanes whose numbers differ in the bits from `first` up to `lanes`. Each of them gets the result.
Value across_lanes(Builder& k, Value value, const Combine& combine, int lanes = kWarpSize, int first = 1);

/// Sums each of a power-of-two number of values over the warp, sharing the shuffles. Lane l gets the sum of
/// values[l / (32 / count)].
Value sum_each_across_warp(Builder& k, Values values);

}  // namespace kgen
