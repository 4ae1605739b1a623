// The way from a GEMM's sums to its epilogue. Where the output is too small to fill the card, K is split: each part
// leaves its sums in the workspace, and a second launch adds them in a fixed order.
#pragma once

#include "compiler/schedules/gemm/token_order.h"

namespace kgen {

/// Two neighbouring columns of each matrix of a group. They may lie past either edge. The row is a place in the order.
struct Piece {
  Index at;
  std::vector<Values> sums;
};

/// The first step of a part, and one past its last. It has at least one.
std::pair<Value, Value> steps_of_part(Frame& k, const Value& part, const Expr& parts, const Expr& steps);

class Results {
 public:
  static constexpr int kMostSplits = 32;

  /// K is not split. With `factors`, each packed row of the input has an f32 there, which multiplies its sums.
  Results(const Case& c, const Products& p, const TokenOrder& order, std::optional<Expr> factors)
      : case_(c), p_(p), order_(order), factors_(std::move(factors)) {}

  /// The tiles that are split cover the result from a corner on.
  struct Splitting {
    Expr tiles;
    int tile_size;  ///< The most sums of one.
    Expr most;      ///< Parts of one.
    Expr blocks;    ///< That they may be spread over.
    Expr first_token = 0;
    Expr first_column = 0;
    /// The calls that are split. The others get the workspace too, so that it never shrinks as a dimension grows.
    Expr when = 1;
  };
  /// A grouped product is never split.
  void allow_splits(const Splitting& splitting);

  const Expr& splits() const { return splits_; }
  std::pair<Value, Value> steps_of(Frame& k, const Value& split, const Expr& steps) const {
    return steps_of_part(k, split, splits_, steps);
  }

  void put_whole(Frame& k, size_t group, const TokenTile& tile, const std::vector<Piece>& pieces) const;
  void put_part(Frame& k, size_t group, const TokenTile& tile, const Value& split,
                const std::vector<Piece>& pieces) const;
  /// Whichever of the two is due, where all tiles are split alike.
  void put(Frame& k, size_t group, const TokenTile& tile, const Value& split, const std::vector<Piece>& pieces) const;

  struct Finished {
    Value token;
    Values values;
  };
  /// The epilogue's values for a piece, where K is not split. Past an edge they mean nothing.
  Finished finished(Frame& k, size_t group, const TokenTile& tile, const Piece& piece) const;

  /// The tensors with no gaps, such as a residual, of which the epilogue reads an element for each of its own.
  std::vector<NodeId> elementwise_inputs(size_t group) const;
  /// A warp starts to bring a tile of those into L2.
  void prefetch(Frame& k, size_t group, const TokenTile& tile, int rows, const Value& column, int columns) const;

  /// Comes after the GEMM's launch.
  void reduce() const;

 private:
  size_t first_matrix(size_t group) const;
  const Dim& outputs(size_t group) const { return p_.matrices[first_matrix(group)].outputs; }
  Expr pitch(size_t matrix) const { return ceil_div(Expr(p_.matrices[matrix].outputs), 4) * 4 - first_column_; }
  Expr split_tokens() const { return Expr(p_.tokens) - first_token_; }
  Value partial(Frame& k, size_t matrix, const Value& split, const Index& at) const;
  Value inside(Frame& k, size_t group, const TokenTile& tile, const Index& at) const;
  void reduce_group(Frame& k, size_t group, const Value& item) const;

  Case case_;
  const Products& p_;
  const TokenOrder& order_;
  std::optional<Expr> factors_;
  Expr first_token_ = 0;
  Expr first_column_ = 0;
  Expr splits_ = 1;
  std::optional<Workspace::Slot> partials_;
};

}  // namespace kgen
