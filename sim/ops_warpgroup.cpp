// wgmma. Each warp works out its own 16 rows at once, since the assembler keeps others off the sums until the wait.
// Its reads of shared memory last until then.
#include "sim/statement.h"
#include "support/bytes.h"
#include "support/small_floats.h"
#include "support/text.h"

namespace kgen::sim {
namespace {

constexpr int kRows = 16;
constexpr int kWidest = 256;
constexpr int kDeepest = 32;

/// A tile of rows of 128 bytes, swizzled in groups of eight.
struct Descriptor {
  uint32_t start, panel_stride, group_stride;

  Descriptor(Warp& w, uint64_t bits)
      : start((bits & 0x3fff) * 16),
        panel_stride((bits >> 16 & 0x3fff) * 16),
        group_stride((bits >> 32 & 0x3fff) * 16) {
    if (bits >> 48 != 0x4000)
      w.fault(cu::kIllegalInstruction, 0, "the simulator knows only descriptors with the 128-byte swizzle");
  }

  /// 16 bytes of a row.
  const char* unit(Warp& w, int row, int byte) const {
    const uint32_t at = start + byte / 128 * panel_stride + row / 8 * group_stride + row % 8 * 128 + byte % 128;
    const uint32_t address = kDynamicSharedBase + (at ^ at / 128 % 8 * 16);
    // One word stands for the unit in the search for races.
    if (w.block.shared_index(address, 16) < 0)
      w.fault(cu::kIllegalAddress, 0, "wgmma reads out of the bounds of shared memory");
    return w.products.add(w, address, 4, 0);
  }
};

struct Product {
  int columns, depth;
  Scalar type;
  bool transposed;
  std::vector<Register> sums, a;
  Register b, keeps;

  /// Every element of these types is exact in a float, and so is a product of two.
  void decode(const char* from, int count, float* to, int stride) const {
    static const std::vector<float> kHalves = [] {
      std::vector<float> all(1 << 16);
      for (uint32_t bits = 0; bits < all.size(); bits++) all[bits] = kHalf.decode(bits);
      return all;
    }();
    const auto each = [&]<class Bits>(Bits, auto convert) {
      for (int i = 0; i < count; i++) to[i * stride] = convert(read_as<Bits>(from + i * sizeof(Bits)));
    };
    switch (type.kind) {
      case 'f': return each(uint16_t{}, [table = kHalves.data()](uint32_t bits) { return table[bits]; });
      case 'h': return each(uint16_t{}, [](uint32_t bits) { return std::bit_cast<float>(bits << 16); });
      case 't': return each(uint32_t{}, [](uint32_t bits) { return std::bit_cast<float>(bits & 0xffffe000); });
      case 'e': return each(uint8_t{}, [](uint32_t bits) { return kE4m3.decode(bits); });
      default: return each(int8_t{}, [](float value) { return value; });
    }
  }

  void read_a(Warp& w, float* left) const {
    const int each = depth / 8;
    if (a.size() == 1) {
      const Descriptor tile(w, w.get(a[0], 0));
      for (int unit = 0; unit < 2 * kRows; unit++)
        decode(tile.unit(w, w.index % 4 * kRows + unit / 2, unit % 2 * 16), depth / 2, left + unit * depth / 2, 1);
      return;
    }
    for (int r = 0; r < 4; r++)
      for (int lane = 0; lane < kWarpSize; lane++)
        decode(reinterpret_cast<const char*>(w.lanes<uint32_t>(a[r]) + lane), each,
               left + (lane / 4 + r % 2 * 8) * depth + (r / 2 * 4 + lane % 4) * each, 1);
  }

  void read_b(Warp& w, float* right) const {
    const Descriptor tile(w, w.get(b, 0));
    for (int unit = 0; unit < 2 * columns; unit++) {
      if (transposed) {
        decode(tile.unit(w, unit % 16, unit / 16 * 16), 8, right + unit % 16 * columns + unit / 16 * 8, 1);
      } else {
        decode(tile.unit(w, unit / 2, unit % 2 * 16), depth / 2, right + unit % 2 * depth / 2 * columns + unit / 2,
               columns);
      }
    }
  }

