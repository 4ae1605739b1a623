// The GEMV for up to eight tokens over block weights, on the 8-bit tensor cores: 16 rows of weights are the A operand
// and the tokens are the columns of B. A first launch quantises the input into fragments, while this one's weights are
// already on their way. A warp takes a unit of those columns into its registers, multiplies it with every tile of rows
// that the block owns, and moves on by one unit for each warp.
//
// In all fragments a lane is a row or a token (lane / 4) and a quarter (lane % 4).
#include "compiler/kernel/math.h"
#include "compiler/quant/block_reader.h"
#include "compiler/schedules/gemv/gemv.h"
#include "compiler/schedules/gemv/streaming.h"

namespace kgen {
namespace {

constexpr int kRows = 16;
constexpr int kGroup = 32;  // Activations that share a scale.
constexpr int kTileBytes = kRows * kGemvTokens * 4;

struct Tiles {
  int unit;  ///< Columns of a warp at a time.
  int warps;
  int tiles;  ///< Of one matrix in one block.

  int stage_columns() const { return unit * warps; }
  /// An odd number of 16-byte units, so that the eight rows of a fragment lie in different banks.
  int pitch(const Matrix& m) const { return static_cast<int>(round_up(row_bytes(m, stage_columns()) + 16, 32)) + 16; }
  int64_t own_shared_bytes(const Products& p) const {
    return warps * (std::ssize(p.matrices) * tiles * kTileBytes + int64_t{kGemvTokens} * 4);
  }
};

/// A unit of the input in the workspace: the lanes' words, then a line of floats for each token.
struct UnitLayout {
  static constexpr int kScales = 0, kTotals = 32, kStatistic = 96,
                       kLine = 128;  // Totals are of 16 columns, and scaled.
  int unit;

  int vector() const { return std::min(unit / 16, 4); }
  int bytes() const { return (unit + kLine) * kGemvTokens; }
  Value words(Builder& k, int first) const { return k.lane() * (vector() * 4) + first * kWarpSize * 4; }
  Value line(const Value& token) const { return token * kLine + unit * kGemvTokens; }
};

/// A warp for each 32 columns.
void quantise_input(const Case& c, const Products& p, const UnitLayout& layout, const Expr& address) {
  Frame k(c, "gemv_quantise", layout.unit);
  const int partial = k.shared(int64_t{layout.unit});
  k.release_next();
  k.prefetch_constants(p.step);
  k.await_previous();
  const Value to = k.pointer(address).value + k.block() * layout.bytes();
  const Value line = to + layout.line(k.lane() / 4);
  const Index at{min(k.lane() / 4, p.token_count(k) - 1),
                 k.block() * layout.unit + k.warp() * kGroup + k.lane() % 4 * 4};
  Var statistic = k.variable(Value::f32(0));
  Values x = p.read_input(k, at, 4, statistic);
  extend(x, p.read_input(k, {at.row, at.column + 16}, 4, statistic));
  const Quantised q = quantise(k, x, 4);
  const Value word = k.warp() * 2;
  k.store(Space::kGlobal,
          to + layout.words(k, 0) + (word / layout.vector() * layout.vector() * kWarpSize + word % layout.vector()) * 4,
          q.words);
  Values totals;
  for (const Value& levels : q.words)
    totals.push_back(across_lanes(k, k.op("dp4a.s8", {0x01010101, levels, 0}), add, 4).to(Type::kF32) * q.scale);
  const Value own_statistic = across_lanes(k, statistic, add, 4);
  k.when(k.lane() % 4 == 0, [&] {
    k.store(Space::kGlobal, line + k.warp() * 4 + UnitLayout::kScales, {q.scale});
    k.store(Space::kGlobal, line + k.warp() * 8 + UnitLayout::kTotals, totals);
    if (p.scales()) k.store(Space::kShared, k.thread() + partial, {own_statistic});
  });
  if (p.scales()) {
    k.run("barrier");
    Value sum = Value::f32(0);
    for (int first = 0; first < layout.unit; first += kGroup)
      sum = sum + k.load(Space::kShared, Type::kF32, k.lane() / 4 * 4 + first + partial);
    k.when((k.warp() == 0) & (k.lane() % 4 == 0),
           [&] { k.store(Space::kGlobal, line + UnitLayout::kStatistic, {sum}); });
  }
  k.launch(p.depth.number / layout.unit);
}

/// One unit of the input as B fragments.
struct Input {
  Values words;                  ///< One for each 16 columns.
  std::array<Values, 2> scales;  ///< Of each group, for the two tokens whose sums this lane holds.
  std::map<int, Values> totals;  ///< By the size of a group of weights; see `negated_totals`.
};

class MmaGemv {
 public:
  MmaGemv(const Case& c, const Products& p, const Tiles& t, const std::optional<Ring::Plan>& ring, Expr input)
      : k_(c, "gemv_mma", (t.warps + (ring ? 1 : 0)) * kWarpSize),
        p_(p),
        t_(t),
        layout_{t.unit},
        input_(std::move(input)),
        depth_(static_cast<int>(p.depth.number)),
        sums_(k_.shared(std::ssize(p.matrices) * t.tiles * t.warps * kTileBytes)),
        statistics_(k_.shared(int64_t{t.warps} * kGemvTokens * 4)) {
    if (ring) ring_.emplace(k_, *ring);
    k_.function().resident_blocks = k_.threads() <= 320 ? 2 : 1;
  }

