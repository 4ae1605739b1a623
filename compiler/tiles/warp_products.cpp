#include "compiler/tiles/warp_products.h"

#include "compiler/kernel/math.h"

namespace kgen {
namespace {

/// The units of each row of a tile from `first_unit` on.
struct TilePart {
  SharedTile tile;
  Value first_unit;

  Value at(const Value& row, const Value& unit) const { return tile.at(row, first_unit + unit); }
};

void add_by_mma(Frame& k, DType type, const Fragments& a, const TilePart& b, Along along, RegisterTile& sums) {
  const Value lane = k.lane();
  for (int slice = 0; slice < a.slices(); slice++) {
    for (int column = 0; column < sums.columns(); column += 16) {
      const Value at = along == Along::kDepth ? b.at(lane / 16 * 8 + lane % 8 + column, lane / 8 % 2 + 2 * slice)
                                              : b.at(lane % 16 + 16 * slice, lane / 16 + column / 8);
      const Values words = load_matrices(k, at, along == Along::kColumns);
      for (int i = 0; i < 2; i++) {
        const int first = column + 8 * i;
        sums.write(multiply_add(k, type, a.slice(slice), part(words, 2 * i, 2), sums.read(first)), first);
      }
    }
  }
}

std::array<Value, 2> unpacked(Builder& k, DType type, const Value& word) {
  return {from_bits(k, type, word & 0xffff), from_bits(k, type, word >> 16)};
}

/// What the lane's quarter holds of a unit.
std::array<Value, 2> own_pair(Builder& k, DType type, const TilePart& b, const Value& row, int unit) {
  return unpacked(k, type, k.load(Space::kShared, Type::kU32, b.at(row, unit) + quarter(k) * 4));
}

/// Each lane multiplies its own quarter of K with two rows of `b` at a time, and the quad adds those up.
void add_along_depth(Frame& k, DType type, const Fragments& a, const TilePart& b, RegisterTile& sums) {
  k.sure_loop(0, sums.columns(), 2, [&](const Value& column) {
    std::array<RowVector, 2> dots;
    for (int i = 0; i < 2; i++) {
      dots[i].fill(Value::f32(0));
      for (int unit = 0; unit < 2 * a.slices(); unit++) {
        const std::array<Value, 2> right = own_pair(k, type, b, column + i, unit);
        for (int half = 0; half < 2; half++) {
          const std::array<Value, 2> left = unpacked(k, type, a.word(half, unit));
          dots[i][half] = fma(left[1], right[1], fma(left[0], right[0], dots[i][half]));
        }
      }
      for (Value& dot : dots[i]) dot = across_lanes(k, dot, add, 4);
    }
    sums.transform([&](const Value& sum, Cell cell) {
      const Value own = quarter(k) * 2 + cell.column / 2 * 2 == column;
      return select(own, sum + dots[cell.column % 2][cell.half], sum);
    });
  });
}

/// The quad shares two elements of `a` at a time, and each lane multiplies them with its own columns of `b`.
void add_along_columns(Frame& k, DType type, const Fragments& a, const TilePart& b, RegisterTile& sums) {
  k.sure_loop(0, 16 * a.slices(), 2, [&](const Value& depth) {
    std::array<std::array<Value, 2>, 2> left;
    for (int half = 0; half < 2; half++) {
      Value word = a.word(half, 0);
      for (int unit = 1; unit < 2 * a.slices(); unit++) word = select(depth / 8 == unit, a.word(half, unit), word);
      left[half] = unpacked(k, type, from_quarter(k, word, depth / 2 % 4));
    }
    for (int i = 0; i < 2; i++) {
      sums.transform([&](const Value& sum, Cell cell) {
        return fma(left[cell.half][i], own_pair(k, type, b, depth + i, cell.column / 8)[cell.column % 2], sum);
      });
    }
  });
}

}  // namespace

std::string_view operand_name(DType type) {
  return type == DType::kF32 ? "tf32" : type == DType::kF8e4m3 ? "e4m3" : type == DType::kI8 ? "s8" : name_of(type);
}

Values load_matrices(Builder& k, const Value& address, bool transposed) {
  return k.emit(transposed ? "ldmatrix.trans" : "ldmatrix", {address}, std::vector(4, Type::kU32));
}

Values multiply_add(Frame& k, DType type, const Values& a, const Values& b, Values sums) {
  const auto mma = [&](int rows, int units, Values operands, const Values& start) {
    extend(operands, start);
    return k.emit(strf("mma.m{}n8k{}.{}", rows, units * kUnit / info(type).bytes, operand_name(type)), operands);
  };
  if (k.facts().has(Feature::kWideMma)) {
    Values operands = a;
    extend(operands, b);
    return mma(16, static_cast<int>(b.size()), operands, sums);
  }
  // The first tensor cores take one unit at a time, and integers only for eight rows.
  for (size_t unit = 0; unit < b.size(); unit++) {
    if (type == DType::kF16) {
      sums = mma(16, 1, {a[2 * unit], a[2 * unit + 1], b[unit]}, sums);
      continue;
    }
    Values halves = mma(8, 1, {a[2 * unit], b[unit]}, part(sums, 0, 2));
    extend(halves, mma(8, 1, {a[2 * unit + 1], b[unit]}, part(sums, 2, 2)));
    sums = halves;
  }
  return sums;
}

bool has_mma_for(const Case& c, DType type) { return c.has(type == DType::kF16 ? Feature::kMma : Feature::kWideMma); }

void add_product(Frame& k, DType type, const Fragments& a, const SharedTile& b, Along along, RegisterTile& sums,
                 const Value& first_unit) {
  const TilePart right{.tile = b, .first_unit = first_unit};
  if (has_mma_for(k.facts(), type)) {
    add_by_mma(k, type, a, right, along, sums);
  } else if (along == Along::kDepth) {
    add_along_depth(k, type, a, right, sums);
  } else {
    add_along_columns(k, type, a, right, sums);
  }
}

}  // namespace kgen
