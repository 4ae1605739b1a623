// Moves, loads, stores and atomics.
#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstring>

#include "sim/statement.h"
#include "support/bytes.h"

namespace kgen::sim {
namespace {

using U = uint64_t;

/// A register to or from a list of narrower ones.
void move_parts(Statement& s, Scalar t) {
  const bool packs = s.operand(1).kind == Syntax::kList;
  const size_t count = s.operand(packs ? 1 : 0).items.size();
  if (count == 0 || t.bits % (8 * count) != 0) s.unknown();
  const Scalar part{'b', t.bits / static_cast<int>(count)};
  const std::vector<Register> parts = packs ? s.sources(1, count, part) : s.destinations(0, count, part);
  const Register whole = packs ? s.destination(0, t) : s.source(1, t);
  if (t.bits == 32 && count == 2) {  // Common enough for a loop of its own.
    s.emit([=, low = parts[0], high = parts[1]](Warp& w, Mask mask) {
      const std::array lanes = {w.lanes<uint32_t>(whole), w.lanes<uint32_t>(low), w.lanes<uint32_t>(high)};
      for_each_lane(mask, [&](int i) {
        const uint32_t word = packs ? (lanes[1][i] & 0xffff) | lanes[2][i] << 16 : lanes[0][i];
        packs ? lanes[0][i] = word : (lanes[1][i] = word & 0xffff, lanes[2][i] = word >> 16);
      });
    });
    return;
  }
  s.emit([=](Warp& w, Mask mask) {
    for_each_lane(mask, [&](int lane) {
      U value = packs ? 0 : w.get(whole, lane);
      for (size_t i = 0; i < count; i++) {
        if (packs) value |= part.extend(w.get(parts[i], lane)) << i * part.bits;
        if (!packs) w.set(parts[i], lane, part.extend(value >> i * part.bits));
      }
      if (packs) w.set(whole, lane, value);
    });
  });
}

/// Takes the modifiers that order an access or place it in a cache. True if it may be part of a wait.
bool take_ordering(Statement& s) {
  s.take_any({"cta", "cluster", "gpu", "sys"});
  s.take_any({"ca", "cg", "cs", "lu", "cv", "wb", "wt", "L1::no_allocate", "L1::evict_last", "L1::evict_first"});
  s.take_any({"L2::64B", "L2::128B", "L2::256B"});
  s.take("L2::cache_hint");
  s.take("weak");
  return !s.take_any({"volatile", "relaxed", "acquire", "release", "acq_rel"}).empty();
}

struct Access {
  Space space;
  Scalar type;
  Address address;
  size_t count;
  bool ordered;

