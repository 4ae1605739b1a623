// Instructions in which a warp's lanes exchange values: shuffles, votes and the tensor cores.
#include <cstring>

#include "sim/statement.h"
#include "support/bytes.h"
#include "support/small_floats.h"
#include "support/text.h"

namespace kgen::sim {
namespace {

using Lanes = std::array<uint32_t, kWarpSize>;

void shuffle(Statement& s) {
  const char mode = s.take("up") ? 'u' : s.take("down") ? 'd' : s.take("bfly") ? 'x' : s.take("idx") ? 'i' : '?';
  if (mode == '?' || !s.take("b32")) s.unknown();
  const bool reports = s.operand(0).kind == Syntax::kList;
  const Register to = s.destination(reports ? s.list(0, 2)[0] : s.operand(0), kU32);
  const Register valid = reports ? s.destination(s.list(0, 2)[1], kPredicate) : Register();
  s.emit_collective(4, [=, a = s.source(1, kU32), b = s.source(2, kU32), c = s.source(3, kU32)](Warp& w, Mask mask) {
    const auto values = read_as<Lanes>(w.lanes<uint32_t>(a));
    for_each_lane(mask, [&](int lane) {
      const auto offset = static_cast<int>(w.lanes<uint32_t>(b)[lane] & 31);
      const auto segment = static_cast<int>(w.lanes<uint32_t>(c)[lane] >> 8 & 31);
      const int limit = (lane & segment) | (static_cast<int>(w.lanes<uint32_t>(c)[lane] & 31) & ~segment);
      const int source = mode == 'u'   ? lane - offset
                         : mode == 'd' ? lane + offset
                         : mode == 'x' ? lane ^ offset
                                       : (lane & segment) | (offset & ~segment);
      const bool within = mode == 'u' ? source >= limit : source <= limit;
      w.lanes<uint32_t>(to)[lane] = values[within ? source : lane];
      if (reports) w.set(valid, lane, within);
    });
  });
}

void vote(Statement& s) {
  const std::string_view mode = s.take_any({"any", "all", "uni", "ballot"});
  const Register to = s.destination(0, s.take_type());
  s.emit_collective(2, [=, a = s.source(1, kPredicate), flip = s.operand(1).negated ? kAllLanes : 0,
                        members = s.source(2, kU32)](Warp& w, Mask mask) {
    const Mask all_votes = w.predicate(a) ^ flip;
    for_each_lane(mask, [&](int lane) {
      const Mask voters = mask & w.lanes<Mask>(members)[lane];
      const Mask votes = all_votes & voters;
      w.set(to, lane,
            mode == "ballot" ? votes
            : mode == "any"  ? votes != 0
                             : votes == voters || (mode == "uni" && votes == 0));
    });
  });
}

void reduce(Statement& s) {
  s.require(Feature::kWideMma);
  const std::string_view op = s.take_any({"add", "min", "max", "and", "or", "xor"});
  const Scalar t = s.take_type();
  s.emit_collective(
      2, [=, to = s.destination(0, kU32), a = s.source(1, kU32), members = s.source(2, kU32)](Warp& w, Mask mask) {
        const auto values = read_as<Lanes>(w.lanes<uint32_t>(a));
        for_each_lane(mask, [&](int lane) {
          auto x = static_cast<int64_t>(t.extend(values[lane]));
          for_each_lane(mask & w.lanes<Mask>(members)[lane] & ~(1U << lane), [&](int other) {
            const auto y = static_cast<int64_t>(t.extend(values[other]));
            x = op == "add"   ? x + y
                : op == "min" ? std::min(x, y)
                : op == "max" ? std::max(x, y)
                : op == "and" ? x & y
                : op == "or"  ? x | y
                              : x ^ y;
          });
          w.set(to, lane, x);
        });
      });
}

void expect_whole_warp(Warp& w, Mask mask) {
  if (mask != kAllLanes)
    w.fault(cu::kIllegalInstruction, std::countr_zero(mask), "this instruction needs all 32 lanes of the warp");
}

void load_matrix(Statement& s) {
  s.require(Feature::kMma);
  const size_t count = s.take("x4") ? 4 : s.take("x2") ? 2 : 1;
  if ((count == 1 && !s.take("x1")) || !s.take("m8n8") || !s.take("b16")) s.unknown();
  s.emit_collective({}, [to = s.destinations(0, count, kU32), address = s.address(1), space = s.take_space(),
                         transposed = s.take("trans")](Warp& w, Mask mask) {
    expect_whole_warp(w, mask);
    std::array<std::array<uint16_t, 8>, kWarpSize> rows{};
    for (int lane = 0; lane < 8 * std::ssize(to); lane++)
      std::memcpy(rows[lane].data(), w.read(space, address.at(w, lane), 16, lane), 16);
    for (size_t m = 0; m < to.size(); m++) {
      for (size_t lane = 0; lane < kWarpSize; lane++) {
        const auto element = [&](size_t i) -> uint32_t {
          return transposed ? rows[m * 8 + lane % 4 * 2 + i][lane / 4] : rows[m * 8 + lane / 4][lane % 4 * 2 + i];
        };
        w.lanes<uint32_t>(to[m])[lane] = element(0) | element(1) << 16;
      }
    }
  });
}

/// In every fragment, lane 4 g + t holds part of row g of A or C, or of column g of B. A register holds the t-th 32
/// bits of a 16-byte run along K; A's registers alternate between rows g and g + 8.
struct MatrixProduct {
  static constexpr int kDeepest = 32;
  int rows, depth;
  Scalar a_type, b_type;
  std::vector<Register> d, a, b, c;

