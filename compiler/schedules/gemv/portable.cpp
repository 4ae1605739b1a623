// The portable GEMVs, for any type and shape. A block owns a few outputs and its threads split K. It takes all tokens
// of a plain product, and one of a grouped one.
#include <bit>

#include "compiler/kernel/math.h"
#include "compiler/schedules/gemv/gemv.h"
#include "compiler/schedules/product.h"

namespace kgen {
namespace {

/// What a block works on.
struct Run {
  Value first_output;
  Value first_token, first_input_row;
  Pick pick;
};

/// Each thread's sums for [matrix][token][output], and their way through the block to the epilogue.
class Sums {
 public:
  /// A thread has `each` outputs. `teams` neighbouring lanes have different ones, and all other threads share them.
  Sums(Frame& k, const Products& p, const Run& run, int each, int teams)
      : k_(k),
        p_(p),
        run_(run),
        tokens_(p.most_tokens(k.facts())),
        each_(each),
        teams_(teams),
        size_(is_wide(p.type) ? 8 : 4),
        sums_(k.variables(p.matrices.size() * tokens_ * each, Value::of(p.type, 0))),
        statistics_(k.variables(tokens_, Value::of(p.type, 0))) {}

  int tokens() const { return tokens_; }
  void add_product(size_t matrix, int token, int output, const Value& a, const Value& b) {
    Var& sum = sums_[(matrix * tokens_ + token) * each_ + output];
    sum = fma(a, b, sum);
  }
  /// Tokens past the last repeat it.
  Values read_input(int token, const Value& column, int count) {
    return p_.read_input(k_, {run_.first_input_row + min(Value::u32(token), p_.token_count(k_) - 1), column}, count,
                         statistics_[token]);
  }

  void finish() {
    Values all = read_all(sums_);
    if (p_.scales()) all.insert(all.end(), statistics_.begin(), statistics_.end());
    const int warps = k_.threads() / kWarpSize;
    const int base = k_.shared(std::ssize(all) * teams_ * warps * size_);
    const auto slot = [&](const Value& index, const Value& team, const Value& warp) {
      return ((index * teams_ + team) * warps + warp) * size_ + base;
    };
    for (Value& sum : all) sum = across_lanes(k_, sum, add, kWarpSize, teams_);
    k_.when(k_.lane() < teams_, [&] {
      for (size_t i = 0; i < all.size(); i++) k_.store(Space::kShared, slot(i, k_.lane(), k_.warp()), {all[i]});
    });
    k_.run("barrier");

    const int outputs = each_ * teams_;
    k_.loop(k_.thread(), tokens_ * outputs, k_.threads(), [&](const Value& item) {
      const Value token = item / outputs;
      const Value output = item % outputs;
      const auto total = [&](const Value& index) {
        Value sum = Value::of(p_.type, 0);
        for (int warp = 0; warp < warps; warp++)
          sum = sum + k_.load(Space::kShared, p_.type, slot(index, output / each_, warp));
        return sum;
      };
      const Index at{run_.first_token + token, run_.first_output + output};
      k_.when((token < p_.token_count(k_)) & (at.column < k_.dim(p_.matrices[0].outputs)), [&] {
        const Value factor =
            p_.scales() ? p_.row_factor(k_, run_.first_input_row + token, total(token + sums_.size())) : Value();
        std::vector<Values> results;
        for (size_t m = 0; m < p_.matrices.size(); m++)
          results.push_back({p_.corrected(total((token + m * tokens_) * each_ + output % each_), factor, run_.pick)});
        k_.finish(p_.step[0], at, results);
      });
    });
  }

