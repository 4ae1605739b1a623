// The GEMM over block weights for targets with dp4a and no tensor cores: 64 × 64 outputs a block, 4 × 4 a thread. A
// step takes 32 columns, of activations as 8-bit values and of weights as signed levels.
#include "compiler/kernel/math.h"
#include "compiler/quant/slice_product.h"
#include "compiler/schedules/gemm/gemm.h"

namespace kgen {
namespace {

constexpr int kTile = 64;
constexpr int kEach = 4;
constexpr int kDepth = 32;
constexpr int kThreads = 256;

/// An operand's step, as lines of one word for each row: eight of levels, then two scales and two minimums. For the
/// activations a minimum's place holds the scaled sum of that half of the columns.
class Lines {
 public:
  static constexpr int kScales = 8, kMinimums = 10, kCount = 12;

  explicit Lines(Frame& k) : k_(k), base_(k.shared(int64_t{kCount} * kPitch)) {}

  /// Four threads stage a row, with eight columns each.
  void put(const Values& words, const Value& scale, const Value& minimum) {
    const Value part = k_.thread() % 4;
    const Value row = k_.thread() / 4 * 4 + base_;
    for (int i = 0; i < 2; i++) k_.store(Space::kShared, row + (part * 2 + i) * kPitch, {words[i]});
    k_.store(Space::kShared, row + (part % 2 * 2 + part / 2 + kScales) * kPitch,
             {select(part % 2 == 0, scale, minimum)});
  }
  Values get(Type type, int line, const Value& first_row) {
    return k_.load(Space::kShared, type, first_row * 4 + (line * kPitch + base_), kEach);
  }

 private:
  static constexpr int kPitch = (kTile + 4) * 4;
  Frame& k_;
  int base_;
};

class Dp4aGemm {
 public:
  Dp4aGemm(const Case& c, const Products& p)
      : order_(c, p),
        k_(c, "gemm_dp4a", kThreads),
        p_(p),
        outputs_(p.matrices[0].outputs),
        grids_(k_, p.weight_types()),
        input_(k_) {
    for (size_t i = 0; i < p.matrices.size(); i++) weights_.emplace_back(k_);
    // Left to itself, the assembler spills the codebook formats' state in order to fit more blocks.
    if (StagedGrids::bytes(p.weight_types()) > 0) k_.function().resident_blocks = p.matrices.size() == 1 ? 2 : 1;
  }

  void build() {
    const Case& c = k_.facts();
    const Expr down = order_.tiles(kTile);
    const int64_t bound = saturating_product(ceil_div(c.bound(outputs_), kTile), order_.most_tiles(kTile));
    k_.await_previous();
    k_.launch(k_.for_each_block(down * ceil_div(Expr(outputs_), kTile), bound, [&](const Value& block) {
      const Value tiles = k_.count(down, bound);
      const TokenTile tokens = order_.tile(k_, kTile, block % tiles);
      k_.when(tokens.live, [&] { tile(tokens, (block / tiles).to(k_.dim(outputs_).type()) * kTile); });
    }));
  }

 private:
  Value own_row() { return k_.thread() / (kTile / kEach) * kEach; }
  Value own_column() { return k_.thread() % (kTile / kEach) * kEach; }

  void stage(const Value& input_row, const Pick& pick, const Value& output, const Value& depth, Var& statistic) {
    const Value column = depth + k_.thread() % 4 * 8;
    const Quantised x = quantise(k_, p_.read_input(k_, {input_row, column}, 8, statistic), 4);
    const Value total = total_of(k_, x.words);
    input_.put(x.words, x.scale, across_lanes(k_, total, add, 2).to(Type::kF32) * x.scale);
    for (size_t m = 0; m < weights_.size(); m++) {
      const Value own = min(output + k_.thread() / 4, k_.dim(outputs_) - 1);
      const Address row =
          k_.address(p_.matrices[m].weight, {p_.weight_row(k_, p_.matrices[m], pick, own), Value::u32(0)}, 1);
      const Blocks blocks = grids_.blocks(p_.matrices[m].type);
      const BlockReader reader(k_, blocks, row, column, 8);
      const BlockReader::Affine affine = reader.affines(0)[0];
      weights_[m].put(reader.centred_levels(0, 8), affine.scale,
                      blocks.format.has_minimum() ? affine.minimum : k_.real(Type::kF32, 0));
    }
  }

  void multiply(Lines& weights, Vars& sums) {
    for (int half = 0; half < 2; half++) {
      Values dots(sums.size(), Value::i32(0));
      for (int line = 4 * half; line < 4 * half + 4; line++) {
        const Values x = input_.get(Type::kU32, line, own_row());
        const Values w = weights.get(Type::kU32, line, own_column());
        for (size_t i = 0; i < dots.size(); i++) dots[i] = k_.op("dp4a.s8", {w[i % kEach], x[i / kEach], dots[i]});
      }
      const Values x_scales = input_.get(Type::kF32, Lines::kScales + half, own_row());
      const Values totals = input_.get(Type::kF32, Lines::kMinimums + half, own_row());
      const Values scales = weights.get(Type::kF32, Lines::kScales + half, own_column());
      const Values minimums = weights.get(Type::kF32, Lines::kMinimums + half, own_column());
      for (size_t i = 0; i < dots.size(); i++)
        sums[i] = fma(dots[i].to(Type::kF32) * x_scales[i / kEach], scales[i % kEach],
                      fma(-minimums[i % kEach], totals[i / kEach], sums[i]));
    }
  }

  void tile(const TokenTile& tokens, const Value& output) {
    const Value input_row = order_.input_row(k_, tokens, tokens.first + k_.thread() / 4);
    Var statistic = k_.variable(Value::f32(0));
    std::vector<Vars> sums;
    for (size_t m = 0; m < weights_.size(); m++) sums.push_back(k_.variables(size_t{kEach} * kEach, Value::f32(0)));
    k_.loop(0, k_.dim(p_.depth), kDepth, [&](const Value& depth) {
      stage(input_row, tokens.pick, output, depth, statistic);
      k_.run("barrier");
      for (size_t m = 0; m < weights_.size(); m++) multiply(weights_[m], sums[m]);
      k_.run("barrier");
    });

    const Value factor = p_.scales() ? p_.row_factor(k_, input_row, across_lanes(k_, statistic, add, 4)) : Value();
    const int width = k_.facts().vector(outputs_, kEach);
    for (int i = 0; i < kEach; i++) {
      // The threads that staged a token's row are in the same warp as those that own its sums.
      const Value scale = p_.scales() ? k_.shuffle("from", factor, (own_row() + i) * 4 % kWarpSize) : Value();
      for (int j = 0; j < kEach; j += width)
        order_.finish(k_, tokens, {tokens.first + own_row() + i, output + own_column() + j}, sums, i * kEach + j, width,
                      scale);
    }
  }

  TokenOrder order_;
  Frame k_;
  const Products& p_;
  Dim outputs_;
  StagedGrids grids_;
  Lines input_;
  std::vector<Lines> weights_;
};

}  // namespace

Offer gemm_dp4a(const Case& c, const Step& step) {
  const Products p(c, step);
  if (std::optional<Offer> declined = decline_rounded_input(c, p)) return *declined;
  return offer_each_group(step, [](const Case& calls, const Products& one) { Dp4aGemm(calls, one).build(); });
}

}  // namespace kgen