  void run(Warp& w) const {
    std::array<float, size_t{kRows} * kDeepest> left;     // NOLINT(*-member-init): filled before they are read.
    std::array<float, size_t{kDeepest} * kWidest> right;  // NOLINT(*-member-init)
    read_a(w, left.data());
    read_b(w, right.data());
    const bool adds = w.get(keeps, 0) != 0;
    // A register's lanes are eight rows by four columns.
    for (int first = 0; first < columns; first += 8) {
      std::array<std::array<float, 8>, kRows> block{};
      for (int k = 0; k < depth; k++)
        for (int row = 0; row < kRows; row++)
          for (int n = 0; n < 8; n++)
            block[row][n] = std::fma(left[row * depth + k], right[k * columns + first + n], block[row][n]);
      for (int r = 0; r < 4; r++) {
        auto* lanes = w.lanes<uint32_t>(sums[first / 2 + r]);
        for (int lane = 0; lane < kWarpSize; lane++) {
          const float more = block[lane / 4 + r / 2 * 8][lane % 4 * 2 + r % 2];
          const uint32_t old = adds ? lanes[lane] : 0;
          lanes[lane] = type.kind == 's' ? old + static_cast<int32_t>(more)
                                         : std::bit_cast<uint32_t>(std::bit_cast<float>(old) + more);
          if (type.kind == 'e') lanes[lane] &= kFp8SumBits;
        }
      }
    }
  }
};

void multiply(Statement& s) {
  const Scalar sum = s.take_type();
  Product p{.type = s.take_type()};
  p.depth = 256 / p.type.bits;
  for (int n = 8; n <= kWidest; n += 8)
    if (s.take(strf("m64n{}k{}", n, p.depth))) p.columns = n;
  if (p.columns == 0 || sum.bits != 32 || s.take_type().kind != p.type.kind || p.type.pair || p.type.is('f', 32) ||
      (!p.type.is_float() && !p.type.is('s', 8)))
    s.unknown();
  const bool from_registers = s.operand(1).kind == Syntax::kList;
  p.sums = s.destinations(0, p.columns / 2, sum);
  p.a = from_registers ? s.sources(1, 4, kU32) : std::vector{s.source(1, kU64)};
  p.b = s.source(2, kU64);
  p.keeps = s.source(3, kPredicate);
  p.transposed = p.depth == 16 && s.operand(s.count() - 1).bits == 1;
  for (size_t i = 4; i + (p.depth == 16 ? 1 : 0) < s.count(); i++)
    if (s.operand(i).bits != (i < 6 ? 1 : 0)) s.reject("the simulator neither negates an operand nor transposes A");
  s.emit_collective({}, [p](Warp& w, Mask mask) {
    if (mask != kAllLanes)
      w.fault(cu::kIllegalInstruction, std::countr_zero(mask), "wgmma needs all lanes of four warps");
    p.run(w);
  });
}

}  // namespace

bool decode_warpgroup(Statement& s) {
  if ((s.name() != "wgmma" && s.name() != "setmaxnreg") || !s.take("sync") || !s.take("aligned")) return false;
  s.require(Feature::kWgmma);
  if (s.name() == "setmaxnreg") {
    s.take_any({"inc", "dec"}), s.take_type();
  } else if (s.take("commit_group")) {
    s.emit_collective({}, [](Warp& w, Mask) { w.products.commit(); });
  } else if (s.take("wait_group")) {
    s.emit_collective({}, [newest = s.operand(0).bits](Warp& w, Mask) { w.products.wait(w, newest); });
  } else if (s.take("mma_async")) {
    multiply(s);
  } else {
    return s.take("fence");
  }
  return true;
}

}  // namespace kgen::sim
