// Exact products with few outputs and a long K, such as the scores of a router. Their results are too few for the tiles
// of a GEMM to fill the card, so a block takes a small tile and its warps share out K.
//
// Each operand is the sum of a high and a low part that TF32 can hold. Three products of those on the tensor cores
// leave out less than 2^-20 of each term. The weights are the A operand and the tokens are the columns of B. A
// product's order along K is free, so a lane loads four consecutive columns of both straight from global memory.
#include <cmath>

#include "compiler/kernel/math.h"
#include "compiler/schedules/gemm/gemm.h"
#include "compiler/tiles/roles.h"
#include "compiler/tiles/warp_products.h"

namespace kgen {
namespace {

constexpr int kOwn = 4;  ///< Columns of a lane in a step.
constexpr int kStep = 4 * kOwn;
constexpr int kFragmentTokens = 8;
constexpr int kFragmentBytes = kWarpRows * kFragmentTokens * 4;

struct Tiles {
  int down;    ///< Fragments along the outputs.
  int across;  ///< Fragments along the tokens.
  int warps;
  int unroll;
  int resident;

  int outputs() const { return down * kWarpRows; }
  int tokens() const { return across * kFragmentTokens; }
  int64_t count(const Matrix& matrix) const { return ceil_div(matrix.outputs.number, outputs()); }
  /// For one tile of tokens.
  int64_t count(const Products& p) const {
    int64_t all = 0;
    for (const Matrix& matrix : p.matrices) all += count(matrix);
    return all;
  }
};

struct Parts {
  Values high, low;

  explicit Parts(const Values& elements) {
    for (const Value& element : elements) {
      high.push_back(element.as(Type::kU32) & 0xffffe000);
      low.push_back((element - high.back().as(Type::kF32)).as(Type::kU32));
    }
  }
};

class NarrowGemm {
 public:
  NarrowGemm(const Case& c, const Products& p, const Tiles& t)
      : k_(c, "gemm_narrow", t.warps * kWarpSize),
        p_(p),
        t_(t),
        sums_(k_.shared(int64_t{t.down} * t.across * t.warps * kFragmentBytes)),
        statistics_(k_.shared(int64_t{t.tokens()} * t.warps * 4)) {
    k_.function().resident_blocks = t.resident;
  }

  void build() {
    const Value first_token = k_.block() / t_.count(p_) * t_.tokens();
    k_.release_next();
    k_.prefetch_constants(p_.step);
    for_own_tile([&](size_t m, const Value& first_output) {
      k_.when(first_token == 0, [&] { prefetch(p_.matrices[m], first_output); });
    });
    k_.await_previous();
    for_own_tile([&](size_t m, const Value& first_output) {
      multiply(p_.matrices[m], first_token, first_output);
      k_.run("barrier");
      k_.mark_epilogue();
      finish(m, first_token, first_output);
    });
    k_.launch(ceil_div(Expr(p_.tokens), t_.tokens()) * t_.count(p_));
  }

 private:
  void for_own_tile(const std::function<void(size_t matrix, const Value& first_output)>& body) {
    int64_t before = 0;
    for (size_t m = 0; m < p_.matrices.size(); m++) {
      const Value tile = k_.block() % t_.count(p_) - before;
      k_.when(tile < t_.count(p_.matrices[m]), [&] { body(m, tile * t_.outputs()); });
      before += t_.count(p_.matrices[m]);
    }
  }

  void prefetch(const Matrix& matrix, const Value& first_output) {
    constexpr int kLine = 128;
    const std::optional<Storage> storage = k_.facts().dense_storage(matrix.weight);
    if (!storage || !storage->is_const()) return;
    const Value start = k_.address(matrix.weight, {first_output, Value::u32(0)}, 1).value;
    const Value rows = min(matrix.outputs.number - first_output, t_.outputs());
    k_.loop(k_.thread() * kLine, rows * bytes_of(matrix.type, p_.depth.number), k_.threads() * kLine,
            [&](const Value& byte) { k_.run("prefetch", {start + byte}); });
  }

