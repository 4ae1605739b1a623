// Block weights meet the tokens on the 8-bit tensor cores. In all fragments a lane's quad is a row or a token.
#include "compiler/kernel/math.h"
#include "compiler/quant/slice_product.h"
#include "compiler/schedules/gemv/unit_product.h"
#include "compiler/tiles/warp_products.h"

namespace kgen {
namespace {

constexpr int kGroup = kActivationGroup;

// Offsets in a token's line. The totals are of 16 columns each, and scaled.
constexpr int kScalesAt = 0;
constexpr int kTotalsAt = 32;
constexpr int kStatisticAt = 96;

Address line_of(const UnitLayout& layout, const Address& unit, const Value& token) {
  return unit.plus(token * UnitLayout::kLineBytes + layout.columns * layout.tokens(), UnitLayout::kLineBytes);
}

/// A lane loads this many of its words at once.
int vector_of(const UnitLayout& layout) { return std::min(layout.columns / 16, 4); }

/// The offset of a lane's word. `slot` is four times its token, plus its quarter.
Value word_at(const UnitLayout& layout, const Value& slot, const Value& word) {
  const int vector = vector_of(layout);
  return ((word / vector * (layout.tokens() * 4) + slot) * vector + word % vector) * 4;
}

/// One unit of the input as B fragments. The lanes of a quad that share a side take turns at its groups' numbers.
class BlockUnit {
 public:
  BlockUnit(Frame& k, const Products& p, const UnitLayout& layout, const Address& unit)
      : k_(k), layout_(layout), lanes_(layout.side > 0 ? 2 : 4) {
    // A quad stands for a column of the product, which takes nothing from the lanes of the other side.
    const Value counts = layout.side > 0 ? k.lane() / 16 == quarter(k) / 2 : Value(true);
    const int vector = vector_of(layout);
    words_ = k.guarded(counts, Value::u32(0), layout.columns / 16, [&] {
      Values words;
      for (int i = 0; i < layout.columns / 16; i += vector)
        extend(words, k.load(unit.space, Type::kU32,
                             unit.value + word_at(layout, k.lane() % (layout.tokens() * 4), Value::u32(i)), vector));
      return words;
    });
    const int run = layout.side > 0 ? layout.side : layout.columns;
    for (int j = 0; j < 2; j++) {
      const Address line = line_of(layout, unit, turn() * 2 + j).plus(side_start() / kGroup * 4, run / kGroup * 4);
      for (const int offset : offsets(run))
        extend(scales_[j], load_elements(k, DType::kF32, line.plus(kScalesAt + offset / kGroup * 4), run / kGroup));
    }
    for (const Matrix& matrix : p.matrices) {
      const BlockFormat& format = block_format(matrix.type);
      if (format.has_minimum() && !totals_.contains(format.group))
        totals_[format.group] = negated_totals(unit, format.group, counts);
    }
  }

  Values multiply(const Blocks& blocks, const std::array<Address, 2>& rows) const {
    const BlockFormat& format = blocks.format;
    Affines affines;
    for (size_t h = 0; h < 2; h++) {
      const BlockReader reader(k_, blocks, rows[h], own_group(format.group), format.group);
      for (const int offset : offsets(lanes_ * format.group)) affines[h].push_back(reader.affines(offset)[0]);
    }
    Values sums(4, Value::f32(0));
    if (format.has_minimum()) sums = minimums_product(affines, totals_.at(format.group));
    const std::vector<int> groups = offsets(format.group);
    for (int g = 0; g < std::ssize(groups); g++) {
      const Values dots = group_product(blocks, rows, groups[g], g);
      const double unshift = 1.0 / (1 << shift_of(format, groups[g]));
      for (size_t h = 0; h < 2; h++) {
        const Value scale = k_.shuffle("from", affines[h][g / lanes_].scale, (k_.lane() & -lanes_) + g % lanes_);
        for (size_t j = 0; j < 2; j++)
          sums[2 * h + j] = fma(dots[2 * h + j].to(Type::kF32) * (scales_[j][g * format.group / kGroup] * unshift),
                                scale, sums[2 * h + j]);
      }
    }
    return layout_.side > 0 ? sum_of_sides(sums) : sums;
  }

 private:
  /// For each of a lane's rows.
  using Affines = std::array<std::vector<BlockReader::Affine>, 2>;

  Value turn() const { return k_.lane() % lanes_; }
  Value side_start() const { return layout_.side > 0 ? quarter(k_) / 2 * layout_.side : Value::u32(0); }
  /// The column of the first group whose numbers this lane decodes.
  Value own_group(int group) const { return side_start() + turn() % (layout_.columns / group) * group; }

