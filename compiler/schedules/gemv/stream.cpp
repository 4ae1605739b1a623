// The GEMV for one token. A thread owns a slice of the columns for the whole launch, so its activations stay in
// registers: as 8-bit values for dp4a with block weights, as floats otherwise. A team spans a row: several
// warps for a long one, and a part of a warp for a short one. Where the epilogue sums over a token's experts, the
// teams take turns at those: each has one pick, with its own matrix and its own input.
#include <bit>
#include <numeric>

#include "compiler/kernel/math.h"
#include "compiler/quant/slice_product.h"
#include "compiler/schedules/gemv/epilogue.h"
#include "compiler/schedules/gemv/gemv.h"

namespace kgen {
namespace {

constexpr int kGroup = kActivationGroup;
constexpr int kFewestLanes = 8;
constexpr int kMostPicks = 16;
constexpr int kMostWarps = 24;
constexpr int kPartialBytes = 8 << 10;

struct Tiles {
  bool blocks;
  int slice;   ///< Columns of a thread.
  int slices;  ///< Threads that span a row.
  int team_warps;
  int team_lanes = kWarpSize;  ///< That a team has of each of its warps.
  int teams;
  int picks;
  int most_rows;               ///< Of one matrix in one block.
  std::vector<int> rows_each;  ///< For each matrix: rows that a team takes from a stage.

  bool by_rows = false;  ///< A block's rows are not consecutive, so each has its own copy.
  /// One large block takes the place of two on an SM, each of which would read and quantise the whole input.
  bool alone = false;

