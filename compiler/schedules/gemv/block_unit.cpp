// Block weights meet the tokens on the 8-bit tensor cores. In all fragments a lane's quad is a row or a token.
#include "compiler/kernel/math.h"
#include "compiler/quant/slice_product.h"
#include "compiler/schedules/gemv/unit_product.h"
#include "compiler/tiles/warp_products.h"

namespace kgen {
namespace {

constexpr int kGroup = kActivationGroup;

/// A unit of the input in the workspace: the lanes' words, then a line of floats for each token.
struct UnitLayout {
  static constexpr int kScales = 0;
  static constexpr int kTotals = 32;  ///< They are of 16 columns, and scaled.
  static constexpr int kStatistic = 96;
  static constexpr int kLine = 128;

  int unit;

  int vector() const { return std::min(unit / 16, 4); }
  int bytes() const { return (unit + kLine) * kGemvTokens; }
  Value words(Builder& k, int first) const { return k.lane() * (vector() * 4) + first * kWarpSize * 4; }
  Value line(const Value& token) const { return token * kLine + unit * kGemvTokens; }
};

/// One unit of the input as B fragments.
class BlockUnit {
 public:
  BlockUnit(Frame& k, const Products& p, const UnitLayout& layout, const Value& address) : k_(k), unit_(layout.unit) {
    for (int i = 0; i < unit_ / 16; i += layout.vector())
      extend(words_, k.load(Space::kGlobal, Type::kU32, address + layout.words(k, i), layout.vector()));
    for (int j = 0; j < 2; j++)
      scales_[j] = load_elements(k, DType::kF32, {Space::kGlobal, address + layout.line(quarter(k) * 2 + j), 16},
                                 unit_ / kGroup);
    for (const Matrix& matrix : p.matrices) {
      const BlockFormat& format = block_format(matrix.type);
      if (format.has_minimum() && !totals_.contains(format.group))
        totals_[format.group] = negated_totals(address + layout.line(k.lane() / 4), format.group);
    }
  }

  Values multiply(const Blocks& blocks, const std::array<Address, 2>& rows) const {
    const BlockFormat& format = blocks.format;
    const int groups = unit_ / format.group;
    Affines affines;
    for (size_t h = 0; h < 2; h++) {
      const BlockReader reader(k_, blocks, rows[h], quarter(k_) % groups * format.group, format.group);
      for (int g = 0; g < groups; g += 4) affines[h].push_back(reader.affines(g * format.group)[0]);
    }
    Values sums(4, Value::f32(0));
    if (format.has_minimum()) sums = minimums_product(affines, totals_.at(format.group));
    for (int g = 0; g < groups; g++) {
      const Values dots = group_product(blocks, rows, g * format.group);
      for (size_t h = 0; h < 2; h++) {
        const Value scale = from_quarter(k_, affines[h][g / 4].scale, g % 4);
        for (size_t j = 0; j < 2; j++)
          sums[2 * h + j] =
              fma(dots[2 * h + j].to(Type::kF32) * scales_[j][g * format.group / kGroup], scale, sums[2 * h + j]);
      }
    }
    return sums;
  }

 private:
  /// For each of a lane's rows. Each quarter decodes every fourth group's numbers for the others.
  using Affines = std::array<std::vector<BlockReader::Affine>, 2>;

  /// Minus the sum of the activations under each group of weights. A lane gets groups quarter, quarter + 4 and so on.
  Values negated_totals(const Value& line, int group) const {
    const int groups = unit_ / group;
    Values totals(round_up(groups, 8) / 4, k_.real(Type::kF32, 0));
    for (int g = 0; g < groups; g += 4) {
      const Value at = line + (quarter(k_) % groups + g) * (group / 4) + UnitLayout::kTotals;
      const Values parts = k_.load(Space::kGlobal, Type::kF32, at, group / 16);
      totals[g / 4] = select(quarter(k_) < groups, -(group == 16 ? parts[0] : parts[0] + parts[1]), 0);
    }
    return totals;
  }

  Values minimums_product(const Affines& affines, const Values& totals) const {
    Values sums(4, Value::f32(0));
    for (size_t i = 0; i < totals.size(); i += 2) {
      const auto minimum = [&](size_t h, size_t j) {
        return j < affines[h].size() ? affines[h][j].minimum : k_.real(Type::kF32, 0);
      };
      const Values a = {minimum(0, i), minimum(1, i), minimum(0, i + 1), minimum(1, i + 1)};
      const Values b = {totals[i], totals[i + 1]};
      sums = k_.facts().has(Feature::kWideMma) ? add_by_tf32(a, b, sums) : add_by_shuffles(a, b, sums);
    }
    return sums;
  }

  /// sums += a × b with nearly f32's precision, from three products of the operands' high and low parts.
  Values add_by_tf32(const Values& a, const Values& b, Values sums) const {
    const auto parts = [](Values all, bool low) {
      for (Value& v : all) {
        const Value high = v.as(Type::kU32) & 0xffffe000;
        v = low ? (v - high.as(Type::kF32)).as(Type::kU32) : high;
      }
      return all;
    };
    for (const auto& [a_low, b_low] : {std::pair{true, false}, {false, true}, {false, false}})
      sums = multiply_add(k_, DType::kF32, parts(a, a_low), parts(b, b_low), sums);
    return sums;
  }

