// The GEMM over block weights for targets with dp4a and no tensor cores: 64 × 64 outputs a block, 4 × 4 a thread. A
// step takes 32 columns, of activations as 8-bit values and of weights as signed levels.
#include "compiler/kernel/math.h"
#include "compiler/quant/block_reader.h"
#include "compiler/schedules/gemv/streaming.h"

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
      : k_(c, "gemm_dp4a", kThreads), p_(p), outputs_(p.matrices[0].outputs), input_(k_) {
    for (size_t i = 0; i < p.matrices.size(); i++) weights_.emplace_back(k_);
  }

  void build() {
    const Case& c = k_.facts();
    const Expr down = ceil_div(Expr(p_.tokens), kTile);
    const int64_t bound = saturating_product(ceil_div(c.bound(outputs_), kTile), ceil_div(c.bound(p_.tokens), kTile));
    k_.launch(k_.for_each_block(down * ceil_div(Expr(outputs_), kTile), bound, [&](const Value& block) {
      const Value tiles = k_.count(down, bound);
      tile((block % tiles).to(k_.dim(p_.tokens).type()) * kTile, (block / tiles).to(k_.dim(outputs_).type()) * kTile);
    }));
  }

 private:
  Value own_row() { return k_.thread() / (kTile / kEach) * kEach; }
  Value own_column() { return k_.thread() % (kTile / kEach) * kEach; }

  void stage(const Value& token, const Value& output, const Value& depth, Var& squares) {
    const Value column = depth + k_.thread() % 4 * 8;
    const Quantised x =
        quantise(k_, p_.read_input(k_, {min(token + k_.thread() / 4, k_.dim(p_.tokens) - 1), column}, 8, squares), 4);
    Value total = Value::i32(0);
    for (const Value& word : x.words) total = k_.op("dp4a.s8", {0x01010101, word, total});
    input_.put(x.words, x.scale, across_lanes(k_, total, add, 2).to(Type::kF32) * x.scale);
    for (size_t m = 0; m < weights_.size(); m++) {
      const Address row =
          k_.address(p_.matrices[m].weight, {min(output + k_.thread() / 4, k_.dim(outputs_) - 1), Value::u32(0)}, 1);
      const BlockReader reader(k_, p_.matrices[m].type, row, column, 8);
      const BlockReader::Affine affine = reader.affines(0)[0];
      const BlockFormat& format = reader.format();
      weights_[m].put(reader.levels(0, 8), affine.scale,
                      format.has_minimum() ? affine.minimum : affine.scale * format.zero());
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

  void tile(const Value& token, const Value& output) {
    Var squares = k_.variable(Value::f32(0));
    std::vector<Vars> sums;
    for (size_t m = 0; m < weights_.size(); m++) sums.push_back(k_.variables(size_t{kEach} * kEach, Value::f32(0)));
    k_.loop(0, k_.dim(p_.depth), kDepth, [&](const Value& depth) {
      stage(token, output, depth, squares);
      k_.run("barrier");
      for (size_t m = 0; m < weights_.size(); m++) multiply(weights_[m], sums[m]);
      k_.run("barrier");
    });

    const Value factor = p_.norm ? p_.norm_factor(k_, across_lanes(k_, squares, add, 4)) : Value();
    const int width = k_.facts().vector(outputs_, kEach);
    for (int i = 0; i < kEach; i++) {
      // The threads that staged a token's row are in the same warp as those that own its sums.
      const Value scale = p_.norm ? k_.shuffle("from", factor, (own_row() + i) * 4 % kWarpSize) : Value();
      for (int j = 0; j < kEach; j += width)
        p_.finish_run(k_, {token + own_row() + i, output + own_column() + j}, sums, i * kEach + j, width, scale);
    }
  }

  Frame k_;
  const Products& p_;
  Dim outputs_;
  Lines input_;
  std::vector<Lines> weights_;
};

}  // namespace

bool can_use_dp4a(const Case& c, const Products& p) {
  return c.has(Feature::kDp4a) && !c.has(Feature::kMma) && p.linear && p.type == Type::kF32 &&
         std::ranges::all_of(p.matrices,
                             [&](const Matrix& m) { return is_block(m.type) && m.fast && c.dense_storage(m.weight); });
}

void gemm_dp4a(const Case& c, const Products& p) { Dp4aGemm(c, p).build(); }

}  // namespace kgen