  int team_threads() const { return team_warps * team_lanes; }
  int warps() const { return teams * team_threads() / kWarpSize; }
  /// Of each pick.
  int stage_rows(size_t m) const { return rows_each[m] * teams / picks; }
  /// Of those rows in a stage.
  int run_bytes(const Products& p, size_t m) const {
    const int row = pitch(p.matrices[m], p.depth.number);
    return static_cast<int>(round_up(int64_t{row} * stage_rows(m) + (row % 16 == 0 ? 0 : 16), 16));
  }
  /// Of a row in a stage.
  int pitch(const Matrix& m, int64_t depth) const {
    const int bytes = row_bytes(m, depth);
    return by_rows && bytes % 16 != 0 ? static_cast<int>(round_up(bytes, 16)) + 16 : bytes;
  }
};

/// The widest slice of 16-byte vectors that divides K and leaves few lanes idle.
int dense_slice(int64_t depth, int vector) {
  int best = 0;
  for (int slice = vector; slice <= 32; slice += vector)
    if (depth % slice == 0 && (best == 0 || depth / slice * 4 >= round_up(depth / slice, kWarpSize) * 3)) best = slice;
  return best;
}

/// Three small blocks to a thread let one warp span a row for which two would leave many lanes idle.
int block_slice(const Products& p) {
  constexpr int kThree = 3 * kGroup;
  const int64_t depth = p.depth.number;
  const bool small = std::ranges::all_of(p.matrices, [](const Matrix& m) { return info(m.type).block == kGroup; });
  const bool suits = depth % kThree == 0 && depth > int64_t{64} * kWarpSize && depth <= int64_t{kThree} * kWarpSize;
  return p.grouped && small && suits ? kThree : power_of_two_in(depth, 64);
}

int dense_vector(const Products& p) { return 16 / std::max(info(p.matrices[0].type).bytes, 2); }

/// The weights of experts cannot be fetched before the last launch ends. Decoding them is then on the critical path,
/// and more warps gain more than room for the next launch's blocks does.
bool must_catch_up(const Case& c, const Products& p) {
  constexpr int64_t kFewBytes = 8'000'000;
  return p.experts != kAbsent && is_block(p.matrices[0].type) && (p.summed || p.weight_bytes(c) > kFewBytes);
}

/// Empty if a team cannot span a row.
std::optional<Tiles> choose_tiles(const Case& c, const Products& p, bool ring) {
  const int64_t depth = p.depth.number;
  Tiles t{.blocks = is_block(p.matrices[0].type), .picks = static_cast<int>(p.picks(c).number)};
  t.slice = t.blocks ? block_slice(p) : dense_slice(depth, dense_vector(p));
  if (t.slice == 0 || depth / t.slice > int64_t{15} * kWarpSize) return std::nullopt;
  t.slices = static_cast<int>(depth / t.slice);
  t.team_warps = static_cast<int>(ceil_div(t.slices, kWarpSize));
  // More warps make up for idle lanes, and for long rows, of which few fit a stage.
  const bool sparse = t.slices * 10 < t.team_warps * kWarpSize * 7 && t.team_warps > 1;
  const bool has_long_rows = t.team_warps > 4;
  t.alone = !ring && !p.grouped && (t.blocks || has_long_rows);
  const bool catches_up = ring && must_catch_up(c, p);
  const int usual_warps = has_long_rows ? 15 : sparse ? 12 : 8;
  t.teams = std::max(c.choose("gemv.warps", t.alone || catches_up ? 16 : usual_warps) / t.team_warps, 1);
  t.by_rows = GemvEpilogue::reorders(c, p);
  if (t.blocks && !t.by_rows) {
    t.team_lanes = std::clamp(static_cast<int>(std::bit_ceil<unsigned>(t.slices)), kFewestLanes, kWarpSize);
    t.teams *= kWarpSize / t.team_lanes;
  }
  t.teams = static_cast<int>(round_up(t.teams, std::lcm(t.picks, kWarpSize / t.team_lanes)));
  if (t.picks > 1 && t.warps() > kMostWarps) return std::nullopt;
  t.most_rows = kPartialBytes / 4 / t.team_warps / t.picks / static_cast<int>(p.matrices.size()) / 2 * 2;
  if (GemvEpilogue::loads_early(c, p)) t.most_rows = std::min(t.most_rows, t.warps() * kWarpSize);
  const int stage_bytes = c.choose("gemv.stage_kib", catches_up ? 20 : streams_briefly(c, p) ? 10 : 28) << 10;
  for (const Matrix& matrix : p.matrices) {
    // A block with few rows spreads them over all of its teams.
    const auto share = static_cast<int>(std::bit_ceil<uint64_t>(std::min<int64_t>(
        ceil_div(c.bound(matrix.outputs * (p.grouped ? p.tokens : 1)), int64_t{c.target().typical_sms} * t.teams), 4)));
    const int fit = std::min(stage_bytes / (row_bytes(matrix, depth) * t.teams), share);
    t.rows_each.push_back(ring ? static_cast<int>(std::bit_floor<unsigned>(
                                     std::clamp(fit, 1, t.by_rows ? std::min(kWarpSize / t.teams, 4) : 4)))
                               : 2);
  }
  return t;
}

/// Multiplies a thread's slice of one row by its activations.
using RowProduct = std::function<Value(const Address& row)>;

class StreamGemv {
 public:
  StreamGemv(const Case& c, const Products& p, const Tiles& t, const std::optional<Ring::Plan>& ring)
      : k_(c, "gemv", (t.warps() + (ring ? 1 : 0)) * kWarpSize),
        p_(p),
        t_(t),
        blocks_(streaming_blocks(c, p, t.most_rows, ring || t.alone ? 1 : 2)),
        share_(k_, p, blocks_),
        input_row_(input_row(own_pick())),
        epilogue_(k_, p, share_, t.warps()),
        depth_(static_cast<int>(p.depth.number)),
        ahead_(ring ? 0 : c.choose("gemv.ahead", 1)),
        partials_(k_.shared(kPartialBytes)),
        statistics_(k_.shared(int64_t{kWarpSize} * 4)),
        grids_(k_, p.weight_types()),
        consumers_(k_, t.warps()) {
    if (t.blocks) {
      levels_ = k_.shared(round_up(int64_t{t.picks} * depth_, kPanel));
      scales_ = k_.shared(int64_t{t.picks} * depth_ / kGroup * 4);
    }
    if (ring) ring_.emplace(k_, *ring);
    k_.function().resident_blocks = k_.threads() <= 512 && !t.alone ? 2 : 1;
  }

  static int64_t own_shared_bytes(const Products& p, const Tiles& t) {
    return kPartialBytes + kWarpSize * 4 + p.statistics_bytes() + StagedGrids::bytes(p.weight_types()) +
           (t.blocks ? t.picks * (p.depth.number + p.depth.number / kGroup * 4) + kPanel : 0);
  }

  void build() {
    k_.release_next();
    k_.prefetch_constants(p_.step);
    k_.when(ring_ ? k_.warp() < t_.warps() : Value(true), [&] { consume(); }, [&] { produce(); });
    k_.launch(p_.grouped ? blocks_ * (Expr(p_.tokens) / t_.picks) : blocks_,
              ring_ ? bytes_to_run_alone(k_.facts(), p_) : 0);
  }