  /// Rows and tokens past the last repeat it. The warp leaves its sums in shared memory.
  void multiply(const Matrix& matrix, const Value& first_token, const Value& first_output) {
    const size_t fragments = static_cast<size_t>(t_.down) * t_.across;
    std::vector<Vars> main;
    std::vector<Vars> small;
    for (size_t i = 0; i < fragments; i++) {
      main.push_back(k_.variables(4, Value::f32(0)));
      small.push_back(k_.variables(4, Value::f32(0)));
    }
    Vars statistics = k_.variables(t_.across, Value::f32(0));
    const auto add_to = [&](Vars& sums, const Values& upper, const Values& lower, const Values& b) {
      for (int i = 0; i < kOwn; i += 2)
        assign_all(sums, multiply_add(k_, DType::kF32, {upper[i], lower[i], upper[i + 1], lower[i + 1]}, part(b, i, 2),
                                      read_all(sums)));
    };
    const auto depth = static_cast<int>(p_.depth.number);
    const int stride = t_.warps * kStep;
    k_.loop(uniform_warp(k_) * kStep, depth, stride * t_.unroll, [&](const Value& start) {
      // All loads come before the first product. A step past the end of K has zeros for both operands.
      std::vector<Values> loaded;
      for (int u = 0; u < t_.unroll; u++) {
        const Value column = start + u * stride + quarter(k_) * kOwn;
        const Value inside = u == 0 || depth % (stride * t_.unroll) == 0 ? Value(true) : column < depth;
        const auto load = [&](const std::function<Values()>& read) {
          loaded.push_back(k_.guarded(inside, Value::f32(0), kOwn, read));
        };
        for (int half = 0; half < 2 * t_.down; half++) {
          const Value row = min(first_output + k_.lane() / 4 + half * 8, matrix.outputs.number - 1);
          load([&] { return k_.read(matrix.weight, {row, column}, kOwn, Type::kF32); });
        }
        for (int j = 0; j < t_.across; j++) {
          const Value token = min(first_token + k_.lane() / 4 + j * kFragmentTokens, k_.narrow(p_.tokens) - 1);
          load([&] { return p_.read_input(k_, {token, column}, kOwn, statistics[j]); });
        }
      }
      for (size_t first = 0; first < loaded.size(); first += 2 * t_.down + t_.across) {
        for (size_t f = 0; f < fragments; f++) {
          const Parts upper(loaded[first + f % t_.down * 2]);
          const Parts lower(loaded[first + f % t_.down * 2 + 1]);
          const Parts x(loaded[first + f / t_.down + size_t{2} * t_.down]);
          add_to(main[f], upper.high, lower.high, x.high);
          add_to(small[f], upper.low, lower.low, x.high);
          add_to(small[f], upper.high, lower.high, x.low);
        }
      }
    });

    for (size_t f = 0; f < fragments; f++) {
      Values sums = read_all(main[f]);
      // The low part of an infinity is not a number.
      for (size_t i = 0; i < sums.size(); i++)
        sums[i] = select(k_.op("abs", {sums[i]}) < HUGE_VAL, sums[i] + small[f][i], sums[i]);
      k_.store(Space::kShared, (k_.warp() + f * t_.warps) * kFragmentBytes + k_.lane() * 16 + sums_, sums);
    }
    for (int j = 0; j < t_.across && p_.scales(); j++) {
      const Value sum = across_lanes(k_, statistics[j], add, 4);
      const Value place = k_.warp() * t_.tokens() + k_.lane() / 4 + j * kFragmentTokens;
      k_.when(quarter(k_) == 0, [&] { k_.store(Space::kShared, place * 4 + statistics_, {sum}); });
    }
  }

  Value sum_over_warps(const Value& address, int stride) {
    Value sum = k_.load(Space::kShared, Type::kF32, address);
    for (int warp = 1; warp < t_.warps; warp++)
      sum = sum + k_.load(Space::kShared, Type::kF32, address + warp * stride);
    return sum;
  }

  void finish(size_t m, const Value& first_token, const Value& first_output) {
    k_.loop(k_.thread(), t_.tokens() * t_.outputs(), k_.threads(), [&](const Value& item) {
      const Value token = item / t_.outputs();
      const Value row = item % t_.outputs();
      const Index at{first_token + token, first_output + row};
      k_.when((at.row < k_.narrow(p_.tokens)) & (at.column < p_.matrices[m].outputs.number), [&] {
        const Value fragment = token / kFragmentTokens * t_.down + row / kWarpRows;
        const Value within = (row % 8 * 4 + token % 8 / 2) * 4 + row / 8 % 2 * 2 + token % 2;
        const Value sum = sum_over_warps(fragment * (t_.warps * kFragmentBytes) + within * 4 + sums_, kFragmentBytes);
        const Value factor =
            p_.scales() ? p_.row_factor(k_, at.row, sum_over_warps(token * 4 + statistics_, t_.tokens() * 4)) : Value();
        k_.finish(p_.step[m], at, {{p_.corrected(sum, factor, {})}});
      });
    });
  }

  Frame k_;
  const Products& p_;
  Tiles t_;
  int sums_, statistics_;
};

void build(const Case& c, const Products& p) {
  const Tiles small{.down = 1, .across = 1, .warps = 32, .unroll = 2, .resident = 1};
  const Tiles large{.down = 2, .across = 2, .warps = 8, .unroll = 2, .resident = 2};
  // Small tiles read more from L2, and are the faster only for up to two waves.
  const int64_t most = std::max<int64_t>(2 * c.target().typical_sms / small.count(p), 1) * small.tokens();
  for (const auto& [calls, t] :
       {std::pair{c.between(p.tokens, 1, most), small}, {c.between(p.tokens, most + 1, kUnbounded), large}})
    if (calls.possible())
      for (const Case& variant : calls.by_alignment({})) NarrowGemm(variant, p, t).build();
}

}  // namespace

Offer gemm_narrow(const Case& c, const Step& step) {
  constexpr int64_t kMostOutputs = 512;
  constexpr int64_t kShortestRow = 512;
  constexpr int64_t kLongestRow = 1 << 20;
  constexpr int64_t kMostTokens = 1 << 24;
  const Products p(c, step);
  if (!p.linear || p.grouped || p.type != Type::kF32 || is_block(p.matrices[0].type) ||
      p.matrices.size() > step.size() || p.needs_statistics_first())
    return Offer::decline("it takes linear over dense weights, with one matrix for each result");
  const auto is_narrow = [](const Matrix& m) {
    return m.outputs.is_fixed() && m.outputs.number >= 1 && m.outputs.number <= kMostOutputs;
  };
  if (!std::ranges::all_of(p.matrices, is_narrow) || !p.depth.is_fixed() || p.depth.number < kShortestRow ||
      p.depth.number > kLongestRow || p.depth.number % kStep != 0)
    return Offer::decline(strf("it is for a fixed N of up to {}, and a fixed K from {} that is a multiple of {}",
                               kMostOutputs, kShortestRow, kStep));
  return {.when = c.bound(p.tokens) <= kMostTokens ? 1 : at_most(p.tokens, kMostTokens),
          .build = [p](const Case& calls) { build(calls, p); },
          .why_not = "the grid would be too large"};
}

}  // namespace kgen
