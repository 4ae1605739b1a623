// The GEMV for up to eight tokens, on the tensor cores: 16 rows of weights are the A operand and the tokens are the
// columns of B. A warp takes a unit of the input's columns into its registers, multiplies it with every tile of rows
// that the block owns, and moves on by one unit for each warp.
#include <bit>

#include "compiler/schedules/gemv/gemv.h"
#include "compiler/schedules/gemv/streaming.h"
#include "compiler/schedules/gemv/unit_product.h"
#include "compiler/tiles/warp_products.h"

namespace kgen {
namespace {

constexpr int kRows = kWarpRows;
constexpr int kWidestUnit = 256;
constexpr int kProducerWarps = 4;

struct Tiles {
  int unit;  ///< Columns of a warp at a time.
  int warps;
  int tiles;  ///< Of one matrix in one block.
  int producers = 0;
  int side = 0;        ///< As in `UnitLayout`.
  bool ahead = false;  ///< Each warp copies its next unit of the input to shared memory, while it works with one.

  UnitLayout layout() const { return {.columns = unit, .side = side}; }
  /// Of a warp's sums for one tile of rows.
  int tile_bytes() const { return kRows * layout().tokens() * 4; }
  int ahead_bytes() const { return ahead ? warps * layout().bytes() : 0; }
  int stage_columns() const { return unit * warps; }
  /// The rows that a warp reads at once lie in different banks: a word of eight, or for dense weights 64 bytes of two.
  int pitch(const Matrix& m) const {
    const int bytes = row_bytes(m, stage_columns());
    return static_cast<int>(is_block(m.type) ? round_up(bytes + kUnit, 2 * kUnit) + kUnit
                                             : round_up(bytes, kPanel) + 64);
  }
  int64_t own_shared_bytes(const Products& p) const {
    return warps * (std::ssize(p.matrices) * tiles * tile_bytes() + int64_t{kGemvTokens} * 4) + ahead_bytes() +
           StagedGrids::bytes(p.weight_types());
  }
};

/// Three terms of an input, or codes that come from global memory in several planes, spill beside a second block.
bool needs_many_registers(const Frame& k, const Products& p) {
  if (!is_block(p.matrices[0].type)) return dense_terms(k, p) > 2;
  return std::ranges::any_of(p.matrices, [](const Matrix& m) { return block_format(m.type).codes.size() > 1; });
}

class MmaGemv {
 public:
  MmaGemv(const Case& c, const Products& p, const Tiles& t, const std::optional<Ring::Plan>& ring, Expr input)
      : k_(c, "gemv_mma", (t.warps + t.producers) * kWarpSize),
        p_(p),
        t_(t),
        input_(std::move(input)),
        depth_(static_cast<int>(p.depth.number)),
        sums_(k_.shared(std::ssize(p.matrices) * t.tiles * t.warps * t.tile_bytes())),
        ahead_(k_.shared(t.ahead_bytes())),
        statistics_(k_.shared(int64_t{t.warps} * kGemvTokens * 4)),
        grids_(k_, p.weight_types()),
        consumers_(k_, t.warps) {
    if (ring) ring_.emplace(k_, *ring);
    k_.function().resident_blocks = !ring && k_.threads() <= 320 && !needs_many_registers(k_, p) ? 2 : 1;
  }

  void build() {
    k_.release_next();
    k_.prefetch_constants(p_.step);
    const Expr blocks = streaming_blocks(k_.facts(), p_, t_.tiles * kRows, 1);
    const BlockShare share(k_, p_, blocks);
    for (const Matrix& matrix : p_.matrices) runs_.push_back(own_rows(k_, share, matrix));
    const Value consumer = ring_ ? k_.warp() < t_.warps : Value(true);
    if (ring_) {
      k_.when(k_.warp() == t_.warps, [&] { ring_->open(); }, [&] { ring_->join(); });
      k_.when(!consumer, [&] { produce(*ring_); });
    }
    k_.await_previous();
    k_.when(consumer, [&] { consume(); });
    k_.launch(blocks, ring_ ? bytes_to_run_alone(k_.facts(), p_) : 0);
  }

 private:
  /// Rows past the end of the run repeat its last.
  Address weights(size_t m, const Value& row, const Value& column) {
    return k_.address(p_.matrices[m].weight, {runs_[m].first + min(row, runs_[m].count - 1), Value::u32(0)}, 1)
        .plus(column / t_.stage_columns() * row_bytes(p_.matrices[m], t_.stage_columns()),
              row_bytes(p_.matrices[m], t_.stage_columns()));
  }
  Value sums_at(size_t m, const Value& row, const Value& warp) const {
    return ((row / kRows + m * t_.tiles) * t_.warps + warp) * t_.tile_bytes() + sums_;
  }

