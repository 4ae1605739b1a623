// The order in which a GEMM takes its tokens, and the tiles that it cuts from it. The tokens of a tile meet one matrix.
//
// A token's place in that order is its own number, except with experts. There a small launch first sorts the
// tokens by expert and lists the tiles, so that the host never has to know the ids. With tiles of 2,
//
//   ids = [1, 0, 1, 1]   gives the order [1, 0, 2, 3], and the tiles [0, 1) of expert 0, [1, 3) and [3, 4) of expert 1.
#pragma once

#include "compiler/schedules/product.h"

namespace kgen {

struct TokenTile {
  Value first;  ///< A place.
  Value end;    ///< Of the places that meet this matrix, which may be more than the tile holds.
  Pick pick;
  Value live = true;  ///< There are spare tiles, since the host does not know how many the experts need.
};

class TokenOrder {
 public:
  /// Each expert has a counter in shared memory.
  static constexpr int kMostExperts = 4096;

  /// With experts it adds the sorting launch, and holds workspace while it lives.
  TokenOrder(const Case& c, const Products& p);
  TokenOrder(const TokenOrder&) = delete;
  TokenOrder& operator=(const TokenOrder&) = delete;
  ~TokenOrder();

  /// With experts, `height` is one of kHeights.
  Expr tiles(int height) const;
  int64_t most_tiles(int height) const { return ceil_div(case_.bound(p_.tokens), p_.grouped ? 1 : height); }
  /// Whole warps call it.
  TokenTile tile(Frame& k, int height, const Value& number) const;
  /// With experts: how many tiles there are before the spare ones.
  Value live_tiles(Frame& k, int height) const;
  bool is_sorted() const { return slot_.has_value(); }
  Value token_at(Frame& k, const Value& place) const;

  /// A packed copy of the input has a row for each sorted token, or else the input's own rows.
  Dim packed_rows() const;
  /// The row of that copy for a place. Those of a tile follow one another.
  Value packed_row(Frame& k, const Value& place) const;
  /// From a row of that copy to the row of the input.
  Value source_row(Frame& k, const Value& row) const;

  /// The row of the input for a place of a tile. One past the tile's end stands for the last.
  Value input_row(Frame& k, const TokenTile& tile, const Value& place) const;
  /// The epilogue of `count` sums of each matrix from `first`, unless `at` is past an edge. Its row is a place.
  void finish(Frame& k, const TokenTile& tile, const Index& at, const std::vector<Vars>& sums, int first, int count,
              const Value& factor) const;

 private:
  static constexpr std::array kHeights = {8, 16, 32, 64, 128};  ///< Each is twice the last.
  static constexpr int kEntryBytes = 16;

  /// Where the list of tiles of a height starts. The order follows the last list, and then their counts of live tiles.
  Expr list_at(int height) const;
  Value order_at(Frame& k, const Value& place) const;
  void sort() const;
  void list_tiles(Frame& k, const Value& counters) const;

  Case case_;
  const Products& p_;
  std::optional<Workspace::Slot> slot_;
};

}  // namespace kgen
