// Float instructions, comparisons and conversions, lane by lane. Each is worked out in long double and rounded once.
// The approximate ones come out exact here, so they differ from a card in their last places.
#include <algorithm>
#include <cmath>

#include "sim/statement.h"

namespace kgen::sim {
namespace {

using U = uint64_t;
using Real = long double;

struct Rounding {
  char mode = 'n';  ///< n nearest, z towards zero, m down, p up.
  bool flush = false, saturate = false, relu = false, finite = false;

  explicit Rounding(Statement& s) {
    const std::string_view word = s.take_any({"rn", "rz", "rm", "rp", "rna", "approx", "full"});
    if (word.size() == 2) mode = word[1];
    flush = s.take("ftz"), saturate = s.take("sat"), relu = s.take("relu"), finite = s.take("satfinite");
  }

  Real read(Scalar t, U bits) const {
    const double value = t.decode(bits);
    return flush && t.bits == 32 && std::abs(value) < 0x1p-126 ? std::copysign(0.0, value) : value;
  }

  U write(Scalar t, Real value) const {
    if (saturate) value = std::fmin(std::fmax(value, 0), 1);
    if (relu && value < 0) value = 0;
    if (t.kind == 't') return (t.encode(static_cast<double>(value)) + 0x1000) & 0xffffe000;
    U bits = t.bits == 32 ? std::bit_cast<uint32_t>(static_cast<float>(value)) : t.encode(static_cast<double>(value));
    // The nearest value is one step from the one in any other direction, and steps are consecutive bit patterns.
    const Real nearest = t.decode(bits);
    const bool away = std::abs(nearest) > std::abs(value);
    if ((mode == 'z' && away) || (mode == 'm' && nearest > value) || (mode == 'p' && nearest < value))
      bits += away ? -1 : 1;
    if (finite && std::isinf(t.decode(bits))) bits--;
    return flush && t.bits == 32 && (bits & 0x7f800000) == 0 ? bits & 0x80000000 : bits;
  }
};

struct Row {
  std::string_view name;
  int operands;
  Real (*function)(Real, Real, Real);
};

Real pick(Real a, Real b, bool larger) {
  if (std::isnan(a) || std::isnan(b)) return std::isnan(a) ? b : a;
  return (a < b || (a == b && std::signbit(a))) == larger ? b : a;
}

constexpr auto kRows = std::to_array<Row>({
    {"add", 2, [](Real a, Real b, Real) { return a + b; }},
    {"sub", 2, [](Real a, Real b, Real) { return a - b; }},
    {"mul", 2, [](Real a, Real b, Real) { return a * b; }},
    {"div", 2, [](Real a, Real b, Real) { return a / b; }},
    {"fma", 3, [](Real a, Real b, Real c) { return a * b + c; }},
    {"mad", 3, [](Real a, Real b, Real c) { return a * b + c; }},
    {"min", 2, [](Real a, Real b, Real) { return pick(a, b, false); }},
    {"max", 2, [](Real a, Real b, Real) { return pick(a, b, true); }},
    {"copysign", 2, [](Real a, Real b, Real) { return std::copysign(b, a); }},
    {"neg", 1, [](Real a, Real, Real) { return -a; }},
    {"abs", 1, [](Real a, Real, Real) { return std::abs(a); }},
    {"rcp", 1, [](Real a, Real, Real) { return 1 / a; }},
    {"sqrt", 1, [](Real a, Real, Real) { return std::sqrt(a); }},
    {"rsqrt", 1, [](Real a, Real, Real) { return 1 / std::sqrt(a); }},
    {"ex2", 1, [](Real a, Real, Real) -> Real { return std::exp2(static_cast<double>(a)); }},
    {"lg2", 1, [](Real a, Real, Real) -> Real { return std::log2(static_cast<double>(a)); }},
    {"sin", 1, [](Real a, Real, Real) -> Real { return std::sin(static_cast<double>(a)); }},
    {"cos", 1, [](Real a, Real, Real) -> Real { return std::cos(static_cast<double>(a)); }},
    {"tanh", 1, [](Real a, Real, Real) -> Real { return std::tanh(static_cast<double>(a)); }},
});

void arithmetic(Statement& s, const Row& row) {
  const Scalar t = s.take_type();
  // In mixed precision, all operands but the last are narrower than the result.
  const Scalar first = Scalar::parse(s.take_any({"f16", "bf16"})).value_or(t);
  const Scalar second = row.operands == 3 ? first : t;
  const auto function = [=, rounding = Rounding(s), keeps_nan = s.take("NaN")](U a, U b, U c, U) {
    U result = 0;
    for (int shift = 0; shift < t.total_bits(); shift += t.bits) {
      const Real x = rounding.read(first, a >> shift);
      const Real y = rounding.read(second, b >> shift);
      result |= rounding.write(
                    t, keeps_nan && std::isunordered(x, y) ? x + y : row.function(x, y, rounding.read(t, c >> shift)))
                << shift;
    }
    return result;
  };
  if (row.operands == 1) s.emit_lanewise(t, {t}, function);
  if (row.operands == 2) s.emit_lanewise(t, {first, t}, function);
  if (row.operands == 3) s.emit_lanewise(t, {first, second, t}, function);
}

/// A 64-bit integer is exact in a long double.
Real value_of(Scalar t, U bits, const Rounding& rounding) {
  return t.is_float()    ? rounding.read(t, bits)
         : t.kind == 's' ? static_cast<Real>(static_cast<int64_t>(bits))
                         : static_cast<Real>(bits);
}

void compare(Statement& s) {
  // Which outcomes make the test true: 1 less, 2 equal, 4 greater, 8 unordered.
  constexpr auto kTests = std::to_array<std::pair<std::string_view, int>>({{"lt", 1},
                                                                           {"eq", 2},
                                                                           {"le", 3},
                                                                           {"gt", 4},
                                                                           {"ne", 5},
                                                                           {"ge", 6},
                                                                           {"num", 7},
                                                                           {"nan", 8},
                                                                           {"ltu", 9},
                                                                           {"equ", 10},
                                                                           {"leu", 11},
                                                                           {"gtu", 12},
                                                                           {"neu", 13},
                                                                           {"geu", 14},
                                                                           {"lo", 1},
                                                                           {"ls", 3},
                                                                           {"hi", 4},
                                                                           {"hs", 6}});
  const auto* const test = std::ranges::find_if(kTests, [&](const auto& entry) { return s.take(entry.first); });
  if (test == kTests.end()) s.unknown();
  const Scalar result = s.name() == "set" ? s.take_type() : kPredicate;
  const Scalar t = s.take_type();
  if (t.pair) s.unknown();
  const std::string_view combine = s.take_any({"and", "or", "xor"});
  const auto function = [=, outcomes = test->second, rounding = Rounding(s)](U a, U b, U c, U) {
    const Real x = value_of(t, a, rounding);
    const Real y = value_of(t, b, rounding);
    U holds = (outcomes & (x < y ? 1 : x == y ? 2 : x > y ? 4 : 8)) != 0 ? 1 : 0;
    if (!combine.empty()) holds = combine == "and" ? holds & c : combine == "or" ? holds | c : holds ^ c;
    return result.is_float() ? result.encode(static_cast<double>(holds)) : 0 - holds;
  };
  if (combine.empty()) {
    s.emit_lanewise(result, {t, t}, function);
  } else {
    s.emit_lanewise(result, {t, t, kPredicate}, function);
  }
}

U saturate(Scalar t, Real value) {
  const Real range = std::ldexp(Real{1}, t.kind == 's' ? t.bits - 1 : t.bits);
  if (std::isnan(value)) return t.bits == 64 ? U{1} << 63 : 0;
  value = std::clamp(value, t.kind == 's' ? -range : 0, range - 1);
  return value < 0 ? static_cast<U>(static_cast<int64_t>(value)) : static_cast<U>(value);
}

void convert(Statement& s) {
  const Scalar to = s.take_type();
  const Scalar from = s.take_type();
  if (to.kind == 'p' || from.kind == 'p') s.unknown();
  const std::string_view whole = s.take_any({"rni", "rzi", "rmi", "rpi"});
  const Rounding rounding(s);
  if (to.pair && !from.pair) {
    s.require(Feature::kBf16);
    s.emit_lanewise(to, {from, from}, [=](U a, U b, U, U) {
      return rounding.write(to, rounding.read(from, a)) << to.bits | rounding.write(to, rounding.read(from, b));
    });
    return;
  }
  s.emit_lanewise(to, {from}, [=, direction = whole.empty() ? ' ' : whole[1]](U a, U, U, U) {
    if (!to.is_float() && !from.is_float() && !rounding.saturate) return a;
    Real x = value_of(from, a, rounding);
    if (direction != ' ')
      x = direction == 'n'   ? std::nearbyint(x)
          : direction == 'z' ? std::trunc(x)
          : direction == 'm' ? std::floor(x)
                             : std::ceil(x);
    if (!to.is_float()) return saturate(to, x);
    return rounding.write(to, x) | (to.pair ? rounding.write(to, rounding.read(from, a >> from.bits)) << to.bits : 0);
  });
}

void classify(Statement& s) {
  const std::string_view test = s.take_any({"finite", "infinite", "number", "notanumber"});
  const Scalar t = s.take_type();
  s.emit_lanewise(kPredicate, {t}, [=](U a, U, U, U) -> U {
    const double x = t.decode(a);
    return test == "finite"     ? std::isfinite(x)
           : test == "infinite" ? std::isinf(x)
                                : std::isnan(x) == (test == "notanumber");
  });
}

}  // namespace

bool decode_float(Statement& s) {
  const std::string_view name = s.name();
  if (const auto* const row = std::ranges::find(kRows, name, &Row::name); row != kRows.end()) {
    arithmetic(s, *row);
  } else if (name == "setp" || name == "set") {
    compare(s);
  } else if (name == "cvt") {
    convert(s);
  } else if (name == "testp") {
    classify(s);
  } else {
    return false;
  }
  return true;
}

}  // namespace kgen::sim
