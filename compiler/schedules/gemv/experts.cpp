// Products with block weights for a batch that leaves each expert only a few tokens. Reading the weights is then all
// that counts, so they stream as in a GEMV: in whole rows, and in equal shares for the SMs.
//
// The tokens are sorted into tiles of eight. The rows of all tiles' experts form one list, of which a block owns a run.
// One warp fetches them, 16 for each slot of a stage. A warp for each slot and unit of the columns multiplies them on
// the 8-bit tensor cores. The last warps add up the units' sums and run the epilogue, so that no product waits for
// that.
#include <bit>

#include "compiler/schedules/gemm/token_order.h"
#include "compiler/schedules/gemv/gemv.h"
#include "compiler/schedules/gemv/streaming.h"
#include "compiler/schedules/gemv/unit_product.h"

namespace kgen {
namespace {

constexpr int kUnitColumns = 256;
constexpr UnitLayout kLayout{.columns = kUnitColumns};
constexpr int kFragmentBytes = kWarpRows * kGemvTokens * 4;
constexpr int kFinishers = 3;
constexpr int kSumStages = 2;
/// With more on their way, the small loads of the other warps wait longer, and the weights come no faster.
constexpr int kInFlight = 2;
/// With more tokens for each expert on average, too many experts need a second tile.
constexpr int kMostLoad = 4;

struct Tiles {
  int units;
  int slots;

  int warps() const { return units * slots; }
  int stage_rows() const { return slots * kWarpRows; }
  /// A stage has 16 lines, each a copy of consecutive rows: one for each slot. An odd number of 16-byte units from line
  /// to line puts the rows of a fragment in different banks.
  int pitch(const Products& p, const Matrix& m) const {
    const int row = row_bytes(m, p.depth.number);
    const int covering = static_cast<int>(ceil_div(row * slots, kUnit)) + (row % kUnit == 0 ? 0 : 1);
    return (covering | 1) * kUnit;
  }
  int stage_bytes(const Products& p) const {
    int most = 0;
    for (const Matrix& m : p.matrices) most = std::max(most, pitch(p, m) * kWarpRows);
    return most;
  }
  int sums_bytes(const Products& p) const { return static_cast<int>(p.matrices.size()) * warps() * kFragmentBytes; }
  int stages(const Case& c, const Products& p) const {
    constexpr int kSlack = 2048 + 2 * Ring::kOverheadBytes;  // For the rings' alignment and barriers.
    const int room = c.shared_limit() - kSlack - kSumStages * sums_bytes(p) - StagedGrids::bytes(p.weight_types());
    return std::min(room / stage_bytes(p), Ring::kMostStages);
  }
};

/// Some rows of the expert of one tile.
struct Run {
  Value number;  ///< Of the tile.
  TokenTile tile;
  Value first_row, end_row;
};

class ExpertsGemv {
 public:
  /// `p` is one group. `input` is where the quantised tiles lie.
  ExpertsGemv(const Case& c, const Products& p, const TokenOrder& order, const Tiles& t, Expr input)
      : k_(c, "gemv_experts", (t.warps() + 1 + kFinishers) * kWarpSize),
        p_(p),
        order_(order),
        t_(t),
        input_(std::move(input)),
        grids_(k_, p.weight_types()),
        sums_(
            k_,
            {.stages = kSumStages, .stage_bytes = t.sums_bytes(p), .copiers = t.warps(), .consumer_warps = kFinishers}),
        weights_(k_, {.stages = t.stages(c, p),
                      .stage_bytes = t.stage_bytes(p),
                      .in_flight = c.choose("ring.in_flight", kInFlight),
                      .copiers = kWarpRows,
                      .consumer_warps = t.warps(),
                      .evict_first = c.choose("ring.evict_first", 1) == 1}) {
    k_.function().resident_blocks = 1;
  }

  void build() {
    k_.release_next();
    k_.prefetch_constants(p_.step);
    k_.await_previous();
    const Value warp = uniform_warp(k_);
    k_.when(warp < t_.warps(), [&] { for_each_run([&](const Run& run) { multiply(run, warp); }); });
    k_.when(warp == t_.warps(), [&] { for_each_run([&](const Run& run) { fetch(run); }); });
    k_.when(warp > t_.warps(), [&] { for_each_run([&](const Run& run) { finish(run, warp - t_.warps() - 1); }); });
    k_.launch(Expr::named(kSmCountName));
  }