  Access(Statement& s, size_t operand)
      : space(s.take_space()), type(s.take_type()), address(s.address(operand)), ordered(take_ordering(s)) {
    const std::string_view vector = s.take_any({"v2", "v4", "v8"});
    count = vector.empty() ? 1 : vector[1] - '0';
    if (type.kind == 'p' || count * type.total_bits() > 256) s.unknown();
    // A device function's parameters live in local memory.
    if (space == Space::kParameter && s.operand(operand).space == Space::kLocal) space = Space::kLocal;
  }
  uint32_t size() const { return type.total_bits() / 8; }
};

void load(Statement& s) {
  const Access a(s, 1);
  const std::vector<Register> to = s.destinations(0, a.count, a.type, true);
  if (!a.ordered && a.size() == 4 && std::ranges::all_of(to, [](Register r) { return r.bytes == 4; })) {
    // Plain loads of words are common enough for a loop of their own.
    s.emit([a, to](Warp& w, Mask mask) {
      for_each_lane(mask, [&](int lane) {
        const char* from = w.read(a.space, a.address.at(w, lane), 4 * a.count, lane);
        for (const Register r : to) {
          w.lanes<uint32_t>(r)[lane] = read_as<uint32_t>(from);
          from += 4;
        }
      });
    });
    return;
  }
  s.emit([a, to](Warp& w, Mask mask) {
    const uint32_t size = a.size();
    if (a.ordered) w.note_polling(), std::atomic_thread_fence(std::memory_order_seq_cst);
    for_each_lane(mask, [&](int lane) {
      const bool is_volatile_shared = a.ordered && a.space == Space::kShared;
      const uint64_t address = a.address.at(w, lane);
      const char* from = is_volatile_shared ? w.memory(a.space, address, size * a.count, lane, RaceDetector::kAtomic)
                                            : w.read(a.space, address, size * a.count, lane);
      for (const Register r : to) {
        w.set(r, lane,
              a.type.extend(size == 8   ? read_as<U>(from)
                            : size == 4 ? read_as<uint32_t>(from)
                            : size == 2 ? read_as<uint16_t>(from)
                                        : read_as<uint8_t>(from)));
        from += size;
      }
    });
  });
}

void store(Statement& s) {
  const Access a(s, 0);
  const std::vector<Register> from = s.sources(1, a.count, a.type, true);
  s.emit([a, from](Warp& w, Mask mask) {
    const uint32_t bytes = a.size() * a.count;
    if (a.ordered) std::atomic_thread_fence(std::memory_order_seq_cst);
    for_each_lane(mask, [&](int lane) {
      std::array<char, 40> data{};
      for (size_t i = 0; i < a.count; i++) write_as(&data[i * a.size()], w.get(from[i], lane));
      std::memcpy(w.memory(a.space, a.address.at(w, lane), bytes, lane,
                           a.ordered ? RaceDetector::kAtomic : RaceDetector::kWrite, data.data()),
                  data.data(), bytes);
    });
  });
}

U combine(std::string_view op, Scalar t, U old, U b, U c) {
  const bool less = t.kind == 's' ? static_cast<int64_t>(old) < static_cast<int64_t>(b) : old < b;
  if (op == "add" && t.is_float())
    return t.encode(t.decode(old) + t.decode(b)) |
           (t.pair ? t.encode(t.decode(old >> t.bits) + t.decode(b >> t.bits)) << t.bits : 0);
  if (op == "add") return old + b;
  if (op == "min" || op == "max") return less == (op == "min") ? old : b;
  if (op == "and" || op == "or") return op == "and" ? old & b : old | b;
  if (op == "inc") return old >= b ? 0 : old + 1;
  if (op == "dec") return old == 0 || old > b ? b : old - 1;
  if (op == "cas") return old == b ? c : old;
  return op == "xor" ? old ^ b : b;
}

template <class T, class Update>
U update_atomically(char* at, Update update) {
  const std::atomic_ref cell(*reinterpret_cast<T*>(at));
  T old = cell.load();
  while (!cell.compare_exchange_weak(old, static_cast<T>(update(old)))) {
  }
  return old;
}

void atomic(Statement& s) {
  const size_t first = s.name() == "atom" ? 1 : 0;
  const Access a(s, first);
  const std::string_view op = s.take_any({"add", "min", "max", "and", "or", "xor", "inc", "dec", "exch", "cas"});
  s.take("noftz");
  if (op.empty() || a.count != 1 || a.size() < 2) s.unknown();
  const Register to = s.destination(first == 1 ? s.operand(0) : Syntax{.kind = Syntax::kSink}, a.type);
  const Register b = s.source(first + 1, a.type);
  const Register c = op == "cas" ? s.source(first + 2, a.type) : b;
  s.emit([=](Warp& w, Mask mask) {
    w.note_polling();
    for_each_lane(mask, [&](int lane) {
      char* at = w.memory(a.space, a.address.at(w, lane), a.size(), lane, RaceDetector::kAtomic);
      const auto update = [&](U old) {
        return combine(op, a.type, a.type.extend(old), a.type.extend(w.get(b, lane)), w.get(c, lane));
      };
      w.set(to, lane,
            a.size() == 8   ? update_atomically<U>(at, update)
            : a.size() == 4 ? update_atomically<uint32_t>(at, update)
                            : update_atomically<uint16_t>(at, update));
    });
  });
}

}  // namespace

/// Both clocks are the host's, so a simulated SM runs at 1 GHz.
bool decode_clock(Statement& s) {
  if (s.name() != "mov" || s.count() != 2 || s.operand(1).kind != Syntax::kClock) return false;
  s.emit([to = s.destination(0, s.take_type())](Warp& w, Mask mask) {
    const std::chrono::nanoseconds now = std::chrono::steady_clock::now().time_since_epoch();
    for_each_lane(mask, [&](int lane) { w.set(to, lane, now.count()); });
  });
  return true;
}

bool decode_move(Statement& s) {
  const std::string_view name = s.name();
  if (name != "mov" && name != "selp" && name != "cvta" && name != "mapa") return false;
  const Scalar t = s.take_type();
  if (name == "selp") {
    s.emit_lanewise(t, {t, t, kPredicate}, [](U a, U b, U c, U) { return c != 0 ? a : b; });
  } else if (name == "mapa") {
    s.require(Feature::kBulkCopy);
    if (!s.take("shared::cluster")) s.unknown();
    s.emit_lanewise(t, {t, kU32}, [](U a, U rank, U, U) { return a % (1 << kRankShift) + ((rank + 1) << kRankShift); });
  } else if (name == "cvta") {
    const Space space = s.take_space();
    const U window = space == Space::kShared      ? kSharedWindow
                     : space == Space::kLocal     ? kLocalWindow
                     : space == Space::kParameter ? kParameterWindow
                                                  : 0;
    s.emit_lanewise(t, {t}, [shift = s.take("to") ? 0 - window : window](U a, U, U, U) { return a + shift; });
  } else if (s.operand(0).kind == Syntax::kList || s.operand(1).kind == Syntax::kList) {
    move_parts(s, t);
  } else {
    s.emit_lanewise(t, {t}, [](U a, U, U, U) { return a; });
  }
  return true;
}

bool decode_memory(Statement& s) {
  const std::string_view name = s.name();
  if (name == "ld" || name == "ldu") {
    load(s);
  } else if (name == "st") {
    store(s);
  } else if (name == "atom" || name == "red") {
    atomic(s);
  } else if (name == "prefetch" || name == "createpolicy") {
    s.take_space();
    while (!s.take_any({"L1", "L2", "fractional", "L2::evict_first", "L2::evict_last", "b64", "tensormap"}).empty()) {
    }
  } else {
    return false;
  }
  return true;
}

}  // namespace kgen::sim
