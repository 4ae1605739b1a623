// The lowerings of the pointwise ops.
#include <cmath>
#include <numbers>

#include "compiler/kernel/lowerings.h"
#include "compiler/kernel/math.h"

namespace kgen {
namespace {

/// LLVM leaves division by 0, and of the lowest number by -1, undefined. The language gives 0, and wraps.
Value divide_integers(const Value& a, const Value& b) {
  const Value negates = is_signed(a.type()) ? b == -1 : Value(false);
  return select(b == 0, 0, select(negates, -a, a / select((b == 0) | negates, 1, b)));
}

Value round_down(Builder& k, const Value& x) {
  if (!is_float(x.type())) return x;
  const Value whole = k.op("trunc", {x});
  return select(whole > x, whole - 1, whole);
}

/// Integers keep the sign of the dividend, as in C. Floats take that of the divisor, as in NumPy.
Value modulo(Builder& k, const Values& v) {
  if (!is_float(v[0].type())) return select(v[1] == 0, 0, v[0] - divide_integers(v[0], v[1]) * v[1]);
  const Value a = v[0].to(Type::kF64);
  const Value b = v[1].to(Type::kF64);
  const Value whole = k.op("trunc", {a / b});
  const Value rest = select(whole == 0, a, fma(-whole, b, a));
  return select((rest != 0) & ((rest < 0) ^ (b < 0)), rest + b, rest);
}

/// LLVM leaves a count past the width undefined. The language shifts every bit out.
Value shift(const Value& x, const Value& count, bool left) {
  const int bits = is_wide(x.type()) ? 64 : 32;
  const Value all_out = count.as(is_wide(x.type()) ? Type::kU64 : Type::kU32) >= bits;
  if (!left && is_signed(x.type())) return x >> select(all_out, bits - 1, count);
  const Value safe = count & (bits - 1);
  return select(all_out, 0, left ? x << safe : x >> safe);
}

/// SplitMix64 (Steele, Lea and Flood, 2014).
Value random_bits(const Value& seed, const Value& counter) {
  Value bits = seed + (counter + 1) * uint64_t{0x9e3779b97f4a7c15};
  bits = (bits ^ bits >> 30) * uint64_t{0xbf58476d1ce4e5b9};
  bits = (bits ^ bits >> 27) * uint64_t{0x94d049bb133111eb};
  return (bits ^ bits >> 31) >> 32;
}

Value gelu(Builder& k, const Value& x) {
  return x * sigmoid(k, x * fma(x * x, 0.044715, 1) * (2 * std::sqrt(2 / std::numbers::pi)));
}

Value magnitude(Builder& k, const Value& x) { return is_float(x.type()) ? k.op("abs", {x}) : select(x < 0, -x, x); }

}  // namespace

const std::map<std::string_view, PointwiseLowering>& pointwise_lowerings() {
  using V = const Values&;
  static const std::map<std::string_view, PointwiseLowering> kAll = {
      {"+", [](Builder&, V v) { return v[0] + v[1]; }},
      {"-", [](Builder&, V v) { return v[0] - v[1]; }},
      {"*", [](Builder&, V v) { return v[0] * v[1]; }},
      {"/", [](Builder&, V v) { return is_float(v[0].type()) ? v[0] / v[1] : divide_integers(v[0], v[1]); }},
      {"%", modulo},
      {"<", [](Builder&, V v) { return v[0] < v[1]; }},
      {"<=", [](Builder&, V v) { return v[0] <= v[1]; }},
      {">", [](Builder&, V v) { return v[0] > v[1]; }},
      {">=", [](Builder&, V v) { return v[0] >= v[1]; }},
      {"==", [](Builder&, V v) { return v[0] == v[1]; }},
      {"!=", [](Builder&, V v) { return v[0] != v[1]; }},
      {"&", [](Builder&, V v) { return v[0] & v[1]; }},
      {"|", [](Builder&, V v) { return v[0] | v[1]; }},
      {"^", [](Builder&, V v) { return v[0] ^ v[1]; }},
      {"~", [](Builder&, V v) { return v[0] ^ Value::of(v[0].type(), -1); }},
      {"<<", [](Builder&, V v) { return shift(v[0], v[1], true); }},
      {">>", [](Builder&, V v) { return shift(v[0], v[1], false); }},
      {"random_bits", [](Builder&, V v) { return random_bits(v[0], v[1]); }},
      {"minimum", [](Builder&, V v) { return smaller_or_nan(v[0], v[1]); }},
      {"maximum", [](Builder&, V v) { return larger_or_nan(v[0], v[1]); }},
      {"where", [](Builder&, V v) { return select(v[0] != 0, v[1], v[2]); }},
      {"relu", [](Builder&, V v) { return select(v[0] < 0, 0, v[0]); }},
      {"abs", [](Builder& k, V v) { return magnitude(k, v[0]); }},
      {"floor", [](Builder& k, V v) { return round_down(k, v[0]); }},
      {"ceil", [](Builder& k, V v) { return -round_down(k, -v[0]); }},
      {"round", [](Builder& k, V v) { return is_float(v[0].type()) ? k.op("round", v) : v[0]; }},
      {"pow", [](Builder& k, V v) { return power(k, v[0], v[1]); }},
      {"sqrt", [](Builder& k, V v) { return k.op("sqrt", v); }},
      {"rsqrt", [](Builder& k, V v) { return inverse_root(k, v[0]); }},
      {"exp", [](Builder& k, V v) { return exponential(k, v[0]); }},
      {"log", [](Builder& k, V v) { return logarithm(k, v[0]); }},
      {"sin", [](Builder& k, V v) { return sine_cosine(k, v[0]).sine; }},
      {"cos", [](Builder& k, V v) { return sine_cosine(k, v[0]).cosine; }},
      {"tanh", [](Builder& k, V v) { return hyperbolic_tangent(k, v[0]); }},
      {"erf", [](Builder& k, V v) { return error_function(k, v[0]); }},
      {"sigmoid", [](Builder& k, V v) { return sigmoid(k, v[0]); }},
      {"softplus", [](Builder& k, V v) { return softplus(k, v[0]); }},
      {"silu", [](Builder& k, V v) { return v[0] * sigmoid(k, v[0]); }},
      {"gelu", [](Builder& k, V v) { return gelu(k, v[0]); }},
  };
  return kAll;
}

}  // namespace kgen
