#include "compiler/kernel/math.h"

#include <cmath>
#include <numbers>

namespace kgen {
namespace {

using std::numbers::ln2;
using std::numbers::log2e;
using std::numbers::pi;

/// c[0] + c[1] x + c[2] x² + ...
Value polynomial(const Value& x, std::span<const double> c) {
  Value sum = Value::of(x.type(), c.back());
  for (size_t i = c.size() - 1; i-- > 0;) sum = fma(sum, x, c[i]);
  return sum;
}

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

Value sigmoid(Builder& k, const Value& x) { return reciprocal(k, 1 + exponential(k, -x)); }

/// Near 0 the closed form cancels, so a series takes over.
Value hyperbolic_tangent(Builder& k, const Value& x) {
  constexpr std::array kSeries = {1.0, -1.0 / 3, 2.0 / 15, -17.0 / 315, 62.0 / 2835, -1382.0 / 155925};
  const Value small = k.op("abs", {x}) < (x.type() == Type::kF64 ? 0.05 : 0.3);
  return select(small, x * polynomial(x * x, kSeries), fma(sigmoid(k, x * 2), 2, -1));
}

/// LLVM leaves division by 0, and of the lowest number by -1, undefined. The language gives 0, and wraps.
Value divide_integers(const Value& a, const Value& b) {
  const Value negates = is_signed(a.type()) ? b == -1 : Value(false);
  return select(b == 0, 0, select(negates, -a, a / select((b == 0) | negates, 1, b)));
}

}  // namespace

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
  return select(x != x, x, result);  // NOLINT(misc-redundant-expression): the test for NaN.
}

Value logarithm(Builder& k, const Value& x) {
  // A float's bits are nearly its logarithm; each Newton step then doubles the correct digits.
  Value y = fma(x.as(Type::kI64).to(Type::kF64), 0x1p-52 * ln2, -1023 * ln2);
  for (int step = 0; step < 4; step++) y = y + fma(x, exponential(k, -y), -1);
  return y;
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

Value apply_elementwise(Builder& k, Op op, const Value& a, const Value& b) {
  switch (op) {
    case Op::kAdd: return a + b;
    case Op::kSub: return a - b;
    case Op::kMul: return a * b;
    case Op::kDiv: return is_float(a.type()) ? a / b : divide_integers(a, b);
    case Op::kSilu: return a * sigmoid(k, a);
    case Op::kGelu: return a * sigmoid(k, a * fma(a * a, 0.044715, 1) * (2 * std::sqrt(2 / pi)));
    case Op::kRelu: return select(a < 0, 0, a);
    case Op::kExp: return exponential(k, a);
    case Op::kTanh: return hyperbolic_tangent(k, a);
    default: bug("not an elementwise op");
  }
}

Value across_lanes(Builder& k, Value value, const Combine& combine, int lanes, int first) {
  for (int distance = lanes / 2; distance >= first; distance /= 2)
    value = combine(value, k.shuffle("xor", value, distance));
  return value;
}

Value sum_each_across_warp(Builder& k, Values values) {
  int distance = kWarpSize / 2;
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