  /// A warp starts its lanes' copies one after the other, and 16 of those take longer than memory needs to bring them.
  /// So several warps share the rows.
  void produce(Ring& ring) {
    const int each = kRows / t_.producers;
    const Value line = (k_.warp() - t_.warps) * each + k_.lane();
    k_.loop(0, depth_, t_.stage_columns(), [&](const Value& column) {
      for (size_t m = 0; m < runs_.size(); m++) {
        const TypeInfo& type = info(p_.matrices[m].type);
        const Value bytes = min(depth_ - column, t_.stage_columns()) / type.block * type.bytes;
        k_.loop(0, runs_[m].count, kRows, [&](const Value& row) {
          fill_covering(ring, line * t_.pitch(p_.matrices[m]), weights(m, row + line, column),
                        select(row + line < runs_[m].count, bytes, 0));
        });
      }
    });
    k_.when(k_.warp() == t_.warps, [&] { prefetch_next(k_, p_, ring); });
  }

  /// A warp past the end of K repeats the stage's first unit, and its sums are dropped.
  Value is_live(const Value& column) {
    return depth_ % t_.stage_columns() == 0 ? Value(true) : column + k_.warp() * t_.unit < depth_;
  }
  Value own_offset(const Value& column) { return select(is_live(column), k_.warp() * t_.unit, 0); }
  Address input_unit(const Value& column) {
    return k_.pointer(input_).plus((column + own_offset(column)) / t_.unit * t_.layout().bytes(), kUnit);
  }
  Address unit_ahead() { return {Space::kShared, k_.warp() * t_.layout().bytes() + ahead_, kUnit}; }

  void copy_ahead(const Value& column) {
    for (int first = 0; first < t_.layout().bytes(); first += kWarpSize * kUnit) {
      const Value offset = k_.lane() * kUnit + first;
      k_.run("copy.async", {unit_ahead().value + offset, input_unit(column).value + offset, kUnit});
    }
    k_.run("copy.commit");
  }

  /// Loads of the input queue behind the ring's copies, which is why a unit may be asked for a turn before it is used.
  UnitProduct take_unit(const Value& column) {
    if (!is_block(p_.matrices[0].type)) return dense_unit(k_, p_, t_.unit, column + own_offset(column));
    if (!t_.ahead) return block_unit(k_, p_, grids_, t_.layout(), input_unit(column));
    k_.run("copy.wait", {0});
    k_.run("barrier.warp");
    UnitProduct x = block_unit(k_, p_, grids_, t_.layout(), unit_ahead());
    k_.run("barrier.warp");
    const Value following = column + t_.stage_columns();
    k_.when(following < depth_, [&] { copy_ahead(following); });
    return x;
  }

  void consume() {
    if (t_.ahead) copy_ahead(Value::u32(0));
    Var statistic = k_.variable(Value::f32(0));
    k_.loop(0, depth_, t_.stage_columns(), [&](const Value& column) {
      const Value offset = own_offset(column);
      const UnitProduct x = take_unit(column);
      k_.mark_stream(column == 0);
      if (p_.scales()) statistic += select(is_live(column), x.statistic, 0);
      for (size_t m = 0; m < runs_.size(); m++) multiply(m, column, offset, is_live(column), x);
    });
    if (p_.scales())
      k_.when(quarter(k_) == 0, [&] { k_.store(Space::kShared, k_.thread() + statistics_, {statistic}); });
    consumers_.sync();
    k_.mark_epilogue();
    finish();
  }

  void multiply(size_t m, const Value& column, const Value& offset, const Value& live, const UnitProduct& x) {
    const Matrix& matrix = p_.matrices[m];
    const TypeInfo& type = info(matrix.type);
    const int each = t_.layout().tokens() / 2;
    k_.loop(0, runs_[m].count, kRows, [&](const Value& first) {
      const auto use = [&](const std::optional<Value>& stage) {
        const auto row = [&](int half) {
          const Value line = k_.lane() / 4 + half * 8;
          const Address source = weights(m, first + line, column);
          return (stage ? covered(*stage + line * t_.pitch(matrix), source) : source)
              .plus(offset / type.block * type.bytes, row_bytes(matrix, t_.unit));
        };
        const Value at = sums_at(m, first, k_.warp()) + k_.lane() * (each * 4);
        const Value has_earlier = depth_ > t_.stage_columns() ? column != 0 : Value(false);
        const Values earlier =
            k_.guarded(has_earlier, Value::f32(0), each, [&] { return k_.load(Space::kShared, Type::kF32, at, each); });
        Values sums = x.multiply(matrix.type, {row(0), row(1)});
        for (int i = 0; i < each; i++) sums[i] = earlier[i] + select(live, sums[i], 0);
        k_.store(Space::kShared, at, sums);
      };
      ring_ ? ring_->drain(use) : use(std::nullopt);
    });
  }

