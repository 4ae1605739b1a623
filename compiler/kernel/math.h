// Functions of floats, and reductions across lanes, in thread IR.
#pragma once

#include "ir/thread/builder.h"

namespace kgen {

Value exponential(Builder& k, const Value& x);
Value logarithm(Builder& k, const Value& x);
Value power(Builder& k, const Value& x, const Value& y);
Value sigmoid(Builder& k, const Value& x);
Value softplus(Builder& k, const Value& x);
Value hyperbolic_tangent(Builder& k, const Value& x);
Value error_function(Builder& k, const Value& x);
/// c[0] + c[1] x + c[2] x² + ...
Value polynomial(const Value& x, std::span<const double> c);
/// Of floats or integers. A NaN wins.
Value smaller_or_nan(const Value& a, const Value& b);
Value larger_or_nan(const Value& a, const Value& b);
Value reciprocal(Builder& k, const Value& x);
Value inverse_root(Builder& k, const Value& x);

/// The power of two that brings a largest magnitude to 2^14, so that f16 neither overflows nor loses small values.
class HalfScale {
 public:
  explicit HalfScale(const Value& largest) : exponent_(max(largest.as(Type::kU32) >> 23, 30) - 14) {}

  Value factor() const { return ((254 - exponent_) << 23).as(Type::kF32); }
  /// The factor that undoes it.
  Value inverse() const { return (exponent_ << 23).as(Type::kF32); }

 private:
  Value exponent_;
};

struct SineCosine {
  Value sine, cosine;
};
/// Of the angle a × b, in turns and in f64, so that large positions lose nothing.
SineCosine sine_cosine(Builder& k, const Value& a, const Value& b, Type result);

/// Of an angle in radians.
SineCosine sine_cosine(Builder& k, const Value& angle);

using Combine = std::function<Value(const Value&, const Value&)>;
inline Value add(const Value& a, const Value& b) { return a + b; }
inline Value larger(const Value& a, const Value& b) { return max(a, b); }

/// Combines the lanes whose numbers differ in the bits from `first` up to `lanes`. Each of them gets the result.
Value across_lanes(Builder& k, Value value, const Combine& combine, int lanes = kWarpSize, int first = 1);

/// Sums each of a power-of-two number of values over each run of `lanes` lanes, sharing the shuffles. Lane l of a run
/// gets the sum of values[l / (lanes / count)].
Value sum_each_across_warp(Builder& k, Values values, int lanes = kWarpSize);

}  // namespace kgen
