// The producer of the dense wgmma GEMM: a ring, and the copies that fill it with both operands. The two blocks of a
// cluster share one operand, and each fetches half of it for both.
#pragma once

#include "compiler/schedules/gemm/work_list.h"
#include "compiler/tiles/ring.h"

namespace kgen {

class WgmmaFeed {
 public:
  /// The whole block constructs it. The ring takes the shared memory that is left.
  WgmmaFeed(Frame& k, const Products& p, const Operands& operands, const WgmmaTiles& t);

  /// Whether this warp of the producer has anything to do.
  Value is_producer(const Value& warp) const { return operands_.gathers() ? Value(true) : warp == 0; }
  void produce(const GemmWork& work);

  /// The matrices of a warpgroup's products in a step.
  struct Step {
    std::vector<SharedTile> slabs;
    SharedTile right;
    Along along;
  };
  /// The consumers' side of the ring.
  Step acquire(const Value& warpgroup);
  void release() { ring_->release(); }

  /// Where a warpgroup's slab starts, among the tile's tokens or, if it is swapped, among the columns of its matrix.
  Value slab_start(const Value& warpgroup, int slab) const;

 private:
  /// Tokens in one copy.
  int input_piece() const { return t_.tokens / (t_.shares_input ? t_.cluster : 1); }
  std::vector<TileCopy> copies(const Value& stage, const GemmWork& work, const Value& row, const Value& step) const;

  Frame& k_;
  const Products& p_;
  const Operands& operands_;
  WgmmaTiles t_;
  int depth_;  ///< Of a step.
  bool transposed_;
  int piece_;  ///< Columns of weights in one copy.
  int stages_;
  TileSource input_;
  std::vector<TileSource> weights_;
  std::optional<Ring> ring_;
};

}  // namespace kgen
