#include "compiler/kernel/math.h"

#include <cmath>
#include <numbers>

namespace kgen {
namespace {

using std::numbers::ln2;
using std::numbers::log2e;
using std::numbers::pi;

/// sign^i / (first + step × i)!
std::vector<double> taylor(int terms, int first, int step, double sign) {
  std::vector<double> c(terms);
  double term = 1;
  for (int i = 0, n = 1; i < terms; i++, term *= sign) {
    for (; n <= first + step * i; n++) term /= n;
    c[i] = term;
  }
  return c;
}

Value power_of_two(const Value& exponent) { return ((exponent + 1023).to(Type::kI64) << 52).as(Type::kF64); }

Value is_nan(const Value& x) { return x != x; }  // NOLINT(misc-redundant-expression): only a NaN differs from itself.

/// log((1 + z) / (1 - z)) = 2 (z + z³/3 + z⁵/5 + ...)
Value log_of_ratio(const Value& z, int terms) {
  std::vector<double> c(terms);
  for (int i = 0; i < terms; i++) c[i] = 2.0 / (2 * i + 1);
  return z * polynomial(z * z, c);
}

/// erf(x) = 2 / √π × exp(-x²) × (x + 2 x³ / 3 + 4 x⁵ / 15 + ...), whose terms are all positive. Past 6 it is 1.
Value wide_error_function(Builder& k, const Value& magnitude) {
  const Value x = min(magnitude, 6);
  Var term = k.variable(x);
  Var sum = k.variable(x);
  k.sure_loop(3, 240, 2, [&](const Value& odd) {
    term = term * (2 * x * x) / odd.to(Type::kF64);
    sum += term;
  });
  return min(sum * exponential(k, -x * x) * (2 * std::numbers::inv_sqrtpi), 1);
}

}  // namespace

Value polynomial(const Value& x, std::span<const double> c) {
  Value sum = Value::of(x.type(), c.back());
  for (size_t i = c.size() - 1; i-- > 0;) sum = fma(sum, x, c[i]);
  return sum;
}

Value sigmoid(Builder& k, const Value& x) { return reciprocal(k, 1 + exponential(k, -x)); }

/// Near 0 the closed form cancels, so a series takes over.
Value hyperbolic_tangent(Builder& k, const Value& x) {
  constexpr std::array kSeries = {1.0, -1.0 / 3, 2.0 / 15, -17.0 / 315, 62.0 / 2835, -1382.0 / 155925};
  const Value small = k.op("abs", {x}) < (x.type() == Type::kF64 ? 0.05 : 0.3);
  return select(small, x * polynomial(x * x, kSeries), fma(sigmoid(k, x * 2), 2, -1));
}

Value smaller_or_nan(const Value& a, const Value& b) {
  return is_float(a.type()) ? select((a <= b) | is_nan(a), a, b) : min(a, b);
}

Value larger_or_nan(const Value& a, const Value& b) {
  return is_float(a.type()) ? select((a >= b) | is_nan(a), a, b) : max(a, b);
}

Value exponential(Builder& k, const Value& x) {
  if (x.type() == Type::kF32) return k.op("ex2.approx", {x * log2e});
  constexpr double kLn2Rest = 2.319046813846299558e-17;
  const Value bounded = min(max(x, -1100), 1100);
  const Value whole = k.op("round", {bounded * log2e});
  const Value rest = fma(whole, -kLn2Rest, fma(whole, -ln2, bounded));
  const Value exponent = whole.to(Type::kI32);
  // In two steps, each within the range of a normal number.
  const Value result =
      polynomial(rest, taylor(14, 0, 1, 1)) * power_of_two(exponent >> 1) * power_of_two(exponent - (exponent >> 1));
  return select(is_nan(x), x, result);
}

Value logarithm(Builder& k, const Value& x) {
  const bool wide = is_wide(x.type());
  const Type word = wide ? Type::kI64 : Type::kI32;
  const int fraction_bits = wide ? 52 : 23;
  // A subnormal number is scaled first. Then x is m × 2^exponent, with m between √½ and √2.
  const Value tiny = x < (wide ? 0x1p-1022 : 0x1p-126);
  const Value bits = select(tiny, x * 0x1p60, x).as(word);
  const Value exponent = (bits - k.real(x.type(), std::numbers::sqrt2 / 2).as(word)) >> fraction_bits;
  const Value m = (bits - (exponent << fraction_bits)).as(x.type());
  const Value whole = (exponent.to(Type::kI32) - select(tiny, Value::i32(60), 0)).to(x.type());
  const Value result = fma(whole, ln2, log_of_ratio((m - 1) * reciprocal(k, m + 1), wide ? 11 : 5));
  return select(x > 0, select(x == HUGE_VAL, x, result), select(x == 0, k.real(x.type(), -HUGE_VAL), NAN));
}

/// In f64 whatever the type, since the exponential magnifies the logarithm's rounding.
Value power(Builder& k, const Value& x, const Value& y) {
  const Value base = k.op("abs", {x}).to(Type::kF64);
  const Value magnitude = select(base == 1, 1, exponential(k, logarithm(k, base) * y.to(Type::kF64))).to(x.type());
  const Value whole = k.op("trunc", {y}) == y;
  const Value odd = whole & (k.op("trunc", {y * 0.5}) != y * 0.5);
  const Value has_sign = x.as(is_wide(x.type()) ? Type::kI64 : Type::kI32) < 0;
  const Value undefined = (x < 0) & (x != -HUGE_VAL) & !whole;
  return select(y == 0, 1, select(undefined, NAN, select(has_sign & odd, -magnitude, magnitude)));
}

Value softplus(Builder& k, const Value& x) {
  const Value small = exponential(k, -k.op("abs", {x}));
  return max(x, 0) + log_of_ratio(small * reciprocal(k, small + 2), is_wide(x.type()) ? 17 : 8);
}

Value error_function(Builder& k, const Value& x) {
  const Value magnitude = k.op("abs", {x});
  if (is_wide(x.type())) {
    const Value result = wide_error_function(k, magnitude);
    return select(x > 0, result, select(x < 0, -result, x));
  }
  // erf(x) = 1 - 2^(-x P(x)), with P fitted to a relative error of 1.2e-7 from 0.1 to 4. Below that it would cancel.
  constexpr std::array kFit = {-1.6279116816568016,   -0.9183647202161562,    -0.14879123186381782, 0.02911158665000723,
                               -0.001985641833509937, -0.0005980116499742838, 0.0001221076628502225};
  constexpr double kSlope = 2 * std::numbers::inv_sqrtpi;
  constexpr std::array kSeries = {kSlope, -kSlope / 3, kSlope / 10};
  const Value bounded = min(magnitude, 4);
  const Value far = 1 - k.op("ex2.approx", {bounded * polynomial(bounded, kFit)});
  const Value with_sign = (far.as(Type::kU32) | (x.as(Type::kU32) & 0x80000000)).as(Type::kF32);
  return select(magnitude >= 0.125, with_sign, x * polynomial(x * x, kSeries));
}

Value reciprocal(Builder& k, const Value& x) { return x.type() == Type::kF32 ? k.op("rcp.approx", {x}) : 1 / x; }

Value inverse_root(Builder& k, const Value& x) {
  return x.type() == Type::kF32 ? k.op("rsqrt.approx", {x}) : 1 / k.op("sqrt", {x});
}

SineCosine sine_cosine(Builder& k, const Value& a, const Value& b, Type result) {
  if (result == Type::kF64) {
    const Value angle = fma(a, b, -k.op("round", {a * b})) * (2 * pi);
    return {angle * polynomial(angle * angle, taylor(15, 1, 2, -1)), polynomial(angle * angle, taylor(16, 0, 2, -1))};
  }
  // Adding 1.5 × 2^30 leaves the fraction of a turn in the sum's low 22 bits, with no slow f64 conversion.
  const Value fraction = (fma(a, b, 0x1.8p30).as(Type::kU64).to(Type::kU32) << 10).as(Type::kI32);
  const Value angle = fraction.to(Type::kF32) * (2 * pi * 0x1p-32);
  return {k.op("sin.approx", {angle}), k.op("cos.approx", {angle})};
}

SineCosine sine_cosine(Builder& k, const Value& angle) {
  // Whole quarter turns are taken away in f64, with π/2 in two parts, so that nothing is lost up to about 1e15.
  constexpr double kQuarterRest = 6.123233995736766e-17;
  const Value wide = angle.to(Type::kF64);
  const Value quarters = k.op("round", {wide * (2 / pi)});
  const Value rest = fma(quarters, -kQuarterRest, fma(quarters, -pi / 2, wide));
  // Past that the rest is only kept within a quarter turn, so that the results stay between -1 and 1.
  const Value x = larger_or_nan(smaller_or_nan(rest, k.real(Type::kF64, 1)), k.real(Type::kF64, -1)).to(angle.type());
  const int terms = is_wide(angle.type()) ? 9 : 5;
  const Value sine = x * polynomial(x * x, taylor(terms, 1, 2, -1));
  const Value cosine = polynomial(x * x, taylor(terms + 1, 0, 2, -1));
  const Value quadrant = quarters.to(Type::kI64).to(Type::kU32);
  const auto turned = [&](const Value& by) {
    const Value value = select((by & 1) == 0, sine, cosine);
    return select((by & 2) == 0, value, -value);
  };
  return {.sine = turned(quadrant), .cosine = turned(quadrant + 1)};
}

Value across_lanes(Builder& k, Value value, const Combine& combine, int lanes, int first) {
  for (int distance = lanes / 2; distance >= first; distance /= 2)
    value = combine(value, k.shuffle("xor", value, distance));
  return value;
}

Value sum_each_across_warp(Builder& k, Values values, int lanes) {
  int distance = lanes / 2;
  // Each lane keeps one half of its values and hands the other half to its partner.
  for (size_t half = values.size() / 2; half > 0; half /= 2, distance /= 2) {
    const Value upper = (k.lane() & distance) != 0;
    for (size_t i = 0; i < half; i++)
      values[i] = select(upper, values[half + i], values[i]) +
                  k.shuffle("xor", select(upper, values[i], values[half + i]), distance);
  }
  return across_lanes(k, values[0], add, distance * 2);
}

}  // namespace kgen