  /// Every `step`th column of the first side.
  std::vector<int> offsets(int step) const {
    std::vector<int> all;
    for (int offset = 0; offset < layout_.columns; offset += step)
      if ((offset & layout_.side) == 0) all.push_back(offset);
    return all;
  }

  /// Minus the sum of the activations under each group of weights that this lane decodes, for the token of its quad.
  Values negated_totals(const Address& unit, int group, const Value& counts) const {
    const Value first = line_of(layout_, unit, k_.lane() / 4 % layout_.tokens()).value + own_group(group) / 4;
    Values totals;
    for (const int offset : offsets(lanes_ * group)) {
      const Values parts = k_.load(unit.space, Type::kF32, first + (kTotalsAt + offset / 4), group / 16);
      const Value total = group == 16 ? parts[0] : parts[0] + parts[1];
      totals.push_back(select(counts & (turn() < layout_.columns / group), -total, 0));
    }
    if (totals.size() % 2 != 0) totals.push_back(k_.real(Type::kF32, 0));
    return totals;
  }

  Values sum_of_sides(const Values& sums) const {
    const Value is_first = quarter(k_) < 2;
    Values both;
    for (size_t j = 0; j < 2; j++) {
      const Value other = k_.shuffle("from", select(is_first, sums[2 + j], sums[j]), k_.lane() ^ 2);
      both.push_back(select(is_first, sums[j], sums[2 + j]) + other);
    }
    return both;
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

  /// Levels whose top bit is flipped at the top of their bytes are centred, as signed bytes.
  static bool centres_by_flipping(const BlockFormat& format) { return format.zero() != 0 && format.table.empty(); }

  /// Levels that need no centring stay where they are in their bytes, if that is one place for the whole group.
  static int shift_of(const BlockFormat& format, int offset) {
    if (centres_by_flipping(format)) return 8 - width_of(format.codes);
    const int shift = format.shift_in_byte(offset);
    return shift == format.shift_in_byte(offset + format.group - 1) ? shift : 0;
  }

  /// Of the group at `offset`, which is the `number`th of its side.
  Values group_product(const Blocks& blocks, const std::array<Address, 2>& rows, int offset, int number) const {
    const BlockFormat& format = blocks.format;
    const int shift = shift_of(format, offset);
    const int each = kUnit / lanes_;
    Values a;
    for (int piece = offset; piece < offset + format.group; piece += kUnit) {
      std::array<Values, 2> levels;
      for (size_t h = 0; h < 2; h++) {
        const BlockReader reader(k_, blocks, rows[h], side_start() + turn() * each, each);
        levels[h] = centres_by_flipping(format) ? reader.levels(piece, each) : reader.centred_levels(piece, each);
      }
      for (int word = 0; word < each / 4; word++)
        for (const Values& row : levels)
          a.push_back(row[word] << shift ^ (centres_by_flipping(format) ? 0x80808080 : 0));
    }
    const DType type = shift == 0 || centres_by_flipping(format) ? DType::kI8 : DType::kU8;
    const int words = static_cast<int>(a.size()) / 2;
    const int at_once = std::min(words, 2);
    Values dots(4, Value::i32(0));
    for (int i = 0; i < words; i += at_once)
      dots = multiply_add(k_, type, part(a, 2 * i, 2 * at_once), part(words_, number * words + i, at_once), dots);
    return dots;
  }

  Frame& k_;
  UnitLayout layout_;
  int lanes_;                     ///< Of a quad, that share a side.
  Values words_;                  ///< In the order in which the products take them.
  std::array<Values, 2> scales_;  ///< Of each group of the side, for the two tokens whose sums this lane holds.
  std::map<int, Values> totals_;  ///< By the size of a group of weights.
};

/// The offset of the word that holds four of a token's columns.
Value word_of_columns(const UnitLayout& layout, const Value& token, const Value& column) {
  if (layout.side == 0) return word_at(layout, token * 4 + column / 4 % 4, column / 16);
  const Value in_side = column / (2 * layout.side) * layout.side + column % layout.side;
  return word_at(layout, token * 4 + column / layout.side % 2 * 2 + column / 8 % 2, in_side / 16 * 2 + column / 4 % 2);
}

/// The block writes unit `number` of the input, to the place of its own number after `address`. It has a warp for each
/// 32 columns, and a quad for each token, whose row of the input is `row`.
void quantise_unit(Frame& k, const Products& p, const UnitLayout& layout, const Value& number, const Value& row,
                   const Expr& address) {
  const int partial = k.shared(int64_t{layout.columns});
  const Address to = k.pointer(address).plus(k.block() * layout.bytes(), kUnit);
  const Value token = k.lane() / 4;
  const Value line = line_of(layout, to, token).value;
  const Value within = k.warp() * kGroup + quarter(k) * 4;
  const Value column = first_column_of(p, layout.columns, number) + within;
  const Value is_own = p.depth.number % layout.columns == 0 ? Value(true) : column >= number * layout.columns;
  const Value has_token = layout.side > 0 ? token < layout.tokens() : Value(true);
  Var statistic = k.variable(Value::f32(0));
  const Values x = k.guarded(is_own, Value::f32(0), 8, [&] {
    Values both = p.read_input(k, {row, column}, 4, statistic);
    extend(both, p.read_input(k, {row, column + 16}, 4, statistic));
    return both;
  });
  const Quantised q = quantise(k, x, 4);
  k.when(has_token, [&] {
    for (int i = 0; i < 2; i++)
      k.store(Space::kGlobal, to.value + word_of_columns(layout, token, within + i * 16), {q.words[i]});
  });
  Values totals;
  for (const Value& levels : q.words)
    totals.push_back(across_lanes(k, total_of(k, {levels}), add, 4).to(Type::kF32) * q.scale);
  const Value own_statistic = across_lanes(k, statistic, add, 4);
  const Value writes = has_token & (quarter(k) == 0);
  k.when(writes, [&] {
    k.store(Space::kGlobal, line + k.warp() * 4 + kScalesAt, {q.scale});
    k.store(Space::kGlobal, line + k.warp() * 8 + kTotalsAt, totals);
    if (p.scales()) k.store(Space::kShared, k.thread() + partial, {own_statistic});
  });
  if (!p.scales()) return;
  k.run("barrier");
  k.when((k.warp() == 0) & writes, [&] {
    Value sum = Value::f32(0);
    for (int first = 0; first < layout.columns; first += kGroup)
      sum = sum + k.load(Space::kShared, Type::kF32, k.lane() + first + partial);
    k.store(Space::kGlobal, line + kStatisticAt, {sum});
  });
}

}  // namespace

/// Wide sides keep the columns that share bytes of codes together. Narrow ones let all lanes decode their scales alike,
/// where the halves of a block store those differently.
int side_columns(const Products& p) {
  const BlockFormat& format = block_format(p.matrices[0].type);
  return std::ranges::any_of(format.scales, [](const Plane& plane) { return plane.first > 0; }) ? 64 : 128;
}

Value first_column_of(const Products& p, int unit, const Value& number) {
  return p.depth.number % unit == 0 ? number * unit : min(number * unit, p.depth.number - unit);
}

void quantise_units(const Case& c, const Products& p, const UnitLayout& layout, const Expr& address) {
  Frame k(c, "gemv_quantise", layout.columns);
  k.release_next();
  k.prefetch_constants(p.step);
  k.await_previous();
  quantise_unit(k, p, layout, k.block(), min(k.lane() / 4, p.token_count(k) - 1), address);
  k.launch(p.depth.number / layout.columns);
}

void quantise_tiles(const Case& c, const Products& p, const TokenOrder& order, const UnitLayout& layout,
                    const Expr& address) {
  const int64_t units = ceil_div(p.depth.number, layout.columns);
  Frame k(c, "gemv_quantise", layout.columns);
  k.release_next();
  k.prefetch_constants(p.step);
  k.await_previous();
  const TokenTile tile = order.tile(k, kGemvTokens, k.block() / units);
  k.when(tile.live, [&] {
    quantise_unit(k, p, layout, k.block() % units, order.input_row(k, tile, tile.first + k.lane() / 4), address);
  });
  k.launch(order.tiles(kGemvTokens) * units);
}

Value unit_statistic(Frame& k, const UnitLayout& layout, const Address& unit, const Value& token) {
  return k.load(unit.space, Type::kF32, line_of(layout, unit, token).value + kStatisticAt);
}

UnitProduct block_unit(Frame& k, const Products& p, const StagedGrids& grids, const UnitLayout& layout,
                       const Address& unit) {
  const BlockUnit x(k, p, layout, unit);
  UnitProduct product{.multiply = [x, &grids](DType type, const std::array<Address, 2>& rows) {
    return x.multiply(grids.blocks(type), rows);
  }};
  if (p.scales()) product.statistic = unit_statistic(k, layout, unit, k.lane() / 4 % layout.tokens());
  return product;
}

}  // namespace kgen