  /// The same on the plain cores.
  Values add_by_shuffles(const Values& a, const Values& b, Values sums) const {
    for (int depth = 0; depth < 8; depth++) {
      const size_t word = depth / 4;
      const RowVector left = {from_quarter(k_, a[2 * word], depth % 4), from_quarter(k_, a[2 * word + 1], depth % 4)};
      for (size_t j = 0; j < 2; j++) {
        const Value right = k_.shuffle("from", b[word], (quarter(k_) * 2 + j) * 4 + depth % 4);
        for (size_t h = 0; h < 2; h++) sums[2 * h + j] = fma(left[h], right, sums[2 * h + j]);
      }
    }
    return sums;
  }

  Values group_product(const Blocks& blocks, const std::array<Address, 2>& rows, int offset) const {
    const int units = blocks.format.group / kUnit;
    Values a;
    for (int unit = 0; unit < units; unit++)
      for (const Address& row : rows)
        extend(a, BlockReader(k_, blocks, row, quarter(k_) * 4, 4).centred_levels(offset + unit * kUnit, 4));
    return multiply_add(k_, DType::kI8, a, part(words_, offset / kUnit, units), Values(4, Value::i32(0)));
  }

  Frame& k_;
  int unit_;
  Values words_;                  ///< One for each 16 columns.
  std::array<Values, 2> scales_;  ///< Of each group, for the two tokens whose sums this lane holds.
  std::map<int, Values> totals_;  ///< By the size of a group of weights.
};

/// The block writes unit `number` of the input to `to`. It has a warp for each 32 columns, and a quad for each token,
/// whose row of the input is `row`.
void quantise_unit(Frame& k, const Products& p, const UnitLayout& layout, const Value& number, const Value& row,
                   const Value& to) {
  const int partial = k.shared(int64_t{layout.unit});
  const Value line = to + layout.line(k.lane() / 4);
  const Value column = first_column_of(p, layout.unit, number) + k.warp() * kGroup + k.lane() % 4 * 4;
  const Value is_own = p.depth.number % layout.unit == 0 ? Value(true) : column >= number * layout.unit;
  Var statistic = k.variable(Value::f32(0));
  const Values x = k.guarded(is_own, Value::f32(0), 8, [&] {
    Values both = p.read_input(k, {row, column}, 4, statistic);
    extend(both, p.read_input(k, {row, column + 16}, 4, statistic));
    return both;
  });
  const Quantised q = quantise(k, x, 4);
  const Value word = k.warp() * 2;
  k.store(Space::kGlobal,
          to + layout.words(k, 0) + (word / layout.vector() * layout.vector() * kWarpSize + word % layout.vector()) * 4,
          q.words);
  Values totals;
  for (const Value& levels : q.words)
    totals.push_back(across_lanes(k, total_of(k, {levels}), add, 4).to(Type::kF32) * q.scale);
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
}

}  // namespace

int64_t quantised_unit_bytes(int unit) { return UnitLayout{unit}.bytes(); }

Value first_column_of(const Products& p, int unit, const Value& number) {
  return p.depth.number % unit == 0 ? number * unit : min(number * unit, p.depth.number - unit);
}

void quantise_units(const Case& c, const Products& p, int unit, const Expr& address) {
  const UnitLayout layout{unit};
  Frame k(c, "gemv_quantise", unit);
  k.release_next();
  k.prefetch_constants(p.step);
  k.await_previous();
  quantise_unit(k, p, layout, k.block(), min(k.lane() / 4, p.token_count(k) - 1),
                k.pointer(address).value + k.block() * layout.bytes());
  k.launch(p.depth.number / unit);
}

void quantise_tiles(const Case& c, const Products& p, const TokenOrder& order, int unit, const Expr& address) {
  const UnitLayout layout{unit};
  const int64_t units = ceil_div(p.depth.number, unit);
  Frame k(c, "gemv_quantise", unit);
  k.release_next();
  k.prefetch_constants(p.step);
  k.await_previous();
  const TokenTile tile = order.tile(k, kGemvTokens, k.block() / units);
  k.when(tile.live, [&] {
    quantise_unit(k, p, layout, k.block() % units, order.input_row(k, tile, tile.first + k.lane() / 4),
                  k.pointer(address).value + k.block() * layout.bytes());
  });
  k.launch(order.tiles(kGemvTokens) * units);
}

Value unit_statistic(Frame& k, int unit, const Expr& address, const Value& number, const Value& token) {
  const UnitLayout layout{unit};
  return k.load(Space::kGlobal, Type::kF32,
                k.pointer(address).value + number * layout.bytes() + layout.line(token) + UnitLayout::kStatistic);
}

UnitProduct block_unit(Frame& k, const Products& p, const StagedGrids& grids, int unit, const Expr& address,
                       const Value& number) {
  const UnitLayout layout{unit};
  const Value own = k.pointer(address).value + number * layout.bytes();
  const BlockUnit x(k, p, layout, own);
  UnitProduct product{.multiply = [x, &grids](DType type, const std::array<Address, 2>& rows) {
    return x.multiply(grids.blocks(type), rows);
  }};
  if (p.scales()) product.statistic = unit_statistic(k, unit, address, number, k.lane() / 4);
  return product;
}

}  // namespace kgen
