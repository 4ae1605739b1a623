// Integer and predicate instructions, lane by lane. Operands arrive extended to 64 bits as their type says.
#include <algorithm>

#include "sim/statement.h"

namespace kgen::sim {
namespace {

using U = uint64_t;
__extension__ using Wide = __int128;

Wide widen(U value, Scalar type) { return type.kind == 's' ? Wide{static_cast<int64_t>(value)} : Wide{value}; }
U low_bits(U count) { return count >= 64 ? ~U{0} : (U{1} << count) - 1; }

/// add, sub and mad, with the carry flag.
bool with_carry(Statement& s, Scalar t, bool carry_out) {
  const std::string_view name = s.name();
  const bool multiplies = name.starts_with("mad");
  const bool high = multiplies && s.take_any({"hi", "lo"}) == "hi";
  const Register to = s.destination(0, t);
  const std::array from = {s.source(1, t), s.source(2, t), s.source(multiplies ? 3 : 2, t)};
  s.emit([=, carry_in = name.ends_with('c'), subtracts = name.starts_with("sub")](Warp& w, Mask mask) {
    for_each_lane(mask, [&](int lane) {
      U a = t.extend(w.get(from[0], lane));
      if (multiplies)
        a = static_cast<U>(static_cast<__uint128_t>(widen(a, t)) * widen(t.extend(w.get(from[1], lane)), t) >>
                           (high ? t.bits : 0));
      const Wide b = Wide{w.get(from[2], lane) & low_bits(t.bits)} + (carry_in ? w.carry >> lane & 1 : 0);
      const Wide sum = Wide{a & low_bits(t.bits)} + (subtracts ? -b : b);
      w.set(to, lane, static_cast<U>(sum));
      if (carry_out) w.carry = (w.carry & ~(1U << lane)) | (sum >> t.bits != 0 ? 1U : 0U) << lane;
    });
  });
  return true;
}

void multiply(Statement& s, Scalar t) {
  const std::string_view part = s.take_any({"lo", "hi", "wide"});
  const Scalar result{t.kind, part == "wide" ? std::min(2 * t.bits, 64) : t.bits};
  const int shift = part == "hi" ? t.bits : 0;
  const bool adds = s.name() == "mad";
  const auto function = [=](U a, U b, U c, U) {
    return static_cast<U>(static_cast<__uint128_t>(widen(a, t)) * widen(b, t) >> shift) + (adds ? c : 0);
  };
  if (adds) {
    s.emit_lanewise(result, {t, t, result}, function);
  } else {
    s.emit_lanewise(result, {t, t}, function);
  }
}

U extract_field(U a, U position, U length, Scalar t) {
  position &= 255, length &= 255;
  const U held = position >= static_cast<U>(t.bits) ? 0 : std::min(length, t.bits - position);
  const U field = held == 0 ? 0 : a >> position & low_bits(held);
  const bool negative = t.kind == 's' && length != 0 && (a >> std::min<U>(position + length - 1, t.bits - 1) & 1) != 0;
  return negative ? field | ~low_bits(held) : field;
}

bool bit_fields(Statement& s, Scalar t) {
  const std::string_view name = s.name();
  if (name == "bfe") {
    s.emit_lanewise(t, {t, kU32, kU32},
                    [=](U a, U position, U length, U) { return extract_field(a, position, length, t); });
  } else if (name == "bfi") {
    s.emit_lanewise(t, {t, t, kU32, kU32}, [](U a, U b, U position, U length) {
      const U mask = (position &= 255) >= 64 ? 0 : low_bits(length & 255) << position;
      return (b & ~mask) | (a << position % 64 & mask);
    });
  } else if (name == "shf") {
    s.emit_lanewise(
        t, {t, t, kU32},
        [left = s.take_any({"l", "r"}) == "l", wraps = s.take_any({"wrap", "clamp"}) == "wrap"](U a, U b, U n, U) {
          n = wraps ? n & 31 : std::min<U>(n, 32);
          return left ? (b << 32 | a) << n >> 32 : (b << 32 | a) >> n;
        });
  } else if (name == "lop3") {
    s.emit_lanewise(t, {t, t, t, kU32}, [](U a, U b, U c, U table) {
      U result = 0;
      for (int i = 0; i < 8; i++)
        result |= (0 - (table >> i & 1)) & ((i & 4) != 0 ? a : ~a) & ((i & 2) != 0 ? b : ~b) & ((i & 1) != 0 ? c : ~c);
      return result;
    });
  } else if (name == "bfind") {
    s.emit_lanewise(kU32, {t}, [=, amount = s.take("shiftamt")](U a, U, U, U) {
      const int top = static_cast<int>(std::bit_width(widen(a, t) < 0 ? ~a : a)) - 1;
      return static_cast<U>(amount && top >= 0 ? t.bits - 1 - top : top);
    });
  } else {
    return false;
  }
  return true;
}

U reverse(U a, int bits) {
  U result = 0;
  for (int i = 0; i < bits; i++) result |= (a >> i & 1) << (bits - 1 - i);
  return result;
}

struct Row {
  std::string_view name;
  char form;  ///< 1 or 2 operands of the type; s for a shift; c for a count of bits.
  U (*function)(U, U, Scalar);
};

constexpr auto kRows = std::to_array<Row>({
    {"add", '2', [](U a, U b, Scalar) { return a + b; }},
    {"sub", '2', [](U a, U b, Scalar) { return a - b; }},
    {"div", '2', [](U a, U b, Scalar t) { return b == 0 ? ~U{0} : static_cast<U>(widen(a, t) / widen(b, t)); }},
    {"rem", '2', [](U a, U b, Scalar t) { return b == 0 ? ~U{0} : static_cast<U>(widen(a, t) % widen(b, t)); }},
    {"min", '2', [](U a, U b, Scalar t) { return widen(a, t) < widen(b, t) ? a : b; }},
    {"max", '2', [](U a, U b, Scalar t) { return widen(a, t) < widen(b, t) ? b : a; }},
    {"and", '2', [](U a, U b, Scalar) { return a & b; }},
    {"or", '2', [](U a, U b, Scalar) { return a | b; }},
    {"xor", '2', [](U a, U b, Scalar) { return a ^ b; }},
    {"not", '1', [](U a, U, Scalar) { return ~a; }},
    {"cnot", '1', [](U a, U, Scalar) { return U{a == 0}; }},
    {"neg", '1', [](U a, U, Scalar) { return 0 - a; }},
    {"abs", '1', [](U a, U, Scalar t) { return widen(a, t) < 0 ? 0 - a : a; }},
    {"brev", '1', [](U a, U, Scalar t) { return reverse(a, t.bits); }},
    {"shl", 's', [](U a, U n, Scalar) { return n >= 64 ? 0 : a << n; }},
    {"shr", 's', [](U a, U n, Scalar t) { return static_cast<U>(widen(a, t) >> std::min<U>(n, 64)); }},
    {"popc", 'c', [](U a, U, Scalar) { return static_cast<U>(std::popcount(a)); }},
    {"clz", 'c', [](U a, U, Scalar t) { return static_cast<U>(t.bits - std::bit_width(a)); }},
});

}  // namespace

bool decode_integer(Statement& s) {
  constexpr auto kOthers =
      std::to_array<std::string_view>({"addc", "subc", "madc", "mul", "mad", "bfe", "bfi", "shf", "lop3", "bfind"});
  const std::string_view name = s.name();
  const auto* const row = std::ranges::find(kRows, name, &Row::name);
  if (row == kRows.end() && std::ranges::count(kOthers, name) == 0) return false;
  const Scalar t = s.take_type();
  if (t.is_float()) return false;
  if (const bool carry_out = s.take("cc"); carry_out || name == "addc" || name == "subc" || name == "madc")
    return with_carry(s, t, carry_out);
  if (name == "mul" || name == "mad") {
    multiply(s, t);
    return true;
  }
  if (row == kRows.end()) return bit_fields(s, t);
  const auto function = [t, apply = row->function](U a, U b, U, U) { return apply(a, b, t); };
  if (row->form == '2' || row->form == 's') {
    s.emit_lanewise(t, {t, row->form == 's' ? kU32 : t}, function);
  } else {
    s.emit_lanewise(row->form == 'c' ? kU32 : t, {t}, function);
  }
  return true;
}

}  // namespace kgen::sim