 private:
  /// The list is shared out in groups of 16 rows.
  void for_each_run(const std::function<void(const Run&)>& body) {
    const int64_t outputs = p_.matrices[0].outputs.number;
    const int64_t groups = ceil_div(outputs, kWarpRows);
    const Value total = order_.live_tiles(k_, kGemvTokens) * groups;
    const auto start_of = [&](const Value& block) {
      return total / k_.blocks() * block + min(block, total % k_.blocks());
    };
    const Value end = start_of(k_.block() + 1);
    Var next = k_.variable(start_of(k_.block()));
    k_.repeat([&] {
      k_.break_if(next >= end);
      const Value number = next / groups;
      const Value first = next % groups;
      next = (number + 1) * groups;
      body({.number = number,
            .tile = order_.tile(k_, kGemvTokens, number),
            .first_row = first * kWarpRows,
            .end_row = min((end - number * groups) * kWarpRows, outputs)});
    });
  }

  Address row_address(const Matrix& matrix, const Run& run, const Value& row) {
    return k_.address(matrix.weight, {p_.weight_row(k_, matrix, run.tile.pick, row), Value::u32(0)}, 1);
  }

  void fetch(const Run& run) {
    k_.loop(run.first_row, run.end_row, t_.stage_rows(), [&](const Value& first) {
      const Value row = min(first + k_.lane() * t_.slots, run.end_row);
      for (const Matrix& matrix : p_.matrices)
        fill_covering(weights_, k_.lane() * t_.pitch(p_, matrix), row_address(matrix, run, row),
                      min(run.end_row - row, t_.slots) * row_bytes(matrix, p_.depth.number));
    });
  }

  Address input_unit(const Run& run, const Value& unit) {
    return k_.pointer(input_).plus((run.number * t_.units + unit) * kLayout.bytes(), kUnit);
  }

  /// Rows past the end of the run hold stale bytes, and their sums are not used.
  void multiply(const Run& run, const Value& warp) {
    const int64_t depth = p_.depth.number;
    const Value unit = warp % t_.units;
    const Value slot = warp / t_.units;
    const UnitProduct x = block_unit(k_, p_, grids_, kLayout, input_unit(run, unit));
    k_.loop(run.first_row, run.end_row, t_.stage_rows(), [&](const Value& first) {
      std::vector<Values> sums;
      for (const Matrix& matrix : p_.matrices) {
        const TypeInfo& type = info(matrix.type);
        weights_.drain([&](const Value& stage) {
          const auto row = [&](int half) {
            const Value line = fragment_row(k_, half);
            return covered(stage + line * t_.pitch(p_, matrix), row_address(matrix, run, first + line * t_.slots))
                .plus(slot * row_bytes(matrix, depth), row_bytes(matrix, depth))
                .plus(first_column_of(p_, kUnitColumns, unit) / type.block * type.bytes,
                      row_bytes(matrix, power_of_two_in(depth, kUnitColumns)));
          };
          sums.push_back(x.multiply(matrix.type, {row(0), row(1)}));
        });
      }
      const Ring::Stage stage = sums_.claim();
      for (size_t m = 0; m < sums.size(); m++)
        k_.store(Space::kShared, stage.data + (warp + m * t_.warps()) * kFragmentBytes + k_.lane() * 16, sums[m]);
      sums_.publish(stage);
    });
  }

  /// The sum over the units, for a token of the tile and a row of the stage.
  Value sum_at(const Value& stage, size_t matrix, const Value& token, const Value& row) {
    const Value line = row / t_.slots;
    const Value in_fragment = (line % 8 * 4 + token / 2) * 4 + line / 8 * 2 + token % 2;
    const Value at = stage + (row % t_.slots * t_.units + matrix * t_.warps()) * kFragmentBytes + in_fragment * 4;
    Value sum = k_.load(Space::kShared, Type::kF32, at);
    for (int unit = 1; unit < t_.units; unit++)
      sum = sum + k_.load(Space::kShared, Type::kF32, at + unit * kFragmentBytes);
    return sum;
  }

