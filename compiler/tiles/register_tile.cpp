#include "compiler/tiles/register_tile.h"

#include "compiler/kernel/math.h"

namespace kgen {

RegisterTile::RegisterTile(Builder& k, int columns, Type type)
    : k_(k), registers_(k.variables(columns / 2, Value::of(type, 0))) {}

std::vector<Cell> RegisterTile::cells() const {
  std::vector<Cell> all;
  for (int i = 0; i < std::ssize(registers_); i++) all.push_back({.half = i / 2 % 2, .column = i / 4 * 8 + i % 2});
  return all;
}

Values RegisterTile::read(int first) const {
  const auto start = registers_.begin() + first / 2;
  return {start, start + 4};
}

void RegisterTile::write(const Values& values, int first) {
  for (size_t i = 0; i < values.size(); i++) registers_[first / 2 + i] = values[i];
}

void RegisterTile::transform(const std::function<Value(const Value&, Cell)>& change) {
  for (const Cell cell : cells()) (*this)[cell] = change((*this)[cell], cell);
}

void RegisterTile::scale_rows(const RowVector& factors) {
  transform([&](const Value& sum, Cell cell) { return sum * factors[cell.half]; });
}

RowVector RegisterTile::row_max(const RowVector& floor) const {
  RowVector result;
  for (int half = 0; half < 2; half++) {
    // Two chains of comparisons run side by side.
    std::array<Value, 2> tops = {floor[half], floor[half]};
    for (const Cell cell : cells())
      if (cell.half == half) tops[cell.column % 2] = max(tops[cell.column % 2], (*this)[cell]);
    result[half] = across_lanes(k_, max(tops[0], tops[1]), larger, 4);
  }
  return result;
}

Fragments Fragments::of_rows(const std::array<Values, 2>& rows) {
  Fragments all;
  for (size_t unit = 0; unit < rows[0].size(); unit++) extend(all.words, {rows[0][unit], rows[1][unit]});
  return all;
}

Fragments Fragments::of_sums(Frame& k, DType type, const RegisterTile& sums) {
  return {pack_elements(k, k.facts().lowering().features, type, sums.read())};
}

}  // namespace kgen
