// Sums in the registers of a warp, as the tensor cores lay them out.
//
// A warp holds 16 rows. The four lanes of a quad share two of them, lane / 4 and lane / 4 + 8, which are the quad's
// halves. Of every eight columns, the lane with quarter q = lane % 4 holds 2 q and 2 q + 1. Registers count those two
// columns first, then the halves, then the runs of eight. That holds for mma and wgmma alike.
#pragma once

#include <array>

#include "compiler/kernel/frame.h"

namespace kgen {

constexpr int kWarpRows = 16;

inline Value fragment_row(Builder& k, int half) { return k.lane() / 4 + 8 * half; }
inline Value quarter(Builder& k) { return k.lane() % 4; }
/// What the lane of this quad with the given quarter holds.
inline Value from_quarter(Builder& k, const Value& value, const Value& quarter) {
  return k.shuffle("from", value, (k.lane() & ~3) + quarter);
}

/// One value for each of a lane's two rows.
using RowVector = std::array<Value, 2>;

/// An element that a lane holds. Its column in the tile is `column` + 2 q.
struct Cell {
  int half;
  int column;
};

class RegisterTile {
 public:
  /// Of zeros.
  RegisterTile(Builder& k, int columns, Type type = Type::kF32);

  int columns() const { return static_cast<int>(registers_.size()) * 2; }
  /// In the order of the registers.
  std::vector<Cell> cells() const;
  Var& operator[](Cell cell) { return registers_[index_of(cell)]; }
  Value operator[](Cell cell) const { return registers_[index_of(cell)]; }
  /// A cell and the one to its right.
  Values pair(Cell left) const { return {registers_[index_of(left)], registers_[index_of(left) + 1]}; }

  Values read() const { return read_all(registers_); }
  /// The registers of the eight columns from `first`.
  Values read(int first) const;
  /// Into the registers of the columns from `first` on.
  void write(const Values& values, int first = 0);

  void transform(const std::function<Value(const Value&, Cell)>& change);
  void scale_rows(const RowVector& factors);
  /// Over whole rows, and `floor`.
  RowVector row_max(const RowVector& floor) const;

 private:
  static size_t index_of(Cell cell) { return cell.column / 8 * 4 + cell.half * 2 + cell.column % 2; }

  Builder& k_;
  Vars registers_;
};

/// The matrix on the left of a product: a warp's 16 rows, as four words for each 32 bytes along K.
struct Fragments {
  Values words;

  /// From the words of a lane's two rows. Each is what the lane's quarter holds of a unit of the row.
  static Fragments of_rows(const std::array<Values, 2>& rows);
  /// Rounds sums to a 16-bit type.
  static Fragments of_sums(Frame& k, DType type, const RegisterTile& sums);

  int slices() const { return static_cast<int>(words.size()) / 4; }
  Values slice(int index) const { return part(words, 4 * index, 4); }
  const Value& word(int half, int unit) const { return words[2 * unit + half]; }
};

}  // namespace kgen