 private:
  int stage_rows(size_t m) const { return t_.stage_rows(m); }
  Value own_pick() { return t_.picks == 1 ? Value::u32(0) : k_.thread() / t_.team_threads() % t_.picks; }
  /// The team's first row of a stage.
  Value own_row(size_t m) { return k_.thread() / (t_.team_threads() * t_.picks) * t_.rows_each[m]; }
  Value input_row(const Value& pick) { return p_.grouped ? p_.input_row(k_, share_.token + pick) : Value::u32(0); }
  Address row_address(size_t m, const Value& row) {
    const Value own = epilogue_.row_of(m, epilogue_.rows(m).first + row);
    return k_.address(p_.matrices[m].weight, {p_.weight_row(k_, p_.matrices[m], pick_, own), Value::u32(0)}, 1);
  }
  Value team_thread() { return k_.thread() % t_.team_threads(); }
  /// Threads past the end of the row repeat its last slice, and their sums are dropped.
  Value is_active() { return t_.slices == t_.team_threads() ? Value(true) : team_thread() < t_.slices; }
  Value slice() { return select(is_active(), team_thread(), t_.slices - 1); }
  Value partial(size_t m, const Value& pick, const Value& row, const Value& warp) const {
    return ((row + (pick + m * t_.picks) * t_.most_rows) * t_.team_warps + warp) * 4 + partials_;
  }

  /// Neighbouring lanes read units that are a slice apart. Exchanging the units within each 128 bytes, in one of four
  /// ways, puts those of eight lanes in different banks.
  Value level_at(const Value& column) const {
    const Value exchange = Value::u32(0x65300) >> (column / kPanel % 4 * 4) & 0x70;
    return (column ^ exchange) + levels_;
  }

  void produce() {
    if (ring_) ring_->open();
    const bool early = k_.is_constant(p_.experts);
    if (!early) k_.await_previous();
    const Value pick = t_.picks == 1 ? Value::u32(0) : k_.lane() % t_.picks;
    pick_ = p_.pick(k_, share_.token + pick);
    for (size_t m = 0; ring_ && m < p_.matrices.size(); m++) {
      k_.loop(0, epilogue_.rows(m).count, stage_rows(m), [&](const Value& row) {
        const Value own = t_.by_rows ? k_.lane() : Value::u32(0);
        const Value rows = min(epilogue_.rows(m).count - row, stage_rows(m));
        fill_covering(*ring_, own * t_.pitch(p_.matrices[m], depth_) + pick * t_.run_bytes(p_, m),
                      row_address(m, row + own),
                      (t_.by_rows ? (own < rows).to(Type::kU32) : rows) * row_bytes(p_.matrices[m], depth_));
      });
    }
    if (ring_) {
      prefetch_next(k_, p_, *ring_);
      prefetch_next_expert(k_, p_, *ring_, share_, pick_);
    }
    if (early) k_.await_previous();
  }

  /// Asks L2 for the first rows while the input is quantised. Any earlier, the input's loads would queue behind them.
  void prefetch_first() {
    const Value byte = slice() * row_bytes(p_.matrices[0], depth_) / t_.slices;
    for (int stage = 0; stage < ahead_; stage++) {
      for (int r = 0; r < t_.rows_each[0]; r++) {
        const Value row = own_row(0) + (stage * stage_rows(0) + r);
        k_.when(row < epilogue_.rows(0).count, [&] { k_.run("prefetch", {row_address(0, row).value + byte}); });
      }
    }
  }

  void consume() {
    Value stages = Value::u32(0);
    for (size_t m = 0; m < p_.matrices.size(); m++) stages = stages + ceil_div(epilogue_.rows(m).count, stage_rows(m));
    epilogue_.await_previous();
    pick_ = p_.pick(k_, share_.token + own_pick());
    Var statistic = k_.variable(Value::f32(0));
    Values x;
    p_.with_statistics(k_, input_row_, t_.warps() * kWarpSize,
                       [&] { x = t_.blocks ? stage_input(statistic) : read_input(statistic); });
    if (p_.scales()) {
      const Value counts = t_.blocks ? Value(true) : is_active() & (k_.warp() < t_.team_warps);
      const Value sum = across_lanes(k_, select(counts, statistic, 0), add);
      k_.when(k_.lane() == 0, [&] { k_.store(Space::kShared, k_.warp() * 4 + statistics_, {sum}); });
    }
    if (ring_) ring_->join();
    if (!ring_ && t_.blocks) consumers_.sync();
    k_.mark_stream();
    RowProduct product;
    for (size_t m = 0; m < p_.matrices.size(); m++) {
      const DType type = p_.matrices[m].type;
      if (m == 0 || type != p_.matrices[m - 1].type) product = t_.blocks ? block_product(type) : dense_product(type, x);
      multiply(m, product, stages);
    }
    consumers_.sync();
    k_.mark_epilogue();
    const Value factor = p_.scales() ? p_.row_factor(k_, input_row_, sum_of(statistics_, t_.warps())) : Value();
    epilogue_.finish([&](size_t m, int pick, const Value& row) {
      const Value sum = sum_of(partial(m, Value::u32(pick), row, 0), t_.team_warps);
      return t_.picks > 1 ? sum : p_.corrected(sum, factor, pick_);
    });
  }