  Value sum_over_warps(const Value& address, int stride) {
    Value sum = k_.load(Space::kShared, Type::kF32, address);
    for (int warp = 1; warp < t_.warps; warp++)
      sum = sum + k_.load(Space::kShared, Type::kF32, address + warp * stride);
    return sum;
  }

  /// With up to four tokens, no thread takes the turns of the other four.
  void finish() {
    const Value token_bits = t_.side > 0 ? Value::u32(2) : select(p_.token_count(k_) > 4, Value::u32(3), 2);
    p_.for_each_group([&](const Group& group, size_t first) {
      // Each group starts at other warps, so that their epilogues run side by side.
      const int threads = t_.warps * kWarpSize;
      k_.loop((k_.thread() + first * 4 * kWarpSize) % threads,
              ceil_div(runs_[first].count, kRows) * kRows << token_bits, threads, [&](const Value& item) {
                const Value row = (item / kRows >> token_bits) * kRows + item % kRows;
                const Value token = item / kRows & ((1 << token_bits) - 1);
                const Value in_fragment = t_.side > 0 ? (row % 8 * 2 + row / 8 % 2) * 4 + token
                                                      : (row % 8 * 4 + token / 2) * 4 + row / 8 % 2 * 2 + token % 2;
                k_.when((row < runs_[first].count) & (token < p_.token_count(k_)), [&] {
                  const Value factor =
                      p_.scales() ? p_.row_factor(k_, token, sum_over_warps(token * 4 + statistics_, kGemvTokens * 4))
                                  : Value();
                  std::vector<Values> results;
                  for (size_t m = first; m < first + group.anchors.size(); m++)
                    results.push_back({p_.corrected(
                        sum_over_warps(sums_at(m, row, 0) + in_fragment * 4, t_.tile_bytes()), factor, {})});
                  k_.finish(group, {token, runs_[first].first + row}, results);
                });
              });
    });
  }

