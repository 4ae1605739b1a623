// Which rows a block of the one-token GEMV owns, and what becomes of their sums: the epilogues, and then the tail.
//
// A rope in the tail needs both rows of a pair. So rows are counted in an order in which the two are neighbours, and a
// block owns whole pairs.
#pragma once

#include "compiler/schedules/gemv/streaming.h"

namespace kgen {

class GemvEpilogue {
 public:
  GemvEpilogue(Frame& k, const Products& p, int warps);

  /// Whether it has loads to start early. A block must then own no more rows of a matrix than it has threads.
  static bool rehearses(const Case& c, const Products& p);
  /// Whether that order of the rows differs from memory's.
  static bool reorders(const Case& c, const Products& p);

  /// For each matrix, in that order.
  const std::vector<RowRun>& share_rows();
  /// From that order to memory's.
  Value row_of(size_t matrix, const Value& counted) const;

  /// Of a matrix, and a row counted from the start of the block's run.
  using Sum = std::function<Value(size_t matrix, const Value& row)>;
  void rehearse(Frame::Pass pass);
  void finish(const Sum& sum);

 private:
  struct Tail {
    NodeId root = kAbsent;
    const Node* rope = nullptr;
  };
  static std::vector<Tail> tails_of(const Case& c, const Products& p);
  void run(Frame::Pass pass, const Sum& sum);
  void finish_row(const Group& group, size_t first, const Value& row, const Value& writes, const Sum& sum);

  Frame& k_;
  const Products& p_;
  int threads_;
  std::vector<Tail> tails_;  ///< For each matrix.
  std::vector<RowRun> runs_;
};

}  // namespace kgen