  /// All consumers quantise the input into shared memory. Every load is issued before the first is used.
  Values stage_input(Var& statistic) {
    const int threads = t_.warps() * kWarpSize;
    const int length = t_.picks * depth_;
    const int vectors = length > threads * 8 ? 4 : 2;  // Of four elements, in each thread's share of a group.
    const int lanes = kGroup / 4 / vectors;
    const int items = length / kGroup * lanes;
    const auto group_of = [&](int first) { return (k_.thread() + first) / lanes; };
    const auto column_of = [&](int first, int v) {
      return group_of(first) * kGroup + (k_.thread() % lanes + v * lanes) * 4;
    };
    const auto place_of = [&](const Value& column) {
      return t_.picks == 1 ? Index{input_row_, column} : Index{input_row(column / depth_), column % depth_};
    };
    const auto is_live = [&](int first) {
      return first + threads <= items ? Value(true) : k_.thread() + first < items;
    };
    const int batch = threads * (k_.threads() <= 320 ? 4 : 2);
    for (int start = 0; start < items; start += batch) {
      std::vector<Values> loaded;
      for (int first = start; first < std::min(start + batch, items); first += threads) {
        loaded.push_back(k_.guarded(is_live(first), Value::f32(0), size_t{4} * vectors, [&] {
          Values x;
          for (int v = 0; v < vectors; v++)
            for (const Value& element : p_.read_input(k_, place_of(column_of(first, v)), 4, statistic))
              x.push_back(element);
          return x;
        }));
      }
      if (start == 0) prefetch_first();
      for (int first = start; first < std::min(start + batch, items); first += threads) {
        const Quantised q = quantise(k_, loaded[(first - start) / threads], lanes);
        k_.when(is_live(first), [&] {
          for (int v = 0; v < vectors; v++) k_.store(Space::kShared, level_at(column_of(first, v)), {q.words[v]});
          k_.when(k_.thread() % lanes == 0,
                  [&] { k_.store(Space::kShared, group_of(first) * 4 + scales_, {q.scale}); });
        });
      }
    }
    return {};
  }

  /// A dense slice is vectors a whole team apart, so that neighbouring lanes read neighbouring bytes.
  Values read_input(Var& statistic) {
    const int vector = dense_vector(p_);
    Values x;
    for (int i = 0; i < t_.slice; i += vector)
      for (const Value& element : p_.read_input(k_, {input_row_, slice() * vector + i * t_.slices}, vector, statistic))
        x.push_back(element);
    return x;
  }

  RowProduct dense_product(DType type, const Values& x) {
    return [this, type, x](const Address& row) {
      const int vector = dense_vector(p_);
      const int64_t bytes = bytes_of(type, vector);
      Value sum = Value::f32(0);
      for (int i = 0; i < t_.slice; i += vector) {
        const Values w = load_elements(k_, type, row.plus((slice() + i / vector * t_.slices) * bytes, bytes), vector);
        for (int j = 0; j < vector; j++) sum = fma(w[j], x[i + j], sum);
      }
      return sum;
    };
  }

  RowProduct block_product(DType type) {
    const SliceProduct product(k_, grids_.blocks(type), slice(), t_.slice, 1, [&](int, const Value& own, int count) {
      const Value column = own_pick() * depth_ + own;
      Values words;
      for (int first = 0; first < count; first += kUnit)
        extend(words, load_words(k_, {Space::kShared, level_at(column + first), kUnit}, kUnit));
      return Quantised{.words = words, .scale = k_.load(Space::kShared, Type::kF32, column / kGroup * 4 + scales_)};
    });
    return [product](const Address& row) { return product.multiply(row)[0]; };
  }

  /// `stages` counts those of all matrices.
  void multiply(size_t m, const RowProduct& product, const Value& stages) {
    const Value& count = epilogue_.rows(m).count;
    const Value first_of_warp = uniform_warp(k_) * kWarpSize / (t_.team_threads() * t_.picks) * t_.rows_each[m];
    k_.loop(0, count, stage_rows(m), [&](const Value& first) {
      // A warp with no row would only take turns from the others.
      const auto use = [&](const std::optional<Value>& stage) {
        k_.when(first + first_of_warp < count, [&] { multiply_stage(m, product, first, stage); });
      };
      ring_ ? ring_->drain(use, stages) : use(std::nullopt);
    });
  }