  Frame k_;
  const Products& p_;
  Tiles t_;
  Expr input_;  ///< Where it lies once it is quantised.
  int depth_;
  int sums_, ahead_, statistics_;
  StagedGrids grids_;
  ConsumerBarrier consumers_;
  std::optional<Ring> ring_;
  std::vector<RowRun> runs_;
};

std::optional<Offer> decline_dense(const Case& c, const Products& p) {
  const DType type = p.matrices[0].type;
  if ((type != DType::kF16 && type != DType::kBf16) || !has_mma_for(c, type))
    return Offer::decline("it takes block weights, and the 16-bit ones of the target's tensor cores");
  if (p.depth.number % 32 != 0) return Offer::decline("K is not a multiple of 32");
  return std::nullopt;
}

/// Wide units make long copies, where the shared memory and the registers have room for them. The warps are so many
/// that K is a few stages of about equal length.
Tiles dense_tiles(const Case& c, const Products& p, bool ring) {
  constexpr int kMostWarps = 9;
  const int64_t depth = p.depth.number;
  const bool roomy = ring && ring_budget(c, p) > 128 << 10 && c.kernel()[p.input].type == p.matrices[0].type;
  const auto usual = static_cast<int>(std::clamp<int64_t>(depth / 4, 32, roomy ? 256 : 128));
  const auto unit = static_cast<int>(std::bit_floor<unsigned>(c.choose("mma.unit", usual)));
  const int64_t units = ceil_div(depth, unit);
  const int64_t stages = ceil_div(units, roomy ? kMostWarps : 8);
  const int64_t warps = c.choose("mma.warps", static_cast<int>(ceil_div(units, stages)));
  return {
      .unit = unit, .warps = static_cast<int>(std::min(warps, units)), .tiles = c.choose("mma.tiles", roomy ? 16 : 8)};
}

/// Sides halve the room that a tile's sums take.
Tiles block_tiles(const Case& c, const Products& p, bool ring, bool sides) {
  const int unit = power_of_two_in(p.depth.number, kWidestUnit);
  return {.unit = unit,
          .warps = static_cast<int>(std::min<int64_t>(c.choose("mma.warps", 8), p.depth.number / unit)),
          .tiles = c.choose("mma.tiles", sides  ? 32
                                         : ring ? 16
                                                : 8),
          .side = sides ? side_columns(p) : 0};
}

/// So many that a card with somewhat fewer SMs than usual still needs no second wave. More would only shorten the ring.
int tiles_in_one_wave(const Case& c, const Products& p) {
  int64_t rows = 0;
  for (const Matrix& matrix : p.matrices) rows = std::max(rows, std::min<int64_t>(c.bound(matrix.outputs), INT32_MAX));
  return static_cast<int>(ceil_div(rows, int64_t{kRows} * std::max(c.target().typical_sms * 3 / 4, 1)));
}

void build(const Case& c, const Products& p, const Tiles& t, const std::optional<Ring::Plan>& plan) {
  if (!is_block(p.matrices[0].type)) {
    for (const Case& calls : c.by_alignment({})) MmaGemv(calls, p, t, plan, 0).build();
    return;
  }
  Workspace& workspace = c.lowering().workspace;
  const Workspace::Slot input = workspace.take(p.depth.number / t.unit * t.layout().bytes());
  quantise_units(c, p, t.layout(), input.address);
  MmaGemv(c, p, t, plan, input.address).build();
  workspace.release(input);
}

struct Variant {
  Tiles tiles;
  std::optional<Ring::Plan> ring;
};

/// Empty if it does not fit in shared memory. With `sides` it is for at most four tokens.
std::optional<Variant> choose_variant(const Case& c, const Products& p, bool ring, bool sides) {
  const bool blocks = is_block(p.matrices[0].type);
  Tiles t = blocks ? block_tiles(c, p, ring, sides) : dense_tiles(c, p, ring);
  t.tiles = std::max(t.tiles / static_cast<int>(p.matrices.size()), 1);
  if (!ring) return t.own_shared_bytes(p) <= kPortableSharedBytes ? std::optional(Variant{.tiles = t}) : std::nullopt;

  t.tiles = std::clamp(tiles_in_one_wave(c, p), 1, t.tiles);
  t.producers = kProducerWarps;
  t.ahead = blocks && t.unit == kWidestUnit && p.depth.number > t.stage_columns();
  int pitch = 0;
  for (const Matrix& matrix : p.matrices) pitch = std::max(pitch, t.pitch(matrix));
  std::optional<Ring::Plan> plan =
      plan_ring(c, p, static_cast<int>(t.own_shared_bytes(p)), pitch * kRows, kRows, t.warps);
  if (!plan) return std::nullopt;
  plan->producer_warps = t.producers;
  return Variant{.tiles = t, .ring = plan};
}

Offer offer(const Case& c, const Step& step, bool ring) {
  const Products p(c, step);
  const bool blocks = is_block(p.matrices[0].type);
  if (p.grouped) return Offer::decline("it takes one matrix");
  if (std::optional<Offer> declined = decline_streaming(c, p, ring)) return *declined;
  if (std::optional<Offer> declined = blocks ? decline_rounded_input(c, p) : decline_dense(c, p)) return *declined;
  if (p.needs_statistics_first()) return Offer::decline("it cannot take the statistics that its input needs first");
  const std::optional<Variant> usual = choose_variant(c, p, ring, /*sides=*/false);
  if (!usual) return Offer::decline("it does not fit in shared memory");
  const bool has_sides = ring && blocks && usual->tiles.unit == kWidestUnit;
  const std::optional<Variant> sided = has_sides ? choose_variant(c, p, ring, /*sides=*/true) : std::nullopt;
  return offer_streaming(c, p, ring, [p, usual, sided](const Case& calls) {
    const auto build_for = [&](const Case& some, const Variant& variant) {
      if (some.possible()) build(some, p, variant.tiles, variant.ring);
    };
    if (!sided) return build_for(calls, *usual);
    build_for(calls.between(p.tokens, 1, UnitLayout::kSidedTokens), *sided);
    build_for(calls.between(p.tokens, UnitLayout::kSidedTokens + 1, kGemvTokens), *usual);
  });
}

}  // namespace

Offer gemv_mma_ring(const Case& c, const Step& step) { return offer(c, step, true); }
Offer gemv_mma(const Case& c, const Step& step) { return offer(c, step, false); }

}  // namespace kgen