  void build() {
    k_.release_next();
    k_.prefetch_constants(p_.step);
    const Expr blocks = streaming_blocks(p_, t_.tiles * kRows, 1);
    const BlockShare share(k_, p_, blocks);
    for (const Matrix& matrix : p_.matrices) runs_.push_back(own_rows(k_, share, matrix));
    const Value consumer = ring_ ? k_.warp() < t_.warps : Value(true);
    k_.when(!consumer, [&] { produce(); });
    k_.await_previous();
    k_.when(consumer, [&] { consume(); });
    k_.launch(blocks);
  }

 private:
  Value quarter() { return k_.lane() % 4; }
  /// Rows past the end of the run repeat its last.
  Address weights(size_t m, const Value& row, const Value& column) {
    return k_.address(p_.matrices[m].weight, {runs_[m].first + min(row, runs_[m].count - 1), Value::u32(0)}, 1)
        .plus(column / t_.stage_columns() * row_bytes(p_.matrices[m], t_.stage_columns()),
              row_bytes(p_.matrices[m], t_.stage_columns()));
  }
  Value sums_at(size_t m, const Value& row, const Value& warp) const {
    return ((row / kRows + m * t_.tiles) * t_.warps + warp) * kTileBytes + sums_;
  }

  void produce() {
    k_.loop(0, depth_, t_.stage_columns(), [&](const Value& column) {
      for (size_t m = 0; ring_ && m < runs_.size(); m++) {
        const TypeInfo& type = info(p_.matrices[m].type);
        const Value bytes = min(depth_ - column, t_.stage_columns()) / type.block * type.bytes;
        k_.loop(0, runs_[m].count, kRows, [&](const Value& row) {
          fill_covering(*ring_, k_.lane() * t_.pitch(p_.matrices[m]), weights(m, row + k_.lane(), column),
                        select(row + k_.lane() < runs_[m].count, bytes, 0));
        });
      }
    });
  }

  void consume() {
    Var statistic = k_.variable(Value::f32(0));
    k_.loop(0, depth_, t_.stage_columns(), [&](const Value& column) {
      // A warp past the end of K repeats the stage's first unit, and its sums are dropped.
      const Value live = depth_ % t_.stage_columns() == 0 ? Value(true) : column + k_.warp() * t_.unit < depth_;
      const Value offset = select(live, k_.warp() * t_.unit, 0);
      const Value unit = k_.pointer(input_).value + (column + offset) / t_.unit * layout_.bytes();
      const Input x = read_input(unit);
      if (p_.scales())
        statistic += select(
            live, k_.load(Space::kGlobal, Type::kF32, unit + layout_.line(k_.lane() / 4) + UnitLayout::kStatistic), 0);
      for (size_t m = 0; m < runs_.size(); m++) multiply(m, column, offset, live, x);
    });
    if (p_.scales()) k_.when(quarter() == 0, [&] { k_.store(Space::kShared, k_.thread() + statistics_, {statistic}); });
    sync_consumers(k_, t_.warps);
    finish();
  }

  Input read_input(const Value& unit) {
    Input x;
    for (int i = 0; i < t_.unit / 16; i += layout_.vector())
      extend(x.words, k_.load(Space::kGlobal, Type::kU32, unit + layout_.words(k_, i), layout_.vector()));
    for (int j = 0; j < 2; j++)
      x.scales[j] = load_elements(k_, DType::kF32, {Space::kGlobal, unit + layout_.line(quarter() * 2 + j), 16},
                                  t_.unit / kGroup);
    for (const Matrix& matrix : p_.matrices)
      if (const BlockFormat& format = block_format(matrix.type);
          format.has_minimum() && !x.totals.contains(format.group))
        x.totals[format.group] = negated_totals(unit, format.group);
    return x;
  }

