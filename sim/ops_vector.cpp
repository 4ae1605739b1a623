// The common arithmetic, as loops over all 32 lanes that the host's compiler vectorises. Rarer forms of the same
// instructions are left to the lane-by-lane decoders.
#include <algorithm>
#include <cmath>
#include <cstring>

#include "sim/statement.h"

namespace kgen::sim {
namespace {

template <class T>
constexpr Scalar kTypeOf{std::is_floating_point_v<T> ? 'f' : 'b', sizeof(T) * 8};

template <class T>
using Bits = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;

template <class T>
T in(Warp& w, Register r, int lane) {
  return std::bit_cast<T>(w.lanes<Bits<T>>(r)[lane]);
}

template <class R, class Compute>
void write_lanes(Warp& w, Register to, Mask mask, Compute compute) {
  std::array<Bits<R>, kWarpSize> values;  // NOLINT(*-member-init)
  for (int lane = 0; lane < kWarpSize; lane++) values[lane] = std::bit_cast<Bits<R>>(static_cast<R>(compute(lane)));
  auto* out = w.lanes<Bits<R>>(to);
  if (mask == kAllLanes) {
    std::memcpy(out, values.data(), sizeof values);
  } else {
    for_each_lane(mask, [&](int lane) { out[lane] = values[lane]; });
  }
}

/// The operands' types come from the function's own.
template <class R, class... In, class F>
bool emit(Statement& s, F function) {
  if (s.count() != sizeof...(In) + 1 || s.operand(0).kind == Syntax::kList || s.operand(1).kind == Syntax::kList)
    return false;
  if (s.name() == "cvt" && (s.operand(0).reg.bytes != sizeof(R) || ((s.operand(1).reg.bytes != sizeof(In)) || ...)))
    return false;
  [&]<size_t... I>(std::index_sequence<I...>) {
    const std::array from = {s.source(I + 1, kTypeOf<In>)...};
    s.emit([function, from, to = s.destination(0, kTypeOf<R>)](Warp& w, Mask mask) {
      const auto registers = from;
      write_lanes<R>(w, to, mask, [&](int lane) { return function(in<In>(w, registers[I], lane)...); });
    });
  }(std::index_sequence_for<In...>());
  return true;
}

template <class T, class F>
bool compare(Statement& s, F test) {
  if (s.count() != 3 || s.operand(0).kind != Syntax::kRegister) return false;
  s.emit([test, to = s.destination(0, kPredicate), a = s.source(1, kTypeOf<T>), b = s.source(2, kTypeOf<T>)](
             Warp& w, Mask mask) {
    Mask result = 0;
    for (int lane = 0; lane < kWarpSize; lane++)
      result |= (test(in<T>(w, a, lane), in<T>(w, b, lane)) ? 1U : 0U) << lane;
    w.predicate(to) = (w.predicate(to) & ~mask) | (result & mask);
  });
  return true;
}

template <class T>
bool set_predicate(Statement& s) {
  if (s.take("eq")) return compare<T>(s, std::equal_to<>());
  if (s.take("lt")) return compare<T>(s, std::less<>());
  if (s.take("le")) return compare<T>(s, std::less_equal<>());
  if (s.take("gt")) return compare<T>(s, std::greater<>());
  if (s.take("ge")) return compare<T>(s, std::greater_equal<>());
  return std::is_integral_v<T> && s.take("ne") && compare<T>(s, std::not_equal_to<>());
}

uint32_t permute(uint32_t a, uint32_t b, uint32_t selector) {
  uint32_t result = 0;
  for (int i = 0; i < 4; i++, selector >>= 4) {
    const uint32_t byte = ((selector & 4) != 0 ? b : a) >> (selector & 3) * 8 & 255;
    result |= ((selector & 8) != 0 ? (byte >> 7) * 255 : byte) << i * 8;
  }
  return result;
}

template <class A, class B>
uint32_t dot_bytes(uint32_t a, uint32_t b, uint32_t sum) {
  for (int shift = 0; shift < 32; shift += 8) sum += static_cast<A>(a >> shift) * static_cast<B>(b >> shift);
  return sum;
}

/// Instructions that see only bits.
template <class U>
bool bits(Statement& s) {
  const std::string_view name = s.name();
  if (name == "mov") return emit<U, U>(s, [](U a) { return a; });
  if (name != "selp" || s.count() != 4) return false;
  s.emit([to = s.destination(0, kTypeOf<U>), a = s.source(1, kTypeOf<U>), b = s.source(2, kTypeOf<U>),
          c = s.source(3, kPredicate)](Warp& w, Mask mask) {
    const Mask chosen = w.predicate(c);
    write_lanes<U>(w, to, mask, [&](int lane) {
      const U keep = U{0} - (chosen >> lane & 1);
      return (in<U>(w, a, lane) & keep) | (in<U>(w, b, lane) & ~keep);
    });
  });
  return true;
}

template <class T>
bool integer(Statement& s) {
  using U = std::make_unsigned_t<T>;
  constexpr uint32_t kWidth = sizeof(T) * 8;
  const std::string_view name = s.name();
  if (name == "setp") return set_predicate<T>(s);
  if (name == "shr")
    return emit<T, T, uint32_t>(s, [](T a, uint32_t n) {
      return n < kWidth ? a >> n : std::is_signed_v<T> ? a >> (kWidth - 1) : 0;
    });
  if (name == "min") return emit<T, T, T>(s, [](T a, T b) { return std::min(a, b); });
  if (name == "max") return emit<T, T, T>(s, [](T a, T b) { return std::max(a, b); });
  if constexpr (std::is_signed_v<T>) {
    if (name == "mul" && kWidth == 32 && s.take("wide"))
      return emit<int64_t, int32_t, int32_t>(s, [](int64_t a, int64_t b) { return a * b; });
    return integer<U>(s);
  } else {
    if (name == "mul" && kWidth == 32 && s.take("wide"))
      return emit<uint64_t, uint32_t, uint32_t>(s, [](uint64_t a, uint64_t b) { return a * b; });
    if (name == "add") return emit<U, U, U>(s, std::plus<>());
    if (name == "sub") return emit<U, U, U>(s, std::minus<>());
    if (name == "and") return emit<U, U, U>(s, std::bit_and<>());
    if (name == "or") return emit<U, U, U>(s, std::bit_or<>());
    if (name == "xor") return emit<U, U, U>(s, std::bit_xor<>());
    if (name == "shl") return emit<U, U, uint32_t>(s, [](U a, uint32_t n) { return n < kWidth ? a << n : 0; });
    if (name == "mul" && s.take("lo")) return emit<U, U, U>(s, std::multiplies<>());
    if (name == "mad" && s.take("lo")) return emit<U, U, U, U>(s, [](U a, U b, U c) { return a * b + c; });
    return bits<U>(s);
  }
}

template <class T>
bool real(Statement& s) {
  const std::string_view name = s.name();
  if (name == "setp") return set_predicate<T>(s);
  s.take("rn");
  if (name == "add") return emit<T, T, T>(s, std::plus<>());
  if (name == "sub") return emit<T, T, T>(s, std::minus<>());
  if (name == "mul") return emit<T, T, T>(s, std::multiplies<>());
  if (name == "neg") return emit<T, T>(s, std::negate<>());
  if (name == "abs") return emit<T, T>(s, [](T a) { return std::abs(a); });
  if (name == "fma") return emit<T, T, T, T>(s, [](T a, T b, T c) { return std::fma(a, b, c); });
  if (name == "max")
    return emit<T, T, T>(s, [](T a, T b) { return a > b || std::isnan(b) || (a == b && std::signbit(b)) ? a : b; });
  return bits<Bits<T>>(s);
}

/// Exact for every f16, with no branch.
float half_to_float(uint32_t bits) {
  const uint32_t magnitude = (bits & 0x7fff) << 13;
  const auto scaled = std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) * 0x1p112F);
  return std::bit_cast<float>((magnitude >= 0x0f800000 ? magnitude | 0x7f800000 : scaled) | (bits & 0x8000) << 16);
}

