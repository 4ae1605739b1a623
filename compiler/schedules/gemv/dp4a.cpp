// The GEMV for a few tokens over block weights, on targets with dp4a and no tensor cores. A warp multiplies four rows
// with four tokens, so that a row is decoded once for all of them. Its lanes take slices of the columns in turn.
#include "compiler/kernel/math.h"
#include "compiler/quant/slice_product.h"
#include "compiler/schedules/gemm/quantised_input.h"
#include "compiler/schedules/gemm/results.h"
#include "compiler/schedules/gemv/gemv.h"

namespace kgen {
namespace {

constexpr int kWarps = 4;
constexpr int kRows = 4;
constexpr int kTokens = 4;
constexpr int kSliceWidth = 32;

Quantised read_tokens(Frame& k, const QuantisedInput& input, const Value& row, const Value& column, int count) {
  constexpr int kChunk = QuantisedInput::kChunk;
  const Address record = input.record(k, column / kChunk, row);
  const Value scale = record.value + kChunk + column % kChunk / kActivationGroup * 4;
  return {.words = load_words(k, record.plus(column % kChunk, count), count),
          .scale = k.load(Space::kGlobal, Type::kF32, scale)};
}

/// Lane l gets the sum of token l / 8 and row l / 2 % 4.
Value sums_of(Frame& k, const Products& p, const Matrix& matrix, const Blocks& blocks, const QuantisedInput& input,
              const Index& corner) {
  Vars sums = k.variables(size_t{kTokens} * kRows, Value::f32(0));
  k.loop(k.lane(), k.narrow(p.depth) / kSliceWidth, kWarpSize, [&](const Value& slice) {
    const SliceProduct product(k, blocks, slice, kSliceWidth, kTokens, [&](int token, const Value& column, int count) {
      return read_tokens(k, input, min(corner.row + token, k.narrow(p.tokens) - 1), column, count);
    });
    for (int r = 0; r < kRows; r++) {
      const Value row = min(corner.column + r, k.narrow(matrix.outputs) - 1);
      const Values more = product.multiply(k.address(matrix.weight, {row, Value::u32(0)}, 1));
      for (int token = 0; token < kTokens; token++) sums[token * kRows + r] += more[token];
    }
  });
  return sum_each_across_warp(k, read_all(sums));
}

/// Neighbouring blocks have the same rows and different tokens.
void build_group(const Case& c, const Products& p, const TokenOrder& order, const QuantisedInput& input) {
  Frame k(c, "gemv_dp4a", kWarps * kWarpSize);
  const StagedGrids grids(k, p.weight_types());
  const Expr down = ceil_div(Expr(p.tokens), kTokens);
  k.await_previous();
  const Index corner{.row = k.block() % k.narrow(down) * kTokens,
                     .column = (k.block() / k.narrow(down) * kWarps + k.warp()) * kRows};
  Piece piece{.at = {corner.row + k.lane() / 8, corner.column + k.lane() / 2 % kRows}};
  for (const Matrix& matrix : p.matrices)
    piece.sums.push_back({sums_of(k, p, matrix, grids.blocks(matrix.type), input, corner)});
  const TokenTile all{.first = Value::u32(0), .end = k.narrow(p.tokens)};
  k.when(k.lane() % 2 == 0, [&] { Results(c, p, order, input.factors()).put_whole(k, 0, all, {piece}); });
  k.launch(down * ceil_div(Expr(p.matrices[0].outputs), kWarps * kRows));
}

}  // namespace

Offer gemv_dp4a(const Case& c, const Step& step) {
  constexpr int64_t kLongestAxis = 1 << 26;
  const Products p(c, step);
  if (std::optional<Offer> declined = decline_rounded_input(c, p)) return *declined;
  if (p.needs_statistics_first()) return Offer::decline("it cannot take the statistics that its input needs first");
  std::vector<Dim> axes = {p.depth};
  for (const Matrix& matrix : p.matrices) axes.push_back(matrix.outputs);
  const auto build = [p](const Case& calls) {
    const TokenOrder order(calls, p);
    const QuantisedInput input(calls, p, order);
    for (const Group& group : p.step) build_group(calls, Products(calls, {group}), order, input);
  };
  return {.when = c.unguarded().by_size(axes, kLongestAxis).first.when(),
          .build = build,
          .why_not = strf("N or K is not between 1 and {}", kLongestAxis)};
}

}  // namespace kgen