  /// Minus the sum of the activations under each group of weights. A lane gets groups quarter, quarter + 4 and so on.
  Values negated_totals(const Value& unit, int group) {
    const int groups = t_.unit / group;
    Values totals(round_up(groups, 8) / 4, k_.real(Type::kF32, 0));
    for (int g = 0; g < groups; g += 4) {
      const Value at =
          unit + layout_.line(k_.lane() / 4) + (quarter() % groups + g) * (group / 4) + UnitLayout::kTotals;
      const Values parts = k_.load(Space::kGlobal, Type::kF32, at, group / 16);
      totals[g / 4] = select(quarter() < groups, -(group == 16 ? parts[0] : parts[0] + parts[1]), 0);
    }
    return totals;
  }

  /// sums += a × b with nearly f32's precision, from three TF32 products of the operands' high and low parts.
  Values add_precise_product(const Values& a, const Values& b, Values sums) {
    const auto high = [](const Value& v) { return v.as(Type::kU32) & 0xffffe000; };
    const auto low = [&](const Value& v) { return (v - high(v).as(Type::kF32)).as(Type::kU32); };
    for (const auto& [a_low, b_low] : {std::pair{true, false}, {false, true}, {false, false}}) {
      Values operands;
      for (const Value& v : a) operands.push_back(a_low ? low(v) : high(v));
      for (const Value& v : b) operands.push_back(b_low ? low(v) : high(v));
      operands.insert(operands.end(), sums.begin(), sums.end());
      sums = k_.emit("mma.m16n8k8.tf32", operands);
    }
    return sums;
  }

  /// `rows` point at the unit in this lane's two rows.
  Values unit_product(DType type, const std::array<Address, 2>& rows, const Input& x, const Values& totals) {
    const BlockFormat& format = block_format(type);
    const int groups = t_.unit / format.group;
    // Each quarter decodes every fourth group's scale for the others.
    std::array<std::vector<BlockReader::Affine>, 2> affines;
    for (size_t h = 0; h < 2; h++) {
      const BlockReader reader(k_, type, rows[h], quarter() % groups * format.group, format.group);
      for (int g = 0; g < groups; g += 4) affines[h].push_back(reader.affines(g * format.group)[0]);
    }
    Values sums(4, Value::f32(0));
    for (size_t i = 0; format.has_minimum() && i < totals.size(); i += 2) {
      const auto minimum = [&](size_t h, size_t j) {
        return j < affines[h].size() ? affines[h][j].minimum : k_.real(Type::kF32, 0);
      };
      sums = add_precise_product({minimum(0, i), minimum(1, i), minimum(0, i + 1), minimum(1, i + 1)},
                                 {totals[i], totals[i + 1]}, sums);
    }
    for (int g = 0; g < groups; g++) {
      const Values dots = group_product(type, rows, x, g * format.group);
      for (size_t h = 0; h < 2; h++) {
        const Value scale = k_.shuffle("from", affines[h][g / 4].scale, (k_.lane() & ~3) + g % 4);
        for (size_t j = 0; j < 2; j++)
          sums[2 * h + j] =
              fma(dots[2 * h + j].to(Type::kF32) * x.scales[j][g * format.group / kGroup], scale, sums[2 * h + j]);
      }
    }
    return sums;
  }

  Values group_product(DType type, const std::array<Address, 2>& rows, const Input& x, int offset) {
    const BlockFormat& format = block_format(type);
    Values operands;
    for (int first = offset; first < offset + format.group; first += 16) {
      for (const Address& row : rows) {
        const Value levels = BlockReader(k_, type, row, quarter() * 4, 4).levels(first, 4)[0];
        // Takes the zero from each byte, with no borrow between them.
        operands.push_back(format.zero() == 0 ? levels
                                              : (levels + (0x80 - format.zero()) * int64_t{0x01010101}) ^ 0x80808080);
      }
    }
    for (int first = offset; first < offset + format.group; first += 16) operands.push_back(x.words[first / 16]);
    operands.insert(operands.end(), 4, Value::i32(0));
    return k_.emit(strf("mma.m16n8k{}.s8", format.group), operands);
  }