  /// Each of the first lanes looks up one token of the tile for its warp.
  void finish(const Run& run, const Value& warp) {
    const Value count = min(run.tile.end - run.tile.first, kGemvTokens);
    const Value own_token = order_.token_at(k_, run.tile.first + min(k_.lane(), count - 1));
    Value own_factor = k_.real(Type::kF32, 1);
    if (p_.scales()) {
      Value statistic = Value::f32(0);
      for (int unit = 0; unit < t_.units; unit++)
        statistic = statistic + unit_statistic(k_, kLayout, input_unit(run, Value::u32(unit)), k_.lane() % kGemvTokens);
      own_factor = p_.row_factor(k_, p_.input_row(k_, own_token), statistic);
    }
    // With many slots a thread takes several rows, so that the epilogue's loads mostly cost their latency only once.
    const int width =
        k_.facts().vector(p_.matrices[0].outputs, std::min(static_cast<int>(std::bit_ceil<unsigned>(t_.slots)), 4));
    const int items_of_a_token = t_.stage_rows() / width;
    k_.loop(run.first_row, run.end_row, t_.stage_rows(), [&](const Value& first) {
      const Value stage = sums_.acquire();
      k_.loop(warp * kWarpSize, count * items_of_a_token, kFinishers * kWarpSize, [&](const Value& item) {
        const Value place = (item + k_.lane()) / items_of_a_token;
        const Value row = (item + k_.lane()) % items_of_a_token * width;
        const Index at{k_.shuffle("from", own_token, place), first + row};
        const Value factor = k_.shuffle("from", own_factor, place);
        k_.when((place < count) & (at.column < run.end_row), [&] {
          std::vector<Values> results(p_.matrices.size());
          for (size_t m = 0; m < results.size(); m++)
            for (int i = 0; i < width; i++)
              results[m].push_back(p_.corrected(sum_at(stage, m, place, row + i), factor, run.tile.pick));
          k_.finish(p_.step[0], at, results);
        });
      });
      sums_.release();
    });
  }

  Frame k_;
  const Products& p_;
  const TokenOrder& order_;
  Tiles t_;
  Expr input_;
  StagedGrids grids_;
  Ring sums_, weights_;
};

/// With as many slots as leave room for three stages. Empty if one slot does not.
std::optional<Tiles> choose_tiles(const Case& c, const Products& p) {
  constexpr int kMostWarps = kMaxBlockThreads / kWarpSize - 1 - kFinishers;
  Tiles t{.units = static_cast<int>(ceil_div(p.depth.number, kUnitColumns))};
  t.slots = std::max(std::min(c.choose("gemv.warps", 16), kMostWarps) / t.units, 1);
  while (t.slots > 0 && t.stages(c, p) < kInFlight + 1) t.slots--;
  return t.slots > 0 ? std::optional(t) : std::nullopt;
}

void build(const Case& c, const Products& p, const Tiles& t) {
  const TokenOrder order(c, p);
  // Calls with more tokens take another schedule, and their workspace must not grow for this one.
  const Expr tiles = min(order.tiles(kGemvTokens), Expr(p.stack_size) * (kMostLoad + kGemvTokens) / kGemvTokens + 1);
  Workspace& workspace = c.lowering().workspace;
  const Workspace::Slot input = workspace.take(tiles * (t.units * int64_t{kLayout.bytes()}));
  quantise_tiles(c, p, order, kLayout, input.address);
  for (const Group& group : p.step) ExpertsGemv(c, Products(c, {group}), order, t, input.address).build();
  workspace.release(input);
}

}  // namespace

Offer gemv_experts(const Case& c, const Step& step) {
  constexpr int64_t kLongestRow = 4096;
  constexpr int64_t kMostOutputs = 1 << 17;
  const Products p(c, step);
  if (p.experts == kAbsent) return Offer::decline("it takes experts");
  if (std::optional<Offer> declined = decline_streaming(c, p, true)) return *declined;
  if (std::optional<Offer> declined = decline_rounded_input(c, p)) return *declined;
  const auto is_bounded = [](const Matrix& m) { return m.outputs.is_fixed() && m.outputs.number <= kMostOutputs; };
  if (p.depth.number < kUnitColumns || p.depth.number > kLongestRow || !std::ranges::all_of(p.matrices, is_bounded))
    return Offer::decline(
        strf("it is for a K from {} to {}, and a fixed N of up to {}", kUnitColumns, kLongestRow, kMostOutputs));
  const std::optional<Tiles> tiles = choose_tiles(c, p);
  if (!tiles) return Offer::decline("three stages do not fit in shared memory");
  return {.when = at_most(p.tokens, p.stack_size * kMostLoad),
          .build = [p, t = *tiles](const Case& calls) { build(calls, p, t); },
          .why_not = strf("the experts have more than {} tokens each on average", kMostLoad)};
}

}  // namespace kgen