  void multiply_stage(size_t m, const RowProduct& product, const Value& first, const std::optional<Value>& stage) {
    const int each = t_.rows_each[m];
    const int pitch = t_.pitch(p_.matrices[m], depth_);
    const Value own = own_row(m);
    Values sums(each);
    for (int r = 0; r < each; r++) {
      const Value row = min(own + r, epilogue_.rows(m).count - first - 1);
      const Address at =
          !stage ? row_address(m, first + row)
          : t_.by_rows
              ? covered(*stage + row * pitch, row_address(m, first + row))
              : covered(*stage + own_pick() * t_.run_bytes(p_, m), row_address(m, first)).plus(row * pitch, pitch);
      sums[r] = select(is_active(), product(at), 0);
    }
    Value sum = sum_each_across_warp(k_, sums, t_.team_lanes);
    // The thread that finishes a row knows only of its own pick whether the id is bad.
    if (t_.picks > 1) sum = select(pick_.valid, sum, 0);
    const int lanes_of_a_sum = t_.team_lanes / each;
    const Value row = first + own + k_.lane() % t_.team_lanes / lanes_of_a_sum;
    k_.when((k_.lane() % lanes_of_a_sum == 0) & (row < epilogue_.rows(m).count),
            [&] { k_.store(Space::kShared, partial(m, own_pick(), row, k_.warp() % t_.team_warps), {sum}); });
  }

  Value sum_of(const Value& address, int count) {
    Value sum = k_.load(Space::kShared, Type::kF32, address);
    for (int i = 1; i < count; i++) sum = sum + k_.load(Space::kShared, Type::kF32, address + i * 4);
    return sum;
  }

  Frame k_;
  const Products& p_;
  Tiles t_;
  Expr blocks_;
  BlockShare share_;
  Value input_row_;
  Pick pick_;  ///< Each role finds it for itself.
  GemvEpilogue epilogue_;
  int depth_;
  int ahead_;  ///< Without a ring, the stages of block weights that are prefetched.
  int partials_, statistics_, levels_ = 0, scales_ = 0;
  StagedGrids grids_;
  ConsumerBarrier consumers_;
  std::optional<Ring> ring_;
};

/// A block takes the statistics of only one row of the input.
bool can_sum_experts(const Case& c, const Products& p) {
  const Dim picks = p.picks(c);
  return picks.is_fixed() && picks.number >= 1 && picks.number <= kMostPicks && p.carried.statistics.empty();
}

Offer offer(const Case& c, const Step& step, bool ring) {
  const Products p(c, step);
  if (std::optional<Offer> declined = decline_streaming(c, p, ring)) return *declined;
  if (p.most_tokens(c) != 1) return Offer::decline("it takes one token");
  if (p.summed && !can_sum_experts(c, p)) return Offer::decline("it cannot sum over these experts");
  if (is_block(p.matrices[0].type)) {
    if (!c.has(Feature::kDp4a)) return Offer::decline("block weights need dp4a");
    if (std::optional<Offer> declined = decline_rounded_input(c, p)) return *declined;
  }
  const std::optional<Tiles> tiles = choose_tiles(c, p, ring);
  if (!tiles) return Offer::decline("K is too long for one block, or not a multiple of a 16-byte vector");
  if (!ring && StreamGemv::own_shared_bytes(p, *tiles) > kPortableSharedBytes)
    return Offer::decline("its input does not fit in shared memory");
  std::optional<Ring::Plan> plan;
  if (ring) {
    int64_t stage = 0;
    for (size_t m = 0; m < p.matrices.size(); m++)
      stage = std::max(stage, int64_t{tiles->run_bytes(p, m)} * tiles->picks);
    plan = plan_ring(c, p, static_cast<int>(StreamGemv::own_shared_bytes(p, *tiles)), static_cast<int>(stage),
                     tiles->by_rows ? std::ranges::max(tiles->rows_each) * tiles->teams : tiles->picks, tiles->warps());
    if (!plan) return Offer::decline("two stages do not fit in shared memory");
  }
  return offer_streaming(c, p, ring,
                         [p, t = *tiles, plan](const Case& calls) { StreamGemv(calls, p, t, plan).build(); });
}

}  // namespace

Offer gemv_ring(const Case& c, const Step& step) { return offer(c, step, true); }
Offer gemv_stream(const Case& c, const Step& step) { return offer(c, step, false); }

}  // namespace kgen