  template <class T>
  using Matrix = std::array<std::array<T, kDeepest>, 16>;

  /// `convert` takes a word whose low bits are the element.
  template <int kBits, class T, class Convert>
  static void unpack_with(Warp& w, const std::vector<Register>& registers, size_t halves, Matrix<T>& out,
                          Convert convert) {
    constexpr size_t kEach = 32 / kBits;
    for (size_t r = 0; r < registers.size(); r++) {
      const uint32_t* words = w.lanes<uint32_t>(registers[r]);
      for (size_t group = 0; group < 8; group++) {
        T* to = &out[group + r % halves * 8][r / halves * 4 * kEach];
        for (size_t i = 0; i < 4 * kEach; i++) to[i] = convert(words[group * 4 + i / kEach] >> i % kEach * kBits);
      }
    }
  }

  static void unpack(Warp& w, const std::vector<Register>& registers, Scalar type, size_t halves,
                     Matrix<int16_t>& out) {
    unpack_with<8>(w, registers, halves, out,
                   [type](uint32_t bits) { return static_cast<int16_t>(type.extend(bits)); });
  }

  static void unpack(Warp& w, const std::vector<Register>& registers, Scalar type, size_t halves, Matrix<float>& out) {
    if (type.kind == 'e') {
      unpack_with<8>(w, registers, halves, out, [](uint32_t bits) { return kE4m3.decode(bits); });
    } else if (type.kind == 'h') {
      unpack_with<16>(w, registers, halves, out, [](uint32_t bits) { return kBfloat.decode(bits); });
    } else if (type.bits == 16) {
      unpack_with<16>(w, registers, halves, out, [](uint32_t bits) { return kHalf.decode(bits); });
    } else {
      const uint32_t kept = type.kind == 't' ? 0xffffe000 : ~uint32_t{0};
      unpack_with<32>(w, registers, halves, out, [kept](uint32_t bits) { return std::bit_cast<float>(bits & kept); });
    }
  }

  template <class Sum>
  using Sums = std::array<std::array<Sum, 8>, 16>;

  /// The operands are padded with zeros, and a fixed depth lets the host's compiler vectorise along it.
  Sums<int32_t> multiply(const Matrix<int16_t>& left, const Matrix<int16_t>& right) const {
    Sums<int32_t> sums{};
    for (int row = 0; row < rows; row++)
      for (int n = 0; n < 8; n++)
        for (int k = 0; k < kDeepest; k++) sums[row][n] += left[row][k] * right[n][k];
    return sums;
  }