  void multiply(size_t m, const Value& column, const Value& offset, const Value& live, const Input& x) {
    const Matrix& matrix = p_.matrices[m];
    const BlockFormat& format = block_format(matrix.type);
    const Values totals = format.has_minimum() ? x.totals.at(format.group) : Values();
    k_.loop(0, runs_[m].count, kRows, [&](const Value& first) {
      Values sums;
      const auto use = [&](const std::optional<Value>& stage) {
        const auto row = [&](int half) {
          const Value line = k_.lane() / 4 + half * 8;
          const Address source = weights(m, first + line, column);
          return (stage ? covered(*stage + line * t_.pitch(matrix), source) : source)
              .plus(offset / format.size() * format.bytes(), row_bytes(matrix, t_.unit));
        };
        sums = unit_product(matrix.type, {row(0), row(1)}, x, totals);
      };
      if (ring_) {
        ring_->drain(use);
      } else {
        use(std::nullopt);
      }
      const Value at = sums_at(m, first, k_.warp()) + k_.lane() * 16;
      const Values earlier =
          k_.guarded(column != 0, Value::f32(0), 4, [&] { return k_.load(Space::kShared, Type::kF32, at, 4); });
      for (size_t i = 0; i < 4; i++) sums[i] = earlier[i] + select(live, sums[i], 0);
      k_.store(Space::kShared, at, sums);
    });
  }

  Value sum_over_warps(const Value& address, int stride) {
    Value sum = k_.load(Space::kShared, Type::kF32, address);
    for (int warp = 1; warp < t_.warps; warp++)
      sum = sum + k_.load(Space::kShared, Type::kF32, address + warp * stride);
    return sum;
  }

  void finish() {
    p_.for_each_group([&](const Group& group, size_t first) {
      k_.loop(k_.thread(), ceil_div(runs_[first].count, kRows) * (kRows * kGemvTokens), t_.warps * kWarpSize,
              [&](const Value& item) {
                const Value row = item / (kRows * kGemvTokens) * kRows + item % kRows;
                const Value token = item / kRows % kGemvTokens;
                const Value in_fragment = (row % 8 * 4 + token / 2) * 4 + row / 8 % 2 * 2 + token % 2;
                k_.when((row < runs_[first].count) & (token < p_.token_count(k_)), [&] {
                  const Value factor =
                      p_.scales() ? p_.row_factor(k_, token, sum_over_warps(token * 4 + statistics_, kGemvTokens * 4))
                                  : Value();
                  std::vector<Values> results;
                  for (size_t m = first; m < first + group.anchors.size(); m++)
                    results.push_back(
                        {p_.corrected(sum_over_warps(sums_at(m, row, 0) + in_fragment * 4, kTileBytes), factor, {})});
                  k_.finish(group, {token, runs_[first].first + row}, results);
                });
              });
    });
  }

  Frame k_;
  const Products& p_;
  Tiles t_;
  UnitLayout layout_;
  Expr input_;
  int depth_;
  int sums_, statistics_;
  std::optional<Ring> ring_;
  std::vector<RowRun> runs_;
};

Offer offer(const Case& c, const Step& step, bool ring) {
  const Products p(c, step);
  if (!is_block(p.matrices[0].type)) return Offer::decline("it takes block weights");
  if (std::optional<Offer> declined = decline_streaming(c, p, ring)) return *declined;
  if (!p.matrices[0].fast)
    return Offer::decline("the input of block weights would be rounded to 8 bits", "leave out `precision = exact`");
  if (p.needs_statistics_first()) return Offer::decline("it cannot take the statistics that its input needs first");
  Tiles t{.unit = power_of_two_in(p.depth.number, 256)};
  t.warps = static_cast<int>(std::min<int64_t>(c.choose("mma.warps", 8), p.depth.number / t.unit));
  t.tiles = std::max(c.choose("mma.tiles", ring ? 16 : 8) / static_cast<int>(p.matrices.size()), 1);
  std::optional<Ring::Plan> plan;
  if (ring) {
    int pitch = 0;
    for (const Matrix& matrix : p.matrices) pitch = std::max(pitch, t.pitch(matrix));
    plan = plan_ring(c, p, static_cast<int>(t.own_shared_bytes(p)), pitch * kRows, kRows, t.warps);
  }
  if (ring ? !plan : t.own_shared_bytes(p) > kPortableSharedBytes)
    return Offer::decline("it does not fit in shared memory");
  return offer_streaming(c, p, ring, [p, t, plan](const Case& calls) {
    const UnitLayout layout{t.unit};
    Workspace& workspace = calls.lowering().workspace;
    const Workspace::Slot input = workspace.take(p.depth.number / t.unit * layout.bytes());
    quantise_input(calls, p, layout, input.address);
    MmaGemv(calls, p, t, plan, input.address).build();
    workspace.release(input);
  });
}

}  // namespace

Offer gemv_mma_ring(const Case& c, const Step& step) { return offer(c, step, true); }
Offer gemv_mma(const Case& c, const Step& step) { return offer(c, step, false); }

}  // namespace kgen