float brain_to_float(uint32_t bits) { return std::bit_cast<float>(bits << 16); }

/// To the nearest f16 or bf16, with no branch. Adding a power of two whose last place is the result's does the
/// rounding.
template <int kMantissa>
uint32_t narrow(double value) {
  constexpr int64_t kBias = (1 << (14 - kMantissa)) - 1;
  const auto magnitude = std::bit_cast<int64_t>(std::abs(value));
  const int64_t exponent = std::clamp(magnitude >> 52, 1024 - kBias, 1024 + kBias);
  const int64_t anchor = (exponent + 52 - kMantissa) << 52;
  const int64_t units = std::bit_cast<int64_t>(std::abs(value) + std::bit_cast<double>(anchor)) - anchor;
  const int64_t bits = std::min(((exponent - 1024 + kBias) << kMantissa) + units, (2 * kBias + 1) << kMantissa);
  return std::isnan(value) ? 0x7fff : static_cast<uint32_t>(bits) | (std::signbit(value) ? 0x8000 : 0);
}

template <int kMantissa, float (*kWiden)(uint32_t)>
bool pairs(Statement& s) {
  using U = uint32_t;
  if (!s.take("rn")) return false;
  if (s.name() == "cvt")
    return s.take("f32") &&
           emit<U, float, float>(s, [](float a, float b) { return narrow<kMantissa>(a) << 16 | narrow<kMantissa>(b); });
  return s.name() == "fma" && emit<U, U, U, U>(s, [](U a, U b, U c) {
           const auto half = [&](int shift) {
             return narrow<kMantissa>(double{kWiden(a >> shift)} * kWiden(b >> shift) + kWiden(c >> shift)) << shift;
           };
           return half(0) | half(16);
         });
}

