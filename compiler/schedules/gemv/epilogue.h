// Which rows a block of the one-token GEMV owns, and what becomes of their sums.
//
// A rope in the epilogue needs both rows of a pair. So rows are counted in an order in which the two are neighbours,
// and a block owns whole pairs. For a sum over experts, a block owns the same rows of each expert of a token.
#pragma once

#include "compiler/schedules/gemv/streaming.h"

namespace kgen {

class GemvEpilogue {
 public:
  GemvEpilogue(Frame& k, const Products& p, const BlockShare& share, int warps);

  /// Whether it has loads to start early. A block must then own no more rows of a matrix than it has threads.
  static bool loads_early(const Case& c, const Products& p);
  /// Whether that order of the rows differs from memory's.
  static bool reorders(const Case& c, const Products& p);

  /// In that order.
  const RowRun& rows(size_t matrix) const { return runs_[matrix]; }
  /// From that order to memory's.
  Value row_of(size_t matrix, const Value& counted) const;

  /// The consumers' wait for the previous launch. The epilogue's loads go just before and after it.
  void await_previous();
  /// Of a matrix, one of the block's tokens, and a row counted from the start of the block's run.
  using Sum = std::function<Value(size_t matrix, int pick, const Value& row)>;
  void finish(const Sum& sum);

 private:
  void with_sums(const Group& group, size_t first, int pick, const Value& row, const Value& column, const Sum& sum,
                 const Builder::Body& body);
  void finish_row(const Group& group, size_t first, const Value& row, const Sum& sum);
  void write_root(const Group& group, const Value& column);

  Frame& k_;
  const Products& p_;
  Value token_;
  int threads_;
  std::vector<NodeId> ropes_;  ///< For each matrix.
  std::vector<RowRun> runs_;
  Builder::Mark before_wait_, after_wait_;
};

}  // namespace kgen