 private:
  Frame& k_;
  const Products& p_;
  const Run& run_;
  int tokens_, each_, teams_, size_;
  Vars sums_;
  Vars statistics_;
};

/// How many outputs a thread can sum, up to `wanted`, within `registers`.
int outputs_that_fit(const Case& c, const Products& p, int wanted, int registers) {
  const size_t for_one = p.matrices.size() * p.most_tokens(c) * (is_wide(p.type) ? 2 : 1);
  return std::clamp(static_cast<int>(std::bit_floor(registers / for_one)), 1, wanted);
}

void for_each_run(Frame& k, const Products& p, int outputs, const std::function<void(const Run&)>& body) {
  const Dim& all = p.matrices[0].outputs;
  const Dim tokens = p.grouped ? p.tokens : 1;
  const Expr across = ceil_div(Expr(all), outputs);
  k.function().resident_blocks = 1;  // Else the assembler may spill for the sake of more blocks.
  k.release_next();
  k.await_previous();
  k.launch(k.for_each_block(across * tokens, k.facts().bound(all * tokens), [&](const Value& block) {
    const Value count = p.grouped ? k.count(across, k.facts().bound(all)) : Value();
    const Value token = p.grouped ? k.widened(block / count, k.facts().bound(tokens)) : Value::u32(0);
    const Run run{.first_output = (p.grouped ? block % count : block).to(k.dim(all).type()) * outputs,
                  .first_token = token,
                  .first_input_row = p.input_row(k, token),
                  .pick = p.pick(k, token)};
    p.with_statistics(k, run.first_input_row, k.threads(), [&] { body(run); });
  }));
}

void build_rows(const Case& c, const Products& p) {
  const int width = c.vector(p.depth, is_wide(p.type) ? 2 : 8);
  const int rows = outputs_that_fit(c, p, 4, 32);
  Frame k(
      c, "gemv_rows",
      static_cast<int>(std::clamp<int64_t>(ceil_div(c.bound(p.depth), int64_t{width} * kWarpSize), 1, 4)) * kWarpSize);
  for_each_run(k, p, rows, [&](const Run& run) {
    Sums sums(k, p, run, rows, 1);
    k.loop(k.thread() * width, k.dim(p.depth), k.threads() * width, [&](const Value& column) {
      std::vector<Values> weights;
      for (const Matrix& matrix : p.matrices) {
        for (int r = 0; r < rows; r++) {
          const Value row = p.weight_row(k, matrix, run.pick, min(run.first_output + r, k.dim(matrix.outputs) - 1));
          weights.push_back(k.read(matrix.weight, {row, column}, width, p.type));
        }
      }
      for (int token = 0; token < sums.tokens(); token++) {
        const Values x = sums.read_input(token, column, width);
        for (size_t w = 0; w < weights.size(); w++)
          for (int i = 0; i < width; i++)
            sums.add_product(w / rows, token, static_cast<int>(w % rows), x[i], weights[w][i]);
      }
    });
    sums.finish();
  });
}

void build_columns(const Case& c, const Products& p) {
  // A block's columns are few, so that there are enough blocks, but they fill whole sectors of memory.
  constexpr int kStrip = 32;
  const Dim& outputs = p.matrices[0].outputs;
  const int width = c.vector(outputs, outputs_that_fit(c, p, 8, 32));
  const int teams = std::min(kStrip / width, 8);
  const bool single = p.most_tokens(c) == 1;
  Frame k(c, "gemv_columns", single && p.matrices.size() == 1 ? 512 : 256);
  for_each_run(k, p, teams * width, [&](const Run& run) {
    Sums sums(k, p, run, width, teams);
    const Value column = min(run.first_output + k.thread() % teams * width, k.dim(outputs) - width);
    const int unroll = std::max((single ? 8 : 4) / static_cast<int>(p.matrices.size()), 1);
    k.unrolled_loop(k.thread() / teams, k.dim(p.depth), k.threads() / teams, unroll, [&](const Value& row) {
      Values x(sums.tokens());
      for (int token = 0; token < sums.tokens(); token++) x[token] = sums.read_input(token, row, 1)[0];
      for (size_t m = 0; m < p.matrices.size(); m++) {
        const Values w =
            k.read(p.matrices[m].weight, {p.weight_row(k, p.matrices[m], run.pick, row), column}, width, p.type);
        for (int token = 0; token < sums.tokens(); token++)
          for (int i = 0; i < width; i++) sums.add_product(m, token, i, x[token], w[i]);
      }
    });
    sums.finish();
  });
}

}  // namespace

Offer gemv_rows(const Case& c, const Step& step) {
  return Products(c, step).linear ? offer_each_group(step, build_rows) : Offer::decline("it takes linear");
}

Offer gemv_columns(const Case& /*c*/, const Step& step) { return offer_each_group(step, build_columns); }

}  // namespace kgen