  /// A sum of floats must keep its order, so these loops vectorise along the columns.
  Sums<double> multiply(const Matrix<float>& left, const Matrix<float>& right) const {
    Sums<double> sums{};
    for (int k = 0; k < depth; k++) {
      std::array<double, 8> columns{};
      for (int n = 0; n < 8; n++) columns[n] = right[n][k];
      for (int row = 0; row < rows; row++)
        for (int n = 0; n < 8; n++) sums[row][n] += left[row][k] * columns[n];
    }
    return sums;
  }

  template <class T, class Stored>
  void run(Warp& w) const {
    Matrix<T> left{};
    Matrix<T> right{};
    unpack(w, a, a_type, rows / 8, left);
    unpack(w, b, b_type, 1, right);
    const auto sums = multiply(left, right);
    std::array<Lanes, 4> results{};
    for (size_t r = 0; r < d.size(); r++) {
      for (size_t lane = 0; lane < kWarpSize; lane++) {
        const auto sum = sums[lane / 4 + r / 2 * 8][lane % 4 * 2 + r % 2];
        results[r][lane] =
            std::bit_cast<uint32_t>(static_cast<Stored>(sum + std::bit_cast<Stored>(w.lanes<uint32_t>(c[r])[lane])));
        if (a_type.kind == 'e') results[r][lane] &= kFp8SumBits;
      }
    }
    for (size_t r = 0; r < d.size(); r++) write_as(w.lanes<uint32_t>(d[r]), results[r]);
  }
};

void multiply_matrices(Statement& s) {
  const std::string_view shape = s.take_any({"m8n8k16", "m16n8k8", "m16n8k16", "m16n8k32"});
  if (shape.empty() || !s.take("row") || !s.take("col")) s.unknown();
  const Scalar sum = s.take_type();
  MatrixProduct p{shape[1] == '8' ? 8 : 16,
                  static_cast<int>(parse_integer(shape.substr(shape.find('k') + 1)).value_or(0)), s.take_type(),
                  s.take_type()};
  const int bits = p.depth * p.a_type.bits;
  if (sum.bits != 32 || s.take_type().bits != 32 || p.a_type.bits != p.b_type.bits || (bits != 128 && bits != 256) ||
      sum.is_float() != p.a_type.is_float() || (!sum.is_float() && p.a_type.bits != 8))
    s.unknown();
  if (p.a_type.kind == 'e') s.require(Feature::kFp8);
  s.require(shape == "m8n8k16" || (shape == "m16n8k8" && p.a_type.kind == 'f') ? Feature::kMma : Feature::kWideMma);
  p.d = s.destinations(0, p.rows / 4, sum);
  p.a = s.sources(1, p.rows * bits / 1024, kU32);
  p.b = s.sources(2, bits / 128, kU32);
  p.c = s.sources(3, p.rows / 4, sum);
  s.emit_collective({}, [p, integers = !sum.is_float()](Warp& w, Mask mask) {
    expect_whole_warp(w, mask);
    if (integers) {
      p.run<int16_t, uint32_t>(w);
    } else {
      p.run<float, float>(w);
    }
  });
}

}  // namespace

bool decode_collective(Statement& s) {
  if (s.name() == "activemask") {
    s.emit([to = s.destination(0, s.take_type())](Warp& w, Mask mask) {
      for_each_lane(mask, [&](int lane) { w.set(to, lane, mask); });
    });
    return true;
  }
  using Decoder = void (*)(Statement&);
  for (const auto& [name, decoder] : {std::pair<std::string_view, Decoder>{"shfl", shuffle},
                                      {"vote", vote},
                                      {"redux", reduce},
                                      {"ldmatrix", load_matrix},
                                      {"mma", multiply_matrices}}) {
    if (s.name() != name || !s.take("sync")) continue;
    s.require(Feature::kWarpSync);
    s.take("aligned");
    decoder(s);
    return true;
  }
  return false;
}

}  // namespace kgen::sim