bool convert(Statement& s, Scalar to) {
  const Scalar from = s.take_type();
  if (to.is('f', 32) && from.is('f', 16)) return emit<float, uint32_t>(s, [](uint32_t a) { return half_to_float(a); });
  if (to.is('f', 32) && from.is('s', 32) && s.take("rn")) return emit<float, int32_t>(s, [](int32_t a) { return a; });
  if (to.is_float() || from.is_float()) return false;
  if (to.bits == 64 && from.is('u', 32)) return emit<uint64_t, uint32_t>(s, [](uint32_t a) { return a; });
  if (to.is('u', 32) && from.bits == 64) return emit<uint32_t, uint64_t>(s, [](uint64_t a) { return a; });
  if ((to.is('u', 16) && from.is('u', 32)) || (to.is('u', 32) && from.is('u', 16)))
    return emit<uint32_t, uint32_t>(s, [](uint32_t a) { return a & 0xffff; });
  return false;
}

bool packed_bytes(Statement& s, Scalar type) {
  using U = uint32_t;
  if (s.name() == "prmt" && s.take("f4e"))
    return emit<U, U, U, U>(s, [](U a, U b, U c) { return permute(a, b, 0x3210 + c % 4 * 0x1111); });
  if (s.name() == "prmt") return emit<U, U, U, U>(s, [](U a, U b, U c) { return permute(a, b, c); });
  if (s.name() == "shf")
    return s.take("r") && s.take("wrap") &&
           emit<U, U, U, U>(s, [](U a, U b, U n) { return a >> (n & 31) | b << 1 << (31 - (n & 31)); });
  s.require(Feature::kDp4a);
  const bool a_signed = type.kind == 's';
  if (s.take_type().kind == 's')
    return a_signed ? emit<U, U, U, U>(s, [](U a, U b, U c) { return dot_bytes<int8_t, int8_t>(a, b, c); })
                    : emit<U, U, U, U>(s, [](U a, U b, U c) { return dot_bytes<uint8_t, int8_t>(a, b, c); });
  return emit<U, U, U, U>(s, [a_signed](U a, U b, U c) {
    return a_signed ? dot_bytes<int8_t, uint8_t>(a, b, c) : dot_bytes<uint8_t, uint8_t>(a, b, c);
  });
}

}  // namespace

bool decode_vector_arithmetic(Statement& s) {
  constexpr std::array<std::string_view, 21> kNames = {"add", "sub",  "mul",  "mad", "fma",  "neg", "abs",
                                                       "min", "max",  "and",  "or",  "xor",  "shl", "shr",
                                                       "mov", "selp", "setp", "cvt", "prmt", "shf", "dp4a"};
  if (std::ranges::count(kNames, s.name()) == 0 ||
      !s.take_any({"ftz", "sat", "cc", "rz", "rm", "rp", "NaN", "hi", "relu"}).empty())
    return false;
  const Scalar type = s.take_type();
  if (type.pair && type.bits == 16) {
    if (s.name() == "cvt") s.require(Feature::kBf16);
    return type.kind == 'f' ? pairs<10, half_to_float>(s) : pairs<7, brain_to_float>(s);
  }
  if (s.name() == "cvt") return convert(s, type);
  if (!s.take_any({"f16", "bf16"}).empty()) return false;
  if (s.name() == "prmt" || s.name() == "shf" || s.name() == "dp4a") return packed_bytes(s, type);
  if (type.bits < 32 || type.kind == 't') return false;
  if (type.kind == 'f') return type.bits == 32 ? real<float>(s) : real<double>(s);
  if (type.kind == 's') return type.bits == 32 ? integer<int32_t>(s) : integer<int64_t>(s);
  return type.bits == 32 ? integer<uint32_t>(s) : integer<uint64_t>(s);
}

}  // namespace kgen::sim
